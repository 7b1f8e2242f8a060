//! Listing the jobs that are leased, wait for a retry, or are scheduled.

use topics_protocol::{PendingJob, Seq};

use super::error::{GroupError, QueueError};
use super::leases::Job;
use super::pool::Pool;
use super::queue::Queue;
use crate::core::Store;

fn in_table(queue: &Queue, cursor: Seq, limit: usize) -> Vec<PendingJob> {
    let describe = |(seq, job): (Seq, &Job)| PendingJob {
        seq,
        holder: job.holder.as_ref().map(|holder| holder.node.to_string()),
        deadline: queue.leases.backoff_end(seq).unwrap_or(job.due_ms),
        deliveries: job.deliveries,
    };
    queue.leases.above(cursor).take(limit).map(describe).collect()
}

impl Store {
    /// Up to `limit` of a group's pending jobs above `cursor`, ascending.
    pub fn pending(
        &self,
        name: &str,
        group: &str,
        cursor: Seq,
        limit: usize,
    ) -> Result<Vec<PendingJob>, GroupError> {
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(name, now_ms);
        let pool = (state.log_for_groups(name)?.id, Pool { topic: name, group: Some(group) });
        let jobs = state.with_pool(pool, now_ms, |_, queue| in_table(queue, cursor, limit));
        jobs.map_err(|_| GroupError::NotFound(group.into()))
    }

    /// The same of a queue, with its scheduled jobs. Their times are read from their records.
    pub fn pending_in_queue(
        &self,
        name: &str,
        cursor: Seq,
        limit: usize,
    ) -> Result<Vec<PendingJob>, QueueError> {
        let state = self.lock_after_eviction(name, self.clock.now_ms());
        state.check_readable(name)?;
        let (topic, queue) = state.pool(name.into())?;
        let head = topic.visible_head();
        let mut jobs = in_table(queue, cursor, limit);
        let scheduled = Vec::from_iter(
            queue.leases.scheduled.above(cursor).take_while(|seq| *seq <= head).take(limit),
        );
        let chunks = topic.history.chunks(cursor, scheduled.last().copied().unwrap_or(cursor));
        drop(state);
        self.reader.read_each(&chunks, &scheduled, |it| {
            jobs.push(PendingJob {
                seq: it.seq,
                holder: None,
                deadline: it.due_ms().unwrap_or(it.ts),
                deliveries: 0,
            });
        })?;
        jobs.sort_unstable_by_key(|job| job.seq);
        jobs.truncate(limit);
        Ok(jobs)
    }

    /// Every job that is not finished, for the store's tests.
    #[doc(hidden)]
    pub fn unfinished_jobs(&self, pool: Pool<'_>) -> Result<Vec<Seq>, QueueError> {
        let state = self.lock_after_eviction(pool.topic, self.clock.now_ms());
        let (topic, Queue { leases, .. }) = state.pool(pool)?;
        let mut seqs = topic.live_seqs(leases.unclaimed_above, topic.visible_head());
        seqs.add(&leases.passed);
        seqs.add(&leases.scheduled);
        leases.out().for_each(|seq| seqs.insert(seq));
        Ok(seqs.iter().collect())
    }
}
