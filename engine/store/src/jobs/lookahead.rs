//! Reading what a claim must know before it can choose: the tags of waiting jobs, and the times of scheduled ones.
//!
//! A claim does what is missing itself. The sweep does the same ahead of it, so that this is little.

use std::sync::Arc;

use topics_protocol::Seq;

use super::lanes::{Discipline, LANE_BYTES, Lanes};
use super::pool::Pool;
use super::queue::Queue;
use crate::core::{State, StorageError, Store};
use crate::format::{SeqSet, TopicId};
use crate::limits::OfTopics;
use crate::topic::Topic;

/// One step sorts this many jobs at least and at most, and about this many bytes of them.
const JOBS_PER_STEP: (u64, u64) = (16, 4096);
const BYTES_PER_STEP: u64 = 2 << 20;
/// The sweep fills a timer that ends within this time.
const TIMER_MARGIN_MS: u64 = 3000;
/// A request that takes more steps than this is moved off the runtime's thread.
const QUICK_STEPS: usize = 2;

/// A pool, by the id and the name of its topic and by its group.
type NamedPool = (TopicId, Arc<str>, Option<Arc<str>>);

/// What a claim needs sorted.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub jobs: u64,
    /// Later jobs can wait for the next claim.
    pub through: Seq,
}

impl Topic {
    pub fn discipline(&self, group: Option<&str>) -> Discipline {
        let own = self.group_config(group);
        Discipline {
            ordered: own.and_then(|own| own.ordered).unwrap_or(self.config.ordered),
            fair: own.and_then(|own| own.fair).unwrap_or(self.config.fair),
        }
    }

    /// The pools for which the sweep may have something to read or to let go of. A group counts once it has claimed
    /// or asks for an order itself, since one that only reads needs no lanes.
    pub fn pools_that_look_ahead(&self) -> impl Iterator<Item = NamedPool> {
        let wanted = self.all_jobs().filter(|(group, queue)| {
            let asks = match self.group_config(group.map(|name| &**name)) {
                Some(own) => own.ordered == Some(true) || own.fair == Some(true),
                None => self.is_queue() && (self.config.ordered || self.config.fair),
            };
            asks || queue.leases.lanes.is_some()
                || queue.timer.is_some()
                || !queue.leases.scheduled.is_empty()
        });
        wanted.map(|(group, _)| (self.id, self.name.clone(), group.cloned()))
    }
}

impl Queue {
    /// Begins or ends the lanes as the config asks. Lanes that hold mostly jobs which have gone are begun anew.
    fn fit_lanes(&mut self, topic: &Topic, discipline: Discipline) {
        let fits = |lanes: &Lanes| {
            lanes.discipline == discipline
                && lanes.waiting <= 2 * self.unfinished(topic) + JOBS_PER_STEP.1
        };
        if discipline == Discipline::default() {
            self.leases.lanes = None;
        } else if !self.leases.lanes.as_deref().is_some_and(fits) {
            self.leases.lanes = Some(Lanes::new(discipline, self.leases.out()).into());
        }
    }

    /// Moves the lanes on by up to `count` unclaimed jobs, which are then to be sorted.
    fn reach_further(&mut self, topic: &Topic, count: u64) {
        let Some(reached) = self.leases.lanes.as_ref().map(|lanes| lanes.reached) else { return };
        let head = topic.visible_head();
        let mut seqs = Vec::from_iter(
            self.leases.passed.above(reached).take_while(|seq| *seq <= head).take(count as usize),
        );
        let cursor = topic.skip_dead(reached.max(self.leases.unclaimed_above));
        let through = match count - seqs.len() as u64 {
            0 => seqs.last().copied().unwrap_or(reached),
            left => cursor.plus(left).min(head),
        };
        seqs.extend(topic.live_seqs(cursor, through).iter());
        if let Some(lanes) = &mut self.leases.lanes {
            lanes.unsorted.add(&SeqSet::of(seqs));
            lanes.reached = through.max(reached);
        }
    }
}

impl Store {
    fn lookahead_room(&self, state: &State, id: TopicId) -> u64 {
        self.room_for_topic(state, state.catalog.get(id), OfTopics::LookaheadBytes)
    }

    /// Whether there are jobs to sort before such a claim can choose. With no room, a pool sorts more only
    /// once its lanes are empty. It then sees less far, but never stops.
    pub(crate) fn must_sort(
        &self,
        state: &mut State,
        (id, pool): (TopicId, Pool<'_>),
        demand: Demand,
    ) -> bool {
        let Some(topic) = state.catalog.get(id) else { return false };
        let discipline = topic.discipline(pool.group);
        if discipline == Discipline::default()
            && topic.jobs(pool.group).is_none_or(|it| it.leases.lanes.is_none())
        {
            return false;
        }
        let has_room = self.lookahead_room(state, id) > 0;
        let must = state.catalog.update_jobs(id, pool.group, |topic, queue| {
            queue.fit_lanes(topic, discipline);
            let lanes = queue.leases.lanes.as_ref()?;
            // Any job may be a new tenant's, so `fair` needs them all.
            let wants_more = discipline.fair || lanes.available < demand.jobs;
            let may_reach = lanes.reached < demand.through && (has_room || lanes.waiting == 0);
            Some(
                lanes.unsorted.first().is_some_and(|seq| seq <= demand.through)
                    || wants_more && may_reach,
            )
        });
        must == Some(Some(true))
    }

    /// Sorts jobs until such a claim can choose. The lock must be free.
    pub(crate) fn sort_jobs(
        &self,
        pool: (TopicId, Pool<'_>),
        demand: Demand,
    ) -> Result<(), StorageError> {
        let sort = |steps| {
            let mut outcomes = std::iter::repeat_with(|| self.sort_step(pool, demand)).take(steps);
            outcomes.find(|has_worked| !matches!(has_worked, Ok(true)))
        };
        sort(QUICK_STEPS).or_else(|| self.run_blocking(|| sort(usize::MAX))).transpose().map(drop)
    }

    /// False if there was nothing to do.
    fn sort_step(
        &self,
        (id, pool): (TopicId, Pool<'_>),
        demand: Demand,
    ) -> Result<bool, StorageError> {
        let mut state = self.lock();
        let must_sort = self.must_sort(&mut state, (id, pool), demand);
        let lanes =
            state.catalog.get(id).and_then(|topic| topic.jobs(pool.group)?.leases.lanes.as_ref());
        let Some(Lanes { reading, discipline, .. }) = lanes.map(Box::as_ref).filter(|_| must_sort)
        else {
            return Ok(false);
        };
        let (reading, discipline) = (reading.clone(), *discipline);
        let Some(_reading) = reading.try_lock() else {
            drop(state);
            self.run_blocking(|| drop(reading.lock()));
            return Ok(true);
        };
        let room = self.lookahead_room(&state, id);
        let planned = state.catalog.update_jobs(id, pool.group, |topic, queue| {
            // Small steps keep the lanes few while nothing is held back, and they grow when much is.
            let lanes = queue.leases.lanes.as_ref()?;
            let count = (4 * demand.jobs + lanes.waiting + lanes.unsorted.len())
                .min(BYTES_PER_STEP / topic.marks.live.part(1).bytes.max(1))
                .min(room / LANE_BYTES)
                .clamp(JOBS_PER_STEP.0, JOBS_PER_STEP.1);
            if lanes.unsorted.is_empty() {
                queue.reach_further(topic, count);
            }
            let unsorted = &mut queue.leases.lanes.as_mut()?.unsorted;
            unsorted.drop_through(topic.marks.floor);
            let mut seqs = Vec::from_iter(unsorted.iter().take(count as usize));
            seqs.extract_if(.., |seq| topic.removed.contains(*seq))
                .for_each(|seq| unsorted.remove(seq));
            Some((topic.history.chunks(seqs.first()?.previous(), *seqs.last()?), seqs))
        });
        drop(state);
        let Some((chunks, seqs)) = planned.flatten() else { return Ok(true) };

        let mut sorted = Vec::with_capacity(seqs.len());
        let read = self.reader.read_each(&chunks, &seqs, |it| {
            sorted.push((it.seq, discipline.lane_of(it.record.tag)))
        });
        let done = SeqSet::of(sorted.iter().map(|(seq, _)| *seq));
        self.lock().catalog.update_jobs(id, pool.group, |topic, queue| {
            let mut lanes =
                queue.leases.lanes.take_if(|lanes| Arc::ptr_eq(&lanes.reading, &reading))?;
            for (seq, key) in sorted {
                if queue.leases.is_out(seq) {
                    lanes.add_out(seq, key);
                } else if queue.is_unclaimed(topic, seq) {
                    lanes.add_waiting(seq, key);
                }
            }
            lanes.unsorted.remove_all(&done);
            queue.leases.lanes.replace(lanes)
        });
        read.map(|()| true)
    }

    /// The sweep's part. A failure is left for a claim to meet and report.
    pub(crate) fn look_ahead(&self, pools: &[NamedPool], now_ms: u64, until_ms: u64) {
        let has_time = || self.clock.now_ms() < until_ms;
        for (id, topic, group) in pools {
            let pool = Pool { topic, group: group.as_deref() };
            let by_ms = now_ms + TIMER_MARGIN_MS;
            let seen = self.lock_after_eviction(topic, now_ms).catalog.update(*id, |topic| {
                let has_times = !topic.queue.leases.scheduled.is_empty();
                // One that is being filled stays, or its filling would be taken for a later timer's.
                topic.queue.timer.take_if(|timer| !has_times && !timer.is_being_filled());
                (topic.visible_head(), topic.queue.timer_ends_by(by_ms, now_ms))
            });
            let Some((through, timer_ends)) = seen else { continue };
            if timer_ends && has_time() {
                let _ = self.fill_timer(*id, by_ms, now_ms);
            }
            while has_time()
                && matches!(self.sort_step((*id, pool), Demand { jobs: 1, through }), Ok(true))
            {
            }
        }
    }
}
