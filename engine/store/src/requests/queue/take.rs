//! The first part of a claim: choosing jobs, and leasing them without yet counting a delivery.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::Seq;

use super::dead_letter::Room;
use crate::data::Source;
use crate::state::{Holder, Job, Topic, TopicId};
use crate::{Change, Claim, QueueError, Store};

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

impl Store {
    pub(super) fn plan_claim(
        &self,
        name: &str,
        claim: Claim<'_>,
        now_ms: u64,
    ) -> Result<Plan, QueueError> {
        let mut state = self.lock_settled(name, now_ms);
        state.check_writable()?;
        let (queue, max) = (state.queue(name)?, self.options.max_leases);
        let (id, dead_letter) = (queue.id, Room::for_queue(&state, queue));
        let new_leases = max.saturating_sub(state.catalog.footprint().leases);
        let planned = state.catalog.update(id, |topic| {
            let taken = self.take(topic, claim, new_leases, dead_letter, now_ms);
            if taken.is_empty() && claim.max > 0 && topic.next_fresh().is_some() {
                return Err(QueueError::TooManyLeases { max });
            }
            let sources = match (taken.first(), taken.last()) {
                (Some(first), Some(last)) => {
                    topic.history.sources(first.seq.previous(), last.seq).collect()
                }
                _ => Vec::new(),
            };
            Ok(Plan {
                topic: id,
                taken,
                sources,
                change: claim.follow.then(|| topic.waiters.join()),
            })
        });
        planned.ok_or(QueueError::TopicNotFound)?
    }

    fn take(
        &self,
        topic: &mut Topic,
        claim: Claim<'_>,
        mut new_leases: u64,
        mut dead_letter: Room,
        now_ms: u64,
    ) -> Vec<Taken> {
        let node = Arc::<str>::from(claim.node);
        let due_ms = now_ms + claim.lease_ms.unwrap_or(topic.config.lease_ms);
        let limit = Some(topic.config.max_deliveries)
            .filter(|max| *max > 0 && topic.config.dead_letter.is_some());
        let is_exhausted = |job: &Job| limit.is_some_and(|max| job.deliveries >= max);
        let (mut taken, mut wanted) = (Vec::new(), claim.max);
        while wanted > 0 && taken.len() < claim.max as usize + MAX_DEAD_LETTERS {
            let leases = &mut topic.queue.leases;
            let is_stuck = |seq: &Seq| {
                leases.get(*seq).is_some_and(|job| is_exhausted(job) && !dead_letter.fits(job))
            };
            // A job that the dead letter has no room for is not read, and holds up no other.
            if let Some(stuck) = leases.first_due().filter(is_stuck) {
                leases.park(stuck);
                continue;
            }
            let lapsed = leases.first_parked().filter(|seq| !is_stuck(seq)).or(leases.first_due());
            let Some(seq) = lapsed.or_else(|| topic.next_fresh().filter(|_| new_leases > 0)) else {
                break;
            };
            new_leases -= u64::from(lapsed.is_none());

            let before = topic.queue.leases.get(seq).cloned().unwrap_or_default();
            let exhausted = is_exhausted(&before);
            match exhausted {
                true => dead_letter.fill(&before),
                false => wanted -= 1,
            }
            let holder = Some(Holder { node: node.clone(), lease: self.new_lease_id() });
            let job = Job { due_ms, holder, ..before };
            topic.queue.leases.set(seq, job.clone());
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
