//! From queues and groups in memory to their stored form, and back.

use topics_protocol::Seq;

use super::groups::group::Group;
use super::leases::{Failure, Job, LeaseHolder, Leases};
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
    pub fn stored(&self) -> StoredQueue {
        let jobs = self.leases.above(Seq::ZERO);
        StoredQueue {
            dead_lettered: self.dead_lettered,
            unreported: self.unreported.iter().map(|&gap| gap.into()).collect(),
            jobs: jobs.map(|(seq, job)| (seq, job.clone().into())).collect(),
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

impl Topic {
    /// The manifest's entries for its queue or its groups.
    pub fn job_entries(&mut self) -> Vec<Entry> {
        self.groups.apply_shared_loss();
        let mut entries = Vec::new();
        if self.is_queue() {
            entries.push(Entry::Queue(self.queue.stored()));
            entries.push(Entry::QueueLost(self.queue.lost.into()));
        }
        for (name, group) in self.groups.all() {
            entries.push(Entry::Group(StoredGroup {
                name: name.clone(),
                config: group.config.clone().into(),
                queue: group.queue.stored(),
                lost: group.queue.lost.into(),
                last_seen_ts: group.last_seen_ts,
            }));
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
            entries.extend(queue.leases.above(Seq::ZERO).filter_map(|(seq, job)| {
                let failure = job.failure.as_deref()?.clone().into();
                Some(Entry::Failure { group: group.cloned(), seq, failure })
            }));
        }
        entries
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
