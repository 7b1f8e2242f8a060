//! The first part of a claim: choosing jobs and setting them aside. Nothing that is stored changes
//! yet.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::{Seq, sharing};

use super::claim::Claim;
use super::dead_letter::DeadLetterRoom;
use super::error::QueueError;
use super::lanes::LaneKey;
use super::leases::{Job, LeaseHolder, Leases};
use super::lookahead::Demand;
use super::pool::Pool;
use super::queue::{LeasePolicy, Queue};
use crate::core::{Change, State, StorageError, Store};
use crate::format::TopicId;
use crate::limits::OfTopics;
use crate::topic::{Chunks, Topic};

const MAX_DEAD_LETTERS: usize = 1000;
/// How many of its own lapsed jobs a claim passes over before it goes on to unclaimed ones.
const MAX_PASSED_JOBS: usize = 1000;
/// How many jobs that have gone it drops from lanes before it lets others have the lock.
const MAX_DISCARDED_JOBS: usize = 10_000;

pub(crate) struct BegunClaim {
    pub topic: TopicId,
    /// Ascending.
    pub chosen: Vec<ChosenJob>,
    pub chunks: Chunks,
    pub change: Option<Change>,
    pub left_jobs_for_others: bool,
    /// Why it could not look as far ahead as it had to.
    pub failure: Option<StorageError>,
}

/// A job that is set aside for this claim.
pub(crate) struct ChosenJob {
    pub seq: Seq,
    /// The job with its new lease, and with its earlier deliveries only.
    pub job: Job,
    /// Whether its deliveries are used up, so that it goes to the dead letter.
    pub is_exhausted: bool,
    pub is_alone: bool,
    pub outcome: Outcome,
}

/// What reading a chosen job came to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    /// It could not be read, or it is bound for the dead letter.
    NotDelivered,
    Delivered,
    /// The reply had no room for it.
    PutBack,
}

/// `chosen` must ascend.
pub(crate) fn chunks_of(topic: &Topic, chosen: &[ChosenJob]) -> Chunks {
    match (chosen.first(), chosen.last()) {
        (Some(first), Some(last)) => topic.history.chunks(first.seq.previous(), last.seq),
        _ => Chunks::default(),
    }
}

impl Leases {
    /// False if the job has since been evicted or deleted, or its group's cursor has been moved past it.
    pub fn is_still_set_aside(&self, seq: Seq, job: &Job) -> bool {
        job.holder.as_ref().is_some_and(|holder| self.set_aside_for(seq) == Some(holder.lease))
    }
}

struct Allowance {
    lease_policy: LeasePolicy,
    new_leases: u64,
    dead_letter: DeadLetterRoom,
}

impl Allowance {
    fn is_exhausted(&self, job: &Job) -> bool {
        let is_given_up = job.failure.as_ref().is_some_and(|it| it.is_final)
            && self.lease_policy.dead_letter.is_some();
        is_given_up || self.lease_policy.max_deliveries.is_some_and(|max| job.deliveries >= max)
    }

    /// When a job crashes its worker, the worker's other jobs lapse too, and the store cannot tell which
    /// was the cause. So a job whose previous delivery went unanswered gets its last delivery alone, and
    /// only the job that causes the crash becomes a dead letter.
    fn goes_alone(&self, job: &Job) -> bool {
        self.lease_policy.max_deliveries == Some(job.deliveries + 1) && job.ended_unanswered()
    }

    /// The next job that has been out before and can go somewhere now. A job that the dead letter
    /// has no room for is parked, so that it is not read and holds up no other.
    fn next_lapsed(&self, queue: &mut Queue, due_above: Option<Seq>) -> Option<Seq> {
        loop {
            let leases = &mut queue.leases;
            let is_stuck = |seq: &Seq| {
                leases
                    .get(*seq)
                    .is_some_and(|job| self.is_exhausted(job) && !self.dead_letter.fits(job))
            };
            let due = due_above.and_then(|cursor| leases.first_due_above(cursor));
            match due.filter(is_stuck) {
                Some(stuck) => leases.park(stuck),
                None => return leases.first_parked().filter(|seq| !is_stuck(seq)).or(due),
            }
        }
    }
}

/// Goes through the jobs that have never been handed out, in the order in which they are to be.
struct NewJobs {
    last: Seq,
    discards_left: usize,
}

impl NewJobs {
    /// With its lane, if the pool has lanes.
    fn peek(&mut self, topic: &Topic, queue: &mut Queue) -> Option<(Seq, Option<LaneKey>)> {
        loop {
            let Some(lanes) = &queue.leases.lanes else {
                return Some((queue.next_unclaimed(topic, self.last)?, None));
            };
            let (seq, lane) = lanes.next()?;
            if queue.is_unclaimed(topic, seq) {
                return Some((seq, Some(lane)));
            }
            self.discards_left = self.discards_left.checked_sub(1)?;
            queue.leases.lanes.as_mut()?.discard(lane);
        }
    }
}

/// Why a claim did not get a job that is ready.
#[derive(PartialEq)]
enum Withheld {
    ForOthers,
    ForLackOfLeases,
}

impl Store {
    /// Sets jobs aside. The caller must finish the claim, or no other claim can ever take them.
    pub(crate) fn begin_claim(
        &self,
        pool: Pool<'_>,
        claim: Claim<'_>,
        now_ms: u64,
    ) -> Result<BegunClaim, QueueError> {
        let mut failure = None;
        let mut filled_timer = None;
        let mut through = None;
        loop {
            let mut state = self.lock_after_eviction(pool.topic, now_ms);
            state.check_writable()?;
            state.check_readable(pool.topic)?;
            let (topic, queue) = state.pool(pool)?;
            let id = topic.id;
            let head = topic.visible_head();
            let demand = Demand { jobs: claim.max, through: *through.get_or_insert(head) };
            let may_sort = claim.max > 0 && failure.is_none();
            if filled_timer.is_none() && queue.timer_ends_by(now_ms, now_ms) {
                drop(state);
                filled_timer = Some(self.run_blocking(|| self.fill_timer(id, now_ms, now_ms)));
            } else if self.must_sort(&mut state, (id, pool), demand) && may_sort {
                drop(state);
                failure = self.sort_jobs((id, pool), demand).err();
            } else {
                let begun = self.set_jobs_aside(&mut state, pool, claim, now_ms)?;
                // The first jobs of the lanes may all have turned out to be gone.
                let got_nothing = begun.chosen.is_empty() && !begun.left_jobs_for_others;
                if !(got_nothing
                    && may_sort
                    && self.lanes_may_have_more(&mut state, (id, pool), head))
                {
                    return Ok(BegunClaim {
                        failure: failure.or(filled_timer.and_then(Result::err)),
                        ..begun
                    });
                }
                through = None;
            }
        }
    }

    /// False for a pool with no lanes.
    pub(crate) fn lanes_may_have_more(
        &self,
        state: &mut State,
        (id, pool): (TopicId, Pool<'_>),
        head: Seq,
    ) -> bool {
        let lanes =
            state.catalog.get(id).and_then(|topic| topic.jobs(pool.group)?.leases.lanes.as_ref());
        lanes.map(|lanes| lanes.available > 0).is_some_and(|has_open_lane| {
            has_open_lane || self.must_sort(state, (id, pool), Demand { jobs: 1, through: head })
        })
    }

    fn set_jobs_aside(
        &self,
        state: &mut State,
        pool: Pool<'_>,
        claim: Claim<'_>,
        now_ms: u64,
    ) -> Result<BegunClaim, QueueError> {
        let topic = state.pool(pool)?.0;
        let max = self.options.max_leases;
        let id = topic.id;
        let lease_policy = topic.lease_policy(pool.group);
        let allowance = Allowance {
            new_leases: self.room_for_leases(state, topic, pool.group),
            dead_letter: DeadLetterRoom::in_dead_letter(state, pool, &lease_policy),
            lease_policy,
        };
        state.catalog.update(id, |topic| {
            topic.with_group(pool.group?, |_, group| group.last_seen_ts = Some(now_ms))
        });
        let next_append =
            state.catalog.update(id, |topic| claim.follow.then(|| topic.waiters.join()));
        state.with_pool((id, pool), now_ms, |topic, queue| {
            queue.last_claim_ts = Some(now_ms);
            let (chosen, withheld) = self.choose_jobs((topic, queue), claim, allowance, now_ms);
            if chosen.is_empty() && withheld == Some(Withheld::ForLackOfLeases) {
                return Err(QueueError::TooManyLeases { max });
            }
            let change =
                next_append.flatten().map(|next_append| next_append.or(queue.waiters.join()));
            Ok(BegunClaim {
                topic: id,
                chunks: chunks_of(topic, &chosen),
                chosen,
                change,
                left_jobs_for_others: withheld == Some(Withheld::ForOthers),
                failure: None,
            })
        })?
    }

    fn room_for_leases(&self, state: &State, topic: &Topic, group: Option<&str>) -> u64 {
        let free = self.room_for_topic(state, Some(topic), OfTopics::Leases);
        let Some(own) = group.and_then(|name| topic.groups.get(name)) else { return free };
        // An abandoned group never gives its leases back, so a topic's groups may together use only half
        // of the leases that are open to them. They share that half as topics share the whole.
        let held = topic.groups.held().leases;
        let for_groups = (free + held).div_ceil(2);
        sharing::room(for_groups, held, own.queue.leases.held()).min(free)
    }

    /// Sets jobs aside, lapsed ones first. It also says why it passed over a job that is ready, if it did.
    fn choose_jobs(
        &self,
        (topic, queue): (&Topic, &mut Queue),
        claim: Claim<'_>,
        mut allowance: Allowance,
        now_ms: u64,
    ) -> (Vec<ChosenJob>, Option<Withheld>) {
        let node = Arc::<str>::from(claim.node);
        let due_ms = now_ms + claim.lease_ms.unwrap_or(allowance.lease_policy.lease_ms);
        let mut chosen = Vec::new();
        let mut wanted = claim.max;
        let mut withheld = None;
        let mut new_jobs = NewJobs { last: Seq::ZERO, discards_left: MAX_DISCARDED_JOBS };
        // The last of this node's own lapsed jobs that was left for another worker.
        let mut passed = Seq::ZERO;
        let mut passes_left = MAX_PASSED_JOBS;
        while wanted > 0 && chosen.len() < claim.max as usize + MAX_DEAD_LETTERS {
            let due_above = (passes_left > 0).then_some(passed);
            // With `fair`, retries have only every other turn, or one tenant's failures could take them all.
            let is_turn_of_new = allowance.new_leases > 0
                && queue
                    .leases
                    .lanes
                    .as_ref()
                    .is_some_and(|it| it.discipline.fair && it.last_was_retry)
                && new_jobs.peek(topic, queue).is_some();
            let lapsed =
                if is_turn_of_new { None } else { allowance.next_lapsed(queue, due_above) };
            let Some((seq, lane)) =
                lapsed.map(|seq| (seq, None)).or_else(|| new_jobs.peek(topic, queue))
            else {
                break;
            };
            let before = queue.leases.get(seq).cloned().unwrap_or_default();
            let is_exhausted = allowance.is_exhausted(&before);
            let is_alone = allowance.goes_alone(&before);
            let was_its_own = before.holder.as_ref().is_some_and(|holder| holder.node == node);
            if is_exhausted {
                allowance.dead_letter.fill(&before);
            } else if was_its_own && claim.others_are_waiting && seq > passed && passes_left > 0 {
                passed = seq;
                passes_left -= 1;
                withheld = Some(Withheld::ForOthers);
                continue;
            } else if is_alone && (wanted < claim.max || claim.has_jobs) {
                // No later job goes out either, or no worker might ever be idle enough for this one.
                withheld = Some(Withheld::ForOthers);
                break;
            } else if lapsed.is_none() && allowance.new_leases == 0 {
                withheld = withheld.or(Some(Withheld::ForLackOfLeases));
                break;
            } else {
                wanted = if is_alone { 0 } else { wanted - 1 };
            }
            let lease = self.new_lease_id();
            queue.leases.set_aside(seq, lease);
            if lapsed.is_none() {
                allowance.new_leases -= 1;
                new_jobs.last = seq;
            }
            if let Some(lanes) = &mut queue.leases.lanes {
                lanes.last_was_retry = lapsed.is_some();
                lane.inspect(|lane| lanes.take(seq, *lane));
            }
            let job =
                Job { due_ms, holder: Some(LeaseHolder { node: node.clone(), lease }), ..before };
            chosen.push(ChosenJob {
                seq,
                job,
                is_exhausted,
                is_alone,
                outcome: Outcome::NotDelivered,
            });
        }
        chosen.sort_unstable_by_key(|chosen| chosen.seq);
        (chosen, withheld)
    }

    /// Random for each start, and counted within it, so that none ever repeats.
    pub(crate) fn new_lease_id(&self) -> u128 {
        u128::from(self.start_id) << 64 | u128::from(self.leases_issued.fetch_add(1, Relaxed))
    }
}
