//! A claim from start to end: choosing jobs, reading them, and logging their leases.

use std::time::Duration;

use topics_protocol::{Durability, LeaseId, QueueState, Seq, Tombstone};

use super::choose::{BegunClaim, ChosenJob, Outcome};
use super::dead_letter::{DeadJob, RETRY_MS};
use super::error::QueueError;
use super::leases::Job;
use super::pool::{Pool, lease_urgency};
use super::unconfirmed::PreviousReply;
use crate::core::{Change, State, StorageError, Store, Ticket};
use crate::format::{Record, StampedRecord, TopicId};
use crate::log::Urgency;
use crate::topic::Chunks;

/// What one claim reads of data and meta, dead letters included. One job always fits.
const MAX_CLAIM_BYTES: u64 = 8 << 20;
/// How soon a waiting claim looks again at jobs that another claim is reading.
const LOOK_AGAIN_MS: u64 = 50;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Claim<'a> {
    pub node: &'a str,
    pub max: u64,
    /// In place of the topic's.
    pub lease_ms: Option<u64>,
    /// Asks for [`Claimed::change`].
    pub follow: bool,
    /// What became of the tombstones that this node was given before.
    pub previous_reply: PreviousReply,
    /// Whether the caller will pass a tombstone's end to [`Store::confirm_tombstone`] once it has it.
    /// Otherwise the node's next request confirms it.
    pub will_confirm: bool,
    /// Whether another node is waiting for a job. This one's lapsed jobs are then left for it.
    pub others_are_waiting: bool,
    /// Whether the worker is still at earlier jobs, and so cannot take one that must go alone.
    pub has_jobs: bool,
    /// Bounds data plus meta, at no more than 8 MiB, except that one job always fits.
    pub max_bytes: u64,
    /// A larger job than this is left where it is. See [`Claimed::lacks_room`].
    pub max_job_bytes: u64,
}

impl<'a> Claim<'a> {
    pub fn by(node: &'a str) -> Self {
        Claim {
            node,
            max: 1,
            lease_ms: None,
            follow: false,
            previous_reply: PreviousReply::Received,
            will_confirm: false,
            others_are_waiting: false,
            has_jobs: false,
            max_bytes: MAX_CLAIM_BYTES,
            max_job_bytes: u64::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delivery {
    pub seq: Seq,
    pub ts: u64,
    pub lease_id: LeaseId,
    pub deadline_ms: u64,
    pub deliveries: u64,
    /// It may be a job that kills its worker, which must be given no other until this one is over.
    pub is_alone: bool,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Claimed {
    pub count: u64,
    pub queue: QueueState,
    /// Jobs that were lost unfinished, and that no worker is known to have been told of.
    pub tombstone: Option<Tombstone>,
    /// For a follower: resolves at the next write, ack or nack.
    pub change: Option<Change>,
    /// When the next lease or delay runs out, or a tombstone is due to be given again.
    pub next_due_in: Option<Duration>,
    /// Whether it left jobs that are ready for other workers, so that trying again at once is no use.
    pub left_jobs_for_others: bool,
    /// Whether it got no job because the next is too large for it.
    pub lacks_room: bool,
    /// Whether another claim might get a job now. A job that is ready may be waiting for one of its tag.
    pub may_get_more: bool,
    pub ticket: Ticket,
    lanes_may_have_more: bool,
}

impl Store {
    /// Leases jobs, lapsed ones first, and gives them to `deliver` in the order of their seqs.
    pub fn claim<'a>(
        &self,
        pool: impl Into<Pool<'a>>,
        claim: Claim<'_>,
        mut deliver: impl FnMut(Delivery, Record<'_>),
    ) -> Result<Claimed, QueueError> {
        self.claim_with_errors(pool.into(), claim, |delivery, record, _| deliver(delivery, record))
    }

    /// As [`Self::claim`], with the reason that each job's last nack gave.
    pub fn claim_with_errors(
        &self,
        pool: Pool<'_>,
        mut claim: Claim<'_>,
        mut deliver: impl FnMut(Delivery, Record<'_>, Option<&str>),
    ) -> Result<Claimed, QueueError> {
        let now_ms = self.clock.now_ms();
        loop {
            let begun = self.begin_claim(pool, claim, now_ms)?;
            let has_dead_letters = begun.chosen.iter().any(|chosen| chosen.is_exhausted);
            let claimed = self.carry_out(pool, claim, begun, true, &mut deliver, now_ms)?;
            // A dead letter opens its tag's lane only once it has been moved.
            let is_empty = claimed.count == 0 && claimed.tombstone.is_none() && !claimed.lacks_room;
            if !(is_empty && has_dead_letters && claimed.lanes_may_have_more) {
                return Ok(claimed);
            }
            claim.previous_reply = PreviousReply::SameRequest;
        }
    }

    /// Reads the jobs that are set aside, moves the dead letters among them, and delivers the others.
    pub(crate) fn carry_out(
        &self,
        pool: Pool<'_>,
        claim: Claim<'_>,
        begun: BegunClaim,
        may_give_tombstone: bool,
        deliver: &mut impl FnMut(Delivery, Record<'_>, Option<&str>),
        now_ms: u64,
    ) -> Result<Claimed, QueueError> {
        let BegunClaim {
            topic: id,
            mut chosen,
            chunks,
            change,
            left_jobs_for_others,
            failure: unseen,
        } = begun;
        let mut dead = Vec::new();
        let failure = self.read_chosen(&chunks, claim, &mut chosen, |chosen, stamped| {
            let ChosenJob { seq, job, is_exhausted, is_alone, .. } = &*chosen;
            let ts = stamped.ts;
            if *is_exhausted {
                return dead.push(DeadJob::new(pool, *seq, job, stamped.record));
            }
            let lease_id = LeaseId(job.holder.as_ref().map_or(0, |holder| holder.lease));
            let deadline_ms = job.due_ms;
            let deliveries = job.deliveries + 1;
            deliver(
                Delivery { seq: *seq, ts, lease_id, deadline_ms, deliveries, is_alone: *is_alone },
                stamped.record,
                job.last_error(),
            );
            chosen.outcome = Outcome::Delivered;
        });
        dead.into_iter().for_each(|dead| self.dead_letter((id, pool), dead, now_ms));
        let any_delivered = chosen.iter().any(|chosen| chosen.outcome == Outcome::Delivered);
        let lacks_room = chosen.first().is_some_and(|first| first.outcome == Outcome::PutBack);
        // A read error counts only if no job was delivered. The claim is finished either way, so that no
        // job stays set aside, but a failing one takes no tombstone, since its reply could not carry it.
        let failure = failure.filter(|_| !any_delivered);
        // What could not be looked at is reported only by a claim that has nothing else.
        let failure = failure.or(unseen.filter(|_| chosen.is_empty()));
        let claimed = self.finish_claim(
            (id, pool),
            claim,
            chosen,
            may_give_tombstone && failure.is_none(),
            now_ms,
        )?;
        failure.map_or(
            Ok(Claimed { change, left_jobs_for_others, lacks_room, ..claimed }),
            |failure| Err(failure.into()),
        )
    }

    /// Reads jobs until the bytes run out, and marks the rest to be put back. It goes on past a job
    /// that cannot be read, and returns the first such error.
    fn read_chosen(
        &self,
        chunks: &Chunks,
        claim: Claim<'_>,
        chosen: &mut [ChosenJob],
        mut found: impl FnMut(&mut ChosenJob, StampedRecord<'_>),
    ) -> Option<StorageError> {
        let mut at = 0;
        let mut read_bytes = 0;
        let mut failure = None;
        while let Some(seq) = chosen.get(at).map(|chosen| chosen.seq) {
            let block = self.reader.block_with(chunks.holding(seq), seq).inspect_err(|error| {
                failure.get_or_insert_with(|| error.clone());
            });
            if let Err(StorageError::ArchiveUnavailable(_)) = block {
                // Nothing is wrong with these jobs, so they keep their place.
                chosen[at..].iter_mut().for_each(|chosen| chosen.outcome = Outcome::PutBack);
                break;
            }
            let first = at;
            for stamped in block.iter().flat_map(|block| block.records_above(seq.previous())) {
                let Some(next) = chosen.get_mut(at) else { break };
                if next.seq == stamped.seq {
                    let size_bytes = stamped.record.size_bytes();
                    let is_too_large = !next.is_exhausted && size_bytes > claim.max_job_bytes;
                    if is_too_large
                        || read_bytes > 0
                            && read_bytes + size_bytes > claim.max_bytes.min(MAX_CLAIM_BYTES)
                    {
                        chosen[at..]
                            .iter_mut()
                            .for_each(|chosen| chosen.outcome = Outcome::PutBack);
                        return failure;
                    }
                    next.job.size_bytes = Some(size_bytes);
                    read_bytes += size_bytes;
                    found(next, stamped);
                    at += 1;
                }
            }
            at = at.max(first + 1);
        }
        failure
    }

    /// Logs the leases, and puts back the jobs that the reply had no room for.
    fn finish_claim(
        &self,
        (id, pool): (TopicId, Pool<'_>),
        claim: Claim<'_>,
        chosen: Vec<ChosenJob>,
        may_give_tombstone: bool,
        now_ms: u64,
    ) -> Result<Claimed, QueueError> {
        let mut state = self.lock();
        let tombstone = if may_give_tombstone {
            state.give_tombstone((id, pool), claim, now_ms)?
        } else {
            None
        };
        let (topic, queue) = state.pool(pool)?;
        if topic.id != id {
            return Err(QueueError::TopicNotFound);
        }
        let count =
            chosen.iter().filter(|chosen| chosen.outcome == Outcome::Delivered).count() as u64;
        let mut jobs = Vec::with_capacity(chosen.len());
        let mut put_back = Vec::new();
        for ChosenJob { seq, job, outcome, .. } in chosen {
            match outcome {
                _ if !queue.leases.is_still_set_aside(seq, &job) => {}
                Outcome::Delivered => {
                    jobs.push((seq, Job { deliveries: job.deliveries + 1, ..job }))
                }
                // An unreadable job waits until its deadline, so that it does not block the queue.
                Outcome::NotDelivered => jobs.push((seq, Job { holder: None, ..job })),
                Outcome::PutBack => put_back.push(seq),
            }
        }

        let cursor = queue.leases.unclaimed_above;
        let mut ticket = Ticket::DUE;
        if !jobs.is_empty() {
            let op = pool.lease_op(topic, jobs);
            let urgency = lease_urgency(&topic.config);
            // If a crash could still undo the ack that freed a job's tag, the earlier job would come again after it.
            if topic.discipline(pool.group).ordered && topic.config.class() == Durability::Fsync {
                ticket = self.ticket_for(&mut state, pool.topic);
            }
            let logged = self.log_with_ticket(&mut state, &[op], urgency);
            if logged.waits() {
                ticket = if ticket.waits_for_archive() {
                    self.ticket_for(&mut state, pool.topic)
                } else {
                    logged
                };
            }
        } else if pool.group.is_some() && topic.skip_dead(cursor) > cursor {
            // Even with no jobs, the op moves the group's cursor over records that have gone.
            let op = pool.lease_op(topic, jobs);
            state.log_and_apply(&[op], Urgency::Never);
        }

        if !put_back.is_empty() {
            state.catalog.update_jobs(id, pool.group, |_, queue| {
                put_back.into_iter().for_each(|seq| queue.leases.put_back(seq));
                queue.waiters.wake();
            });
        }
        let claimed = self.describe_claim(&mut state, (id, pool), claim.node, now_ms)?;
        Ok(Claimed { count, tombstone, ticket, ..claimed })
    }

    /// How the pool stands after a claim that got nothing.
    fn describe_claim(
        &self,
        state: &mut State,
        (id, pool): (TopicId, Pool<'_>),
        node: &str,
        now_ms: u64,
    ) -> Result<Claimed, QueueError> {
        let head = state.pool(pool)?.0.visible_head();
        let lanes_may_have_more = self.lanes_may_have_more(state, (id, pool), head);
        state.with_pool((id, pool), now_ms, |topic, queue| {
            let scheduled_in_ms = queue
                .timer
                .as_ref()
                .and_then(|timer| timer.next_ms())
                .filter(|_| !queue.leases.scheduled.is_empty());
            let scheduled_in_ms =
                scheduled_in_ms.map(|due_ms| due_ms.saturating_sub(now_ms).max(1));
            let retry_ms = queue.leases.first_parked().map(|_| RETRY_MS);
            let due_in_ms = queue.leases.next_due_ms().map(|due_ms| due_ms - now_ms);
            let retold = queue.unconfirmed.next_for(node, PreviousReply::SameRequest);
            let retold_in_ms = retold.map(|(due_ms, _)| due_ms.saturating_sub(now_ms));
            // Another claim is about to log leases, and nothing will announce when those run out.
            let look_again_ms = queue.leases.has_set_aside().then_some(LOOK_AGAIN_MS);
            let soonest_ms = [due_in_ms, scheduled_in_ms, retry_ms, retold_in_ms, look_again_ms]
                .into_iter()
                .flatten()
                .min();
            let next_due_in = soonest_ms.map(Duration::from_millis);
            let jobs = queue.state(topic);
            let may_get_more = match queue.leases.lanes {
                Some(_) => lanes_may_have_more || queue.leases.has_due(),
                None => jobs.ready > 0,
            };
            Claimed {
                count: 0,
                queue: jobs,
                may_get_more,
                lanes_may_have_more,
                tombstone: None,
                change: None,
                next_due_in,
                left_jobs_for_others: false,
                lacks_room: false,
                ticket: Ticket::DUE,
            }
        })
    }
}
