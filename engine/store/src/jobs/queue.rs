//! The jobs that workers compete for. A topic of type `queue` has one such, and so has each group.

use std::sync::Arc;

use topics_protocol::{QueueState, Seq, TopicType};

use super::leases::Leases;
use super::unconfirmed::Unconfirmed;
use crate::core::{Catalog, Waiters};
use crate::format::{SeqSet, StoredJob, TombstoneStep, TopicId, Totals};
use crate::topic::{Gap, Topic};

/// Past this many, the newest two are told as one.
const MAX_UNREPORTED: usize = 64;

/// What a queue or a group has lost in its life.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LossCount {
    pub records: u64,
    pub gaps: u64,
    /// When it last lost anything, or 0.
    pub last_ts: u64,
}

impl LossCount {
    pub(crate) fn add(&mut self, gap: Gap, is_new: bool) {
        self.gaps += u64::from(is_new);
        self.records += gap.missed_estimate;
        self.last_ts = self.last_ts.max(gap.last_ts);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    pub leases: Leases,
    pub dead_lettered: u64,
    pub lost: LossCount,
    /// The losses that no claim has reported yet, by their ends.
    pub unreported: Vec<Gap>,
    pub unconfirmed: Unconfirmed,
    /// Workers wait on this for all but new records, so that an ack wakes no other reader.
    pub waiters: Waiters,
}

/// How jobs are leased.
pub(crate) struct LeasePolicy {
    pub lease_ms: u64,
    pub max_deliveries: u64,
    pub dead_letter: Option<String>,
}

impl Queue {
    /// Counts an eviction. One that continues a loss that is still unreported is no new gap.
    pub(crate) fn count_eviction(&mut self, gap: Gap) {
        let continues = self.unreported.first().is_some_and(|it| it.gap_to < gap.gap_to);
        self.lost.add(gap, !continues);
        self.add_unreported(gap);
        self.drop_through(gap.gap_to);
    }

    /// Counts a gap that no eviction made.
    pub(crate) fn count_loss(&mut self, gap: Gap) {
        self.lost.add(gap, true);
        self.add_unreported(gap);
    }

    pub(crate) fn add_unreported(&mut self, gap: Gap) {
        let unreported = &mut self.unreported;
        unreported.insert(unreported.partition_point(|it| it.gap_to < gap.gap_to), gap);
        if unreported.len() > MAX_UNREPORTED {
            let joined = unreported.drain(MAX_UNREPORTED - 1..).reduce(Gap::then);
            unreported.extend(joined);
        }
        self.waiters.wake();
    }

    /// Follows any removal. No live job lies between the losses below the floor, so one tombstone
    /// can tell of them all.
    pub(crate) fn drop_through(&mut self, floor: Seq) {
        self.leases.forget_through(floor);
        let below = self.unreported.partition_point(|gap| gap.gap_to <= floor);
        let joined = self.unreported[..below].iter().copied().reduce(Gap::then);
        self.unreported.splice(..below, joined);
        // A worker whose job has gone has room for another.
        self.waiters.wake();
    }

    /// Applies a lease op. In format 1, the op also says which losses its claim has reported.
    pub fn set_jobs(&mut self, topic: &Topic, jobs: &[(Seq, StoredJob)], told: Option<Seq>) {
        let mut highest = Seq::ZERO;
        for (seq, job) in jobs {
            highest = highest.max(*seq);
            if topic.live_between(seq.previous(), topic.marks.head.min(*seq)) > 0 {
                self.leases.set(*seq, job.clone().into());
            }
        }
        // Claims are logged in any order. The jobs of one that is still under way must enter the
        // table as they are passed, or a group would take them for finished.
        let mut cursor = topic.skip_dead(self.leases.unclaimed_above);
        while cursor < highest.min(topic.marks.head) {
            self.leases.add_if_missing(cursor.next());
            cursor = topic.skip_dead(cursor.next());
        }
        self.leases.unclaimed_above = cursor;
        self.unreported.retain(|gap| Some(gap.gap_to) > told);
    }

    pub(crate) fn advance_tombstone(&mut self, step: TombstoneStep) {
        match step {
            TombstoneStep::Given(told) => {
                // The repair of a log can put a new loss below one that was told.
                self.unreported
                    .retain(|gap| gap.gap_from < told.gap_from || gap.gap_to > told.gap_to);
                self.unconfirmed.add(told.into());
            }
            TombstoneStep::Confirmed(gap_to) => self.unconfirmed.retain(|gap| gap.gap_to != gap_to),
        }
    }

    /// The lowest live job above `cursor` that has never been handed out, and that no claim is reading.
    pub fn next_unclaimed(&self, topic: &Topic, cursor: Seq) -> Option<Seq> {
        let mut cursor = cursor.max(self.leases.unclaimed_above);
        loop {
            let seq = topic.skip_dead(cursor).next();
            if seq > topic.visible_head() {
                return None;
            } else if self.leases.get(seq).is_none() && self.leases.set_aside_for(seq).is_none() {
                return Some(seq);
            }
            cursor = seq;
        }
    }

    pub fn state(&self, topic: &Topic) -> QueueState {
        let open =
            if topic.is_queue() { topic.visible_totals().records } else { self.unfinished(topic) };
        let ready = open - self.leases.not_ready();
        let in_flight = self.leases.in_flight();
        QueueState { ready, in_flight, dead_lettered: self.dead_lettered }
    }

    /// A group's live records that are pending or unclaimed.
    pub fn unfinished(&self, topic: &Topic) -> u64 {
        self.leases.count() + topic.live_between(self.leases.unclaimed_above, topic.visible_head())
    }
}

impl Topic {
    pub fn is_queue(&self) -> bool {
        self.config.kind == TopicType::Queue
    }

    /// The named group's jobs, or else the topic's own. Its losses may not be up to date.
    pub fn jobs(&self, group: Option<&str>) -> Option<&Queue> {
        group.map_or(Some(&self.queue), |name| Some(&self.groups.get(name)?.queue))
    }

    /// Each group's jobs, and then the topic's own.
    pub fn all_jobs(&self) -> impl Iterator<Item = (Option<&Arc<str>>, &Queue)> {
        let of_groups = self.groups.all().map(|(name, group)| (Some(name), &group.queue));
        of_groups.chain([(None, &self.queue)])
    }

    /// Changes the named group's jobs, or else the topic's own.
    pub fn with_jobs<T>(
        &mut self,
        group: Option<&str>,
        change: impl FnOnce(&Topic, &mut Queue) -> T,
    ) -> Option<T> {
        if let Some(name) = group {
            return self.with_group(name, |topic, group| change(topic, &mut group.queue));
        }
        let mut queue = std::mem::take(&mut self.queue);
        let outcome = change(self, &mut queue);
        self.queue = queue;
        Some(outcome)
    }

    /// Takes acked jobs and dead letters out of a queue. Its live records then add up to `left`.
    pub fn finish_jobs(&mut self, seqs: &SeqSet, left: Totals, dead_letters: u64) {
        self.remove(seqs, left);
        self.queue.dead_lettered += dead_letters;
    }

    pub fn lease_policy(&self, group: Option<&str>) -> LeasePolicy {
        let own = group.and_then(|name| self.groups.get(name)).map(|group| &*group.config);
        let topic = &self.config;
        LeasePolicy {
            lease_ms: own.and_then(|own| own.lease_ms).unwrap_or(topic.lease_ms),
            max_deliveries: own.and_then(|own| own.max_deliveries).unwrap_or(topic.max_deliveries),
            dead_letter: own
                .and_then(|own| own.dead_letter.as_ref())
                .or(topic.dead_letter.as_ref())
                .cloned(),
        }
    }
}

impl Catalog {
    /// Changes the named group's jobs, or else the topic's own. `None` if there is no such topic or group.
    pub fn update_jobs<T>(
        &mut self,
        id: TopicId,
        group: Option<&str>,
        change: impl FnOnce(&Topic, &mut Queue) -> T,
    ) -> Option<T> {
        self.update(id, |topic| topic.with_jobs(group, change))?
    }
}
