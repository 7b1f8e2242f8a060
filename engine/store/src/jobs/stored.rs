//! From queues and groups in memory to their stored form, and back.

use std::sync::Arc;

use topics_protocol::Seq;

use super::groups::group::Group;
use super::leases::{Failure, Job, JobTable, LeaseHolder, Leases};
use super::queue::{LossCount, Queue};
use crate::format::{
    Entry, SeqSet, StoredFailure, StoredGap, StoredGroup, StoredJob, StoredLeaseHolder,
    StoredLossCount, StoredQueue,
};
use crate::topic::Topic;

stored_as!(LeaseHolder, StoredLeaseHolder, { node, lease });
stored_as!(Failure, StoredFailure, { reason, is_final });
stored_as!(LossCount, StoredLossCount, { records, gaps, last_ts });

impl From<Job> for StoredJob {
    /// Its failure is stored apart from it.
    fn from(Job { deliveries, size_bytes, due_ms, holder, failure: _ }: Job) -> Self {
        StoredJob { deliveries, size_bytes, due_ms, holder: holder.map(Into::into) }
    }
}

impl From<StoredJob> for Job {
    fn from(StoredJob { deliveries, size_bytes, due_ms, holder }: StoredJob) -> Self {
        Job { deliveries, size_bytes, due_ms, holder: holder.map(Into::into), failure: None }
    }
}

impl Queue {
    /// All but its jobs.
    pub fn stored(&self) -> StoredQueue {
        StoredQueue {
            dead_lettered: self.dead_lettered,
            unreported: self.unreported.iter().map(|&gap| gap.into()).collect(),
            jobs: Vec::new(),
            unclaimed_above: self.leases.unclaimed_above,
        }
    }

    pub fn load(stored: &StoredQueue) -> Queue {
        let mut queue = Queue {
            dead_lettered: stored.dead_lettered,
            unreported: stored.unreported.iter().map(|&gap| gap.into()).collect(),
            ..Queue::default()
        };
        for (seq, job) in &stored.jobs {
            queue.leases.set(*seq, job.clone().into());
        }
        queue.leases.unclaimed_above = stored.unclaimed_above;
        queue
    }
}

/// A topic's queue or groups in a checkpoint. Their jobs are converted only once the store's lock is free.
pub(crate) struct JobsCheckpoint {
    /// The entry of each queue or group, without its jobs, and the table that has them.
    pools: Vec<(Entry, JobTable)>,
    after_pools: Vec<Entry>,
}

impl JobsCheckpoint {
    pub fn for_each_entry(&self, put: &mut dyn FnMut(&Entry)) {
        for (entry, table) in &self.pools {
            let mut entry = entry.clone();
            let (group, queue): (Option<Arc<str>>, _) = match &mut entry {
                Entry::Queue(queue) => (None, queue),
                Entry::Group(group) => (Some(group.name.clone()), &mut group.queue),
                _ => continue,
            };
            queue.jobs = table.iter().map(|(seq, job)| (*seq, job.clone().into())).collect();
            put(&entry);
            for (&seq, job) in table {
                if let Some(failure) = job.failure.as_deref() {
                    put(&Entry::Failure {
                        group: group.clone(),
                        seq,
                        failure: failure.clone().into(),
                    });
                }
            }
        }
        self.after_pools.iter().for_each(put);
    }
}

impl Topic {
    pub fn jobs_checkpoint(&mut self) -> JobsCheckpoint {
        self.groups.apply_shared_loss();
        let mut pools = Vec::new();
        let mut entries = Vec::new();
        if self.is_queue() {
            pools.push((Entry::Queue(self.queue.stored()), self.queue.leases.table()));
            entries.push(Entry::QueueLost(self.queue.lost.into()));
        }
        for (name, group) in self.groups.all() {
            let stored = StoredGroup {
                name: name.clone(),
                config: group.config.clone().into(),
                queue: group.queue.stored(),
                lost: group.queue.lost.into(),
                last_seen_ts: group.last_seen_ts,
            };
            pools.push((Entry::Group(stored), group.queue.leases.table()));
        }
        for (group, queue) in self.all_jobs() {
            for gap in queue.unconfirmed.gaps() {
                entries.push(Entry::Unconfirmed { group: group.cloned(), gap: gap.into() });
            }
            let Leases { passed, scheduled, .. } = &queue.leases;
            if !passed.is_empty() || !scheduled.is_empty() {
                entries.push(Entry::Waiting {
                    group: group.cloned(),
                    passed: passed.clone(),
                    scheduled: scheduled.clone(),
                });
            }
        }
        JobsCheckpoint { pools, after_pools: entries }
    }

    pub fn load_group(&mut self, stored: &StoredGroup) {
        let group = Group {
            config: stored.config.0.clone(),
            queue: Queue { lost: stored.lost.into(), ..Queue::load(&stored.queue) },
            last_seen_ts: stored.last_seen_ts,
            is_behind_floor: false,
        };
        self.groups.insert(&stored.name, group);
    }

    pub fn load_waiting(&mut self, group: Option<&str>, passed: &SeqSet, scheduled: &SeqSet) {
        self.with_jobs(group, |_, queue| {
            queue.leases.passed = passed.clone();
            queue.leases.scheduled = scheduled.clone();
        });
    }

    pub fn load_failure(&mut self, group: Option<&str>, seq: Seq, failure: &StoredFailure) {
        self.with_jobs(group, |_, queue| {
            queue.note_failure([seq].into_iter(), Some(failure.clone()))
        });
    }

    pub fn load_unconfirmed(&mut self, group: Option<&str>, gap: StoredGap) {
        self.with_jobs(group, |_, queue| queue.unconfirmed.add(gap.into()));
    }
}
