//! What a worker does with the jobs that it holds.

use std::collections::BTreeMap;

use topics_protocol::{LeaseId, QueueState, Seq};

use super::lease_urgency;
use crate::log::{Op, Urgency};
use crate::records::Totals;
use crate::state::{Job, Seqs, Topic};
use crate::{QueueError, Store, Ticket};

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Settle {
    /// The job is done, and goes.
    Ack,
    /// It may be claimed again after the delay.
    Nack { delay_ms: u64 },
    /// The lease ends this long from now.
    Extend { lease_ms: u64 },
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Settled {
    /// The seqs acted on, ascending.
    pub done: Vec<Seq>,
    /// Those that the worker does not hold, or named twice.
    pub skipped: Vec<Seq>,
    /// After a nack or an extend: when they fall due.
    pub due_ms: u64,
    pub queue: QueueState,
    pub ticket: Ticket,
}

/// The job, if `node` got it from its last claim. A lapsed lease counts until the next one.
fn held_by<'a>(
    topic: &'a Topic,
    node: &str,
    (seq, lease): (Seq, Option<LeaseId>),
) -> Option<&'a Job> {
    let job = topic.queue.leases.get(seq)?;
    (job.size_bytes.is_some() && job.holder.as_ref()?.is(node, lease)).then_some(job)
}

impl Store {
    /// Acts on each of `seqs` that `node` holds, under that lease if one is given.
    pub fn settle(
        &self,
        name: &str,
        node: &str,
        seqs: &[(Seq, Option<LeaseId>)],
        how: Settle,
    ) -> Result<Settled, QueueError> {
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_settled(name, now_ms);
        state.check_writable()?;
        let topic = state.queue(name)?;
        let (mut held, mut skipped) = (BTreeMap::new(), Vec::new());
        for &wanted in seqs {
            let job = held_by(topic, node, wanted);
            if job.is_none_or(|job| held.insert(wanted.0, job.clone()).is_some()) {
                skipped.push(wanted.0);
            }
        }

        let (id, done) = (topic.id, Vec::from_iter(held.keys().copied()));
        let freed: Totals = held.values().filter_map(|job| job.size_bytes).map(Totals::one).sum();
        let (due_ms, keeps_holder) = match how {
            Settle::Ack => (now_ms, false),
            Settle::Nack { delay_ms } => (now_ms.saturating_add(delay_ms), false),
            Settle::Extend { lease_ms } => (now_ms.saturating_add(lease_ms), true),
        };
        let (op, urgency) = if let Settle::Ack = how {
            let (head, seqs, left) =
                (topic.marks.head, Seqs::of(done.clone()), topic.marks.live - freed);
            (
                Op::Settle { topic: id, head, seqs, left, dead_letters: 0 },
                Urgency::of(topic.config.durability),
            )
        } else {
            let moved = |(seq, job): (Seq, Job)| {
                (seq, Job { due_ms, holder: job.holder.filter(|_| keeps_holder), ..job })
            };
            let jobs = held.into_iter().map(moved).collect();
            (Op::Lease { topic: id, jobs, told_through: None }, lease_urgency(&topic.config))
        };
        let mut ticket = Ticket::DUE;
        if !done.is_empty() {
            ticket = self.record_with_ticket(&mut state, op, urgency);
            state.upkeep.freed_bytes += if let Settle::Ack = how { freed.bytes } else { 0 };
            // Even an extend can bring a deadline nearer than a waiting claim expects.
            state.catalog.update(id, |topic| topic.waiters.wake());
        }
        let queue = state.catalog.update(id, |topic| {
            topic.queue.leases.lapse(now_ms);
            topic.queue_state()
        });
        Ok(Settled {
            done,
            skipped,
            due_ms,
            queue: queue.ok_or(QueueError::TopicNotFound)?,
            ticket,
        })
    }

    /// Keeps, of these leases of `node`, the ones that are neither settled nor lapsed.
    pub fn retain_in_flight(
        &self,
        name: &str,
        node: &str,
        leases: &mut Vec<(Seq, Option<LeaseId>)>,
    ) {
        let now_ms = self.clock.now_ms();
        let state = self.lock_settled(name, now_ms);
        let topic = state.visible(name);
        leases.retain(|lease| {
            topic.and_then(|it| held_by(it, node, *lease)).is_some_and(|job| job.due_ms > now_ms)
        });
    }
}
