//! The first part of a claim: choosing jobs, and leasing them without yet counting a delivery.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::Seq;

use super::dead_letter::Room;
use crate::data::Source;
use crate::state::{Holder, Job, Queue, Terms, Topic, TopicId};
use crate::{Change, Claim, Pool, QueueError, Store};

const MAX_DEAD_LETTERS: usize = 1000;

pub(super) struct Plan {
    pub topic: TopicId,
    /// Ascending.
    pub taken: Vec<Taken>,
    pub sources: Vec<Source>,
    pub change: Option<Change>,
}

/// A job that is set aside for this claim.
pub(super) struct Taken {
    pub seq: Seq,
    /// As it is in the table now, and as it was.
    pub job: Job,
    pub before: Job,
    /// Whether its deliveries are used up.
    pub exhausted: bool,
    pub delivered: bool,
    pub given_back: bool,
}

struct Allowance {
    terms: Terms,
    new_leases: u64,
    dead_letter: Room,
}

impl Store {
    pub(super) fn plan_claim(
        &self,
        pool: Pool<'_>,
        claim: Claim<'_>,
        now_ms: u64,
    ) -> Result<Plan, QueueError> {
        let mut state = self.lock_settled(pool.topic, now_ms);
        state.check_writable()?;
        let (topic, max) = (state.pool(pool)?.0, self.options.max_leases);
        let (id, terms) = (topic.id, topic.terms(pool.group));
        let free = max.saturating_sub(state.catalog.footprint().leases);
        // An abandoned group keeps its leases, so one topic's groups leave as many as they hold.
        let for_groups = free.saturating_sub(topic.groups.leases()).div_ceil(2);
        let allowance = Allowance {
            new_leases: if pool.group.is_some() { for_groups } else { free },
            dead_letter: Room::in_dead_letter(&state, pool, &terms),
            terms,
        };
        state.catalog.update(id, |topic| {
            topic.with_group(pool.group?, |_, group| group.last_seen_ts = Some(now_ms))
        });
        let written = state.catalog.update(id, |topic| claim.follow.then(|| topic.waiters.join()));
        state.with_pool((id, pool), now_ms, |topic, queue| {
            let taken = self.take((topic, queue), claim, allowance, now_ms);
            if taken.is_empty() && claim.max > 0 && queue.next_fresh(topic).is_some() {
                return Err(QueueError::TooManyLeases { max });
            }
            let sources = match (taken.first(), taken.last()) {
                (Some(first), Some(last)) => {
                    topic.history.sources(first.seq.previous(), last.seq).collect()
                }
                _ => Vec::new(),
            };
            let change = written.flatten().map(|written| written.or(queue.waiters.join()));
            Ok(Plan { topic: id, taken, sources, change })
        })?
    }

    fn take(
        &self,
        (topic, queue): (&Topic, &mut Queue),
        claim: Claim<'_>,
        Allowance { terms, mut new_leases, mut dead_letter }: Allowance,
        now_ms: u64,
    ) -> Vec<Taken> {
        let node = Arc::<str>::from(claim.node);
        let due_ms = now_ms + claim.lease_ms.unwrap_or(terms.lease_ms);
        let limit =
            Some(terms.max_deliveries).filter(|max| *max > 0 && terms.dead_letter.is_some());
        let is_exhausted = |job: &Job| limit.is_some_and(|max| job.deliveries >= max);
        let (mut taken, mut wanted) = (Vec::new(), claim.max);
        while wanted > 0 && taken.len() < claim.max as usize + MAX_DEAD_LETTERS {
            let leases = &mut queue.leases;
            let is_stuck = |seq: &Seq| {
                leases.get(*seq).is_some_and(|job| is_exhausted(job) && !dead_letter.fits(job))
            };
            // A job that the dead letter has no room for is not read, and holds up no other.
            if let Some(stuck) = leases.first_due().filter(is_stuck) {
                leases.park(stuck);
                continue;
            }
            let lapsed = leases.first_parked().filter(|seq| !is_stuck(seq)).or(leases.first_due());
            let Some(seq) = lapsed.or_else(|| queue.next_fresh(topic).filter(|_| new_leases > 0))
            else {
                break;
            };
            new_leases -= u64::from(lapsed.is_none());

            let before = queue.leases.get(seq).cloned().unwrap_or_default();
            let exhausted = is_exhausted(&before);
            match exhausted {
                true => dead_letter.fill(&before),
                false => wanted -= 1,
            }
            let holder = Some(Holder { node: node.clone(), lease: self.new_lease_id() });
            let job = Job { due_ms, holder, ..before };
            queue.leases.set(seq, job.clone());
            if lapsed.is_none() {
                queue.leases.fresh_above = seq;
            }
            taken.push(Taken { seq, job, before, exhausted, delivered: false, given_back: false });
        }
        taken.sort_unstable_by_key(|taken| taken.seq);
        taken
    }

    /// Random for each start, and counted within it, so that none ever repeats.
    fn new_lease_id(&self) -> u128 {
        u128::from(self.start_id) << 64 | u128::from(self.leases_issued.fetch_add(1, Relaxed))
    }
}
