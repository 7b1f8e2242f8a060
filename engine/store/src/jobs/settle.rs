//! What a worker does with the jobs that it holds.

use std::collections::BTreeMap;

use serde_json::json;
use topics_protocol::{LeaseId, QueueState, Seq};

use super::error::QueueError;
use super::leases::{Cancel, Job};
use super::pool::{Pool, lease_urgency};
use super::queue::Queue;
use super::step::{Output, Written};
use crate::core::{Change, State, Store, Ticket};
use crate::format::{Op, SeqSet, StoredFailure, Totals};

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
    /// It has failed, and may be claimed again after the pool's backoff.
    Retry,
    /// It has failed for good, and goes to the dead letter at once.
    DeadLetter,
}

impl Settle {
    /// When the job may next be claimed, before any backoff.
    fn due_ms(self, now_ms: u64) -> u64 {
        match self {
            Settle::Ack | Settle::Retry | Settle::DeadLetter => now_ms,
            Settle::Abandon | Settle::Release { delay_ms: 0 } => Job::UNANSWERED,
            Settle::Nack { delay_ms } | Settle::Release { delay_ms } => {
                now_ms.saturating_add(delay_ms)
            }
            Settle::Extend { lease_ms } => now_ms.saturating_add(lease_ms),
        }
    }
}

/// All that a worker can say of some jobs.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Settlement<'a> {
    pub node: &'a str,
    /// Each with its lease, if that is to be checked.
    pub seqs: &'a [(Seq, Option<LeaseId>)],
    pub how: Settle,
    /// Why the jobs failed.
    pub reason: Option<&'a str>,
    /// For an ack: what to append with it. Then all of it happens, or none.
    pub outputs: &'a [Output<'a>],
}

impl<'a> Settlement<'a> {
    pub fn new(node: &'a str, seqs: &'a [(Seq, Option<LeaseId>)], how: Settle) -> Self {
        Settlement { node, seqs, how, reason: None, outputs: &[] }
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Settled {
    /// The seqs acted on, ascending.
    pub done: Vec<Seq>,
    /// Those that the worker does not hold, or named twice.
    pub skipped: Vec<Seq>,
    /// After an extend, or a nack with a delay: when they fall due.
    pub due_ms: u64,
    /// After an extend: those that the worker has been asked to stop.
    pub cancels: Vec<Cancel>,
    pub queue: QueueState,
    pub written: Written,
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
        self.settle_with(pool.into(), Settlement::new(node, seqs, how))
    }

    /// As [`Self::settle`], with a reason or with outputs.
    pub fn settle_with(
        &self,
        pool: Pool<'_>,
        settlement: Settlement<'_>,
    ) -> Result<Settled, QueueError> {
        let Settlement { node, seqs, how, outputs, .. } = settlement;
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_for_step(pool.topic, outputs, now_ms)?;
        if let Settle::Ack | Settle::DeadLetter = how {
            state.check_changeable(pool.topic)?
        } else {
            state.check_writable()?
        }
        let (topic, queue) = state.pool(pool)?;
        if matches!(how, Settle::DeadLetter) && topic.dead_letter(pool.group).is_none() {
            return Err(QueueError::NoDeadLetter);
        }
        let id = topic.id;
        let mut held = BTreeMap::new();
        let mut skipped = Vec::new();
        for &wanted in seqs {
            let job = held_by(queue, node, wanted);
            if job.is_none_or(|job| held.insert(wanted.0, job.clone()).is_some()) {
                skipped.push(wanted.0);
            }
        }
        let mut done = Vec::from_iter(held.keys().copied());
        let (written, mut ticket) = match how {
            Settle::Ack
                if let Some(earlier) = self.earlier_step(&mut state, pool.topic, outputs)? =>
            {
                done.append(&mut skipped);
                done.sort_unstable();
                earlier
            }
            Settle::Ack if !outputs.is_empty() && !skipped.is_empty() => {
                let what = format!("this worker does not hold {} of the jobs", skipped.len());
                return Err(self.step_conflict(
                    &mut state,
                    pool.topic,
                    outputs,
                    what,
                    json!({"skipped": skipped}),
                ));
            }
            _ if held.is_empty() && outputs.is_empty() => (Vec::new(), Ticket::DUE),
            Settle::Ack => self.finish(&mut state, pool, &held, outputs, now_ms)?,
            _ => (Vec::new(), self.change_leases(&mut state, pool, held, settlement, now_ms)?),
        };
        if let Settle::DeadLetter = how {
            drop(state);
            self.dead_letter_now((id, pool), &done, now_ms)?;
            state = self.lock();
            ticket = self.ticket_for(&mut state, pool.topic);
        } else if matches!(how, Settle::Ack) && !seqs.is_empty() && state.awaits_archive(pool.topic)
        {
            // An ack that changes nothing may repeat one that the archive does not have yet.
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
            Settled {
                done,
                skipped,
                due_ms: how.due_ms(now_ms),
                cancels,
                queue: queue.state(topic),
                written,
                ticket,
            }
        })
    }

    fn finish(
        &self,
        state: &mut State,
        pool: Pool<'_>,
        jobs: &BTreeMap<Seq, Job>,
        outputs: &[Output<'_>],
        now_ms: u64,
    ) -> Result<(Written, Ticket), QueueError> {
        let size: Totals = jobs.values().filter_map(|job| job.size_bytes).map(Totals::one).sum();
        let freed = if pool.group.is_none() { size } else { Totals::default() };
        let op = pool.finish_op(state.pool(pool)?.0, SeqSet::of(jobs.keys().copied()), size, 0);
        let done = self.take_step(state, pool.topic, (op, freed), outputs, now_ms)?;
        state.maintenance.freed_bytes += freed.bytes;
        Ok(done)
    }

    fn change_leases(
        &self,
        state: &mut State,
        pool: Pool<'_>,
        jobs: BTreeMap<Seq, Job>,
        Settlement { how, reason, .. }: Settlement<'_>,
        now_ms: u64,
    ) -> Result<Ticket, QueueError> {
        let topic = state.pool(pool)?.0;
        let is_final = matches!(how, Settle::DeadLetter);
        let failure = (reason.is_some() || is_final)
            .then(|| StoredFailure { reason: reason.map(Into::into), is_final });
        // A nack with no reason still makes the last one out of date.
        let replaces_one = matches!(how, Settle::Nack { .. } | Settle::Retry)
            && jobs.values().any(|job| job.failure.is_some());
        let fail = (failure.is_some() || replaces_one).then(|| Op::Fail {
            topic: topic.id,
            group: pool.group,
            seqs: SeqSet::of(jobs.keys().copied()),
            failure,
        });
        let backoff = topic.backoff(pool.group);
        let changed = |(seq, mut job): (Seq, Job)| {
            job.due_ms = how.due_ms(now_ms);
            job.holder.take_if(|_| !matches!(how, Settle::Extend { .. }));
            match how {
                Settle::Retry => job.due_ms += backoff.delay_ms(seq, job.deliveries),
                // Format 1 could store a job with a holder before its first delivery was counted.
                Settle::Release { .. } => job.deliveries = job.deliveries.saturating_sub(1),
                _ => {}
            }
            (seq, job)
        };
        let lease = pool.lease_op(topic, jobs.into_iter().map(changed).collect());
        let urgency = lease_urgency(&topic.config);
        Ok(self.log_with_ticket(state, &Vec::from_iter([lease].into_iter().chain(fail)), urgency))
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
