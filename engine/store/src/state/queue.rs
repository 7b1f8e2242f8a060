//! What a topic of type `queue` has beyond a log.

use topics_protocol::{QueueState, Seq, TopicType};

use super::{Gap, Job, Topic};

#[derive(Debug, Default)]
pub(crate) struct Queue {
    pub leases: super::leases::Leases,
    pub dead_lettered: u64,
    /// The losses that no claim has reported yet, ascending.
    pub untold: Vec<Gap>,
}

impl Topic {
    pub fn is_queue(&self) -> bool {
        self.config.kind == TopicType::Queue
    }

    pub fn queue_state(&self) -> QueueState {
        let Queue { leases, dead_lettered, .. } = &self.queue;
        let ready = self.visible_totals().records - leases.not_ready();
        QueueState { ready, in_flight: leases.in_flight(), dead_lettered: *dead_lettered }
    }

    /// Notes a loss of this topic's own, for readers and for the next claim.
    pub(super) fn lose(&mut self, gap: Gap) {
        self.gaps.insert(gap);
        if self.is_queue() {
            let untold = &mut self.queue.untold;
            untold.insert(untold.partition_point(|it| it.gap_to < gap.gap_to), gap);
        }
    }

    /// Follows any removal. No live job lies between the losses below it, so one
    /// tombstone can tell of them all.
    pub(super) fn trim_queue(&mut self) {
        let (Queue { leases, untold, .. }, floor) = (&mut self.queue, self.marks.floor);
        leases.forget_through(floor);
        let below = untold.partition_point(|gap| gap.gap_to <= floor);
        let joined = untold[..below].iter().copied().reduce(Gap::then);
        untold.splice(..below, joined);
        if self.is_queue() {
            // A worker whose job has gone has room for another, and a claim may have a loss to tell.
            self.waiters.wake();
        }
    }

    pub(super) fn set_jobs(&mut self, jobs: &[(Seq, Job)], told_through: Option<Seq>) {
        for (seq, job) in jobs {
            if self.live_between(seq.previous(), self.marks.head.min(*seq)) > 0 {
                self.queue.leases.set(*seq, job.clone());
            }
        }
        self.queue.untold.retain(|gap| Some(gap.gap_to) > told_through);
    }

    /// The lowest live job that has never been handed out.
    pub fn next_fresh(&mut self) -> Option<Seq> {
        loop {
            self.queue.leases.fresh_above = self.pass_dead(self.queue.leases.fresh_above);
            let seq = self.queue.leases.fresh_above.next();
            if seq > self.visible_head() {
                return None;
            } else if self.queue.leases.get(seq).is_none() {
                return Some(seq);
            }
            self.queue.leases.fresh_above = seq;
        }
    }
}
