//! What a worker does with the jobs that it holds.

use std::collections::BTreeMap;

use topics_protocol::{LeaseId, QueueState, Seq};

use super::error::QueueError;
use super::leases::{Cancel, Job};
use super::pool::{Pool, lease_urgency};
use super::queue::Queue;
use crate::core::{Change, Store, Ticket};
use crate::format::{SeqSet, Totals};
use crate::log::Urgency;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Settle {
    /// The job is done. On a queue, it goes.
    Ack,
    /// It may be claimed again after the delay.
    Nack { delay_ms: u64 },
    /// The lease ends this long from now.
    Extend { lease_ms: u64 },
    /// As a nack, but the worker has not tried the job, so this delivery is not counted.
    Release { delay_ms: u64 },
    /// The worker has gone without a word. The job may be claimed again at once.
    Abandon,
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
    /// After an extend: those that the worker has been asked to stop.
    pub cancels: Vec<Cancel>,
    pub queue: QueueState,
    pub ticket: Ticket,
}

/// What a worker should know between claims.
#[derive(Debug)]
#[non_exhaustive]
pub struct Holding {
    /// For any of its leases.
    pub cancels: Vec<Cancel>,
    /// Resolves at the next ack, nack or cancel.
    pub change: Change,
}

/// The job, if `node` got it from its last claim. A lapsed lease counts until the next one.
fn held_by<'a>(
    queue: &'a Queue,
    node: &str,
    (seq, lease): (Seq, Option<LeaseId>),
) -> Option<&'a Job> {
    let job = queue.leases.get(seq).filter(|_| queue.leases.set_aside_for(seq).is_none())?;
    (job.size_bytes.is_some() && job.holder.as_ref()?.is(node, lease)).then_some(job)
}

impl Store {
    /// Acts on each of `seqs` that `node` holds, under that lease if one is given.
    pub fn settle<'a>(
        &self,
        pool: impl Into<Pool<'a>>,
        node: &str,
        seqs: &[(Seq, Option<LeaseId>)],
        how: Settle,
    ) -> Result<Settled, QueueError> {
        let pool = pool.into();
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(pool.topic, now_ms);
        if let Settle::Ack = how {
            state.check_changeable(pool.topic)?
        } else {
            state.check_writable()?
        }
        let (topic, queue) = state.pool(pool)?;
        let mut held = BTreeMap::new();
        let mut skipped = Vec::new();
        for &wanted in seqs {
            let job = held_by(queue, node, wanted);
            if job.is_none_or(|job| held.insert(wanted.0, job.clone()).is_some()) {
                skipped.push(wanted.0);
            }
        }

        let id = topic.id;
        let done = Vec::from_iter(held.keys().copied());
        let freed: Totals = held.values().filter_map(|job| job.size_bytes).map(Totals::one).sum();
        let (due_ms, keeps_holder) = match how {
            Settle::Ack => (now_ms, false),
            Settle::Abandon | Settle::Release { delay_ms: 0 } => (Job::UNANSWERED, false),
            Settle::Nack { delay_ms } | Settle::Release { delay_ms } => {
                (now_ms.saturating_add(delay_ms), false)
            }
            Settle::Extend { lease_ms } => (now_ms.saturating_add(lease_ms), true),
        };
        let (op, urgency) = if let Settle::Ack = how {
            (
                pool.finish_op(topic, SeqSet::of(done.clone()), freed, 0),
                Urgency::of(topic.config.durability),
            )
        } else {
            let moved = |(seq, job): (Seq, Job)| {
                let given_back = u64::from(matches!(how, Settle::Release { .. }));
                // Format 1 could store a job with a holder before its first delivery was counted.
                let deliveries = job.deliveries.saturating_sub(given_back);
                (
                    seq,
                    Job { due_ms, deliveries, holder: job.holder.filter(|_| keeps_holder), ..job },
                )
            };
            let jobs = held.into_iter().map(moved).collect();
            (pool.lease_op(topic, jobs), lease_urgency(&topic.config))
        };
        let mut ticket = Ticket::DUE;
        if !done.is_empty() {
            ticket = self.log_with_ticket(&mut state, op, urgency);
            if let (Settle::Ack, None) = (how, pool.group) {
                state.maintenance.freed_bytes += freed.bytes;
            }
        }
        // An ack that changes nothing may repeat one that the archive does not have yet.
        if matches!(how, Settle::Ack) && !seqs.is_empty() && state.awaits_archive(pool.topic) {
            ticket = self.ticket_for(&mut state, pool.topic);
        }
        state.confirm_implied((id, pool), Some(node), now_ms)?;
        state.with_pool((id, pool), now_ms, |topic, queue| {
            // Even an extend can bring a deadline nearer than a waiting claim expects.
            if !done.is_empty() {
                queue.waiters.wake();
            }
            let cancels =
                done.iter().filter_map(|seq| queue.leases.cancel_of(*seq)).cloned().collect();
            Settled { done, skipped, due_ms, cancels, queue: queue.state(topic), ticket }
        })
    }

    /// Keeps, of these leases of `node`, the ones that are neither settled nor lapsed.
    pub fn retain_in_flight<'a>(
        &self,
        pool: impl Into<Pool<'a>>,
        node: &str,
        leases: &mut Vec<(Seq, Option<LeaseId>)>,
    ) -> Result<Holding, QueueError> {
        let pool = pool.into();
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(pool.topic, now_ms);
        let id = state.pool(pool)?.0.id;
        state.with_pool((id, pool), now_ms, |_, queue| {
            leases.retain(|lease| {
                held_by(queue, node, *lease).is_some_and(|job| job.due_ms > now_ms)
            });
            Holding { cancels: queue.leases.cancels_for(node), change: queue.waiters.join() }
        })
    }
}
