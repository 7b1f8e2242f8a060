//! Jobs that are appended for a later time.
//!
//! The lease table knows only which jobs those are, at about a bit each. Their times are in their records,
//! and in order in the tag tables of extents. A queue's [`Timer`] holds the few that are nearest, and is
//! filled again from there as they pass. So neither memory nor a restart grows with how many are waiting.

use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use topics_protocol::Seq;

use super::queue::Queue;
use crate::core::{State, StorageError, Store};
use crate::format::{Op, SeqSet, TopicId};
use crate::limits::OfTopics;
use crate::log::Urgency;
use crate::topic::{Chunks, Topic};

const RETRY_MS: u64 = 1000;
const BYTES_PER_TIME: u64 = 32;
/// How many times a timer holds, at least and at most. Between those, it depends on the room.
const TIMES: (u64, u64) = (8, 8192);

/// A job's place in the order in which they come due.
type Time = (u64, Seq);
const NEVER: Time = (u64::MAX, Seq(u64::MAX));

/// A new one knows nothing yet.
#[derive(Debug, Default)]
pub(crate) struct Timer {
    times: BTreeSet<Time>,
    /// It has every scheduled job up to here.
    known_through: Time,
    /// It takes note of new jobs up to here, which is further while it is being filled.
    notes_through: Time,
    /// After a failure, it is not filled again before this.
    retry_ms: u64,
    /// Held while it is being filled.
    filling: Arc<Mutex<()>>,
}

impl Timer {
    pub fn memory_bytes(&self) -> u64 {
        self.times.len() as u64 * BYTES_PER_TIME
    }

    /// When a job is next due, or else when it must be filled again.
    pub fn next_ms(&self) -> Option<u64> {
        let end_ms =
            (self.known_through < NEVER).then_some(self.known_through.0.max(self.retry_ms));
        self.times.first().map(|(due_ms, _)| *due_ms).into_iter().chain(end_ms).min()
    }

    pub fn is_being_filled(&self) -> bool {
        Arc::strong_count(&self.filling) > 1
    }

    pub fn has_due(&self, now_ms: u64) -> bool {
        self.times.first().is_some_and(|(due_ms, _)| *due_ms <= now_ms)
    }

    fn note(&mut self, times: impl Iterator<Item = Time>, capacity: usize) {
        for time in times {
            if time <= self.notes_through {
                self.times.insert(time);
            }
            while self.times.len() > capacity {
                self.times.pop_last();
                self.notes_through = self.times.last().copied().unwrap_or_default();
                self.known_through = self.known_through.min(self.notes_through);
            }
        }
    }
}

impl Queue {
    /// The scheduled jobs that readers can see.
    pub fn scheduled(&self, topic: &Topic) -> u64 {
        let scheduled = &self.leases.scheduled;
        if scheduled.is_empty() { 0 } else { scheduled.count(Seq::ZERO, topic.visible_head()) }
    }

    /// Applies the op for jobs that were just appended. The table moves past them, so that no claim has to.
    pub fn schedule(&mut self, topic: &Topic, seqs: &SeqSet, head: Seq) {
        let live = seqs.among(&topic.live_seqs(seqs.first().unwrap_or(head).previous(), head));
        self.pass_through(topic, head);
        self.leases.passed.remove_all(&live);
        self.leases.scheduled.add(&live);
    }

    pub fn make_due(&mut self, seqs: &SeqSet) {
        let leases = &mut self.leases;
        let due = seqs.among(&leases.scheduled);
        leases.scheduled.remove_all(&due);
        leases.passed.add(&due);
        if let Some(lanes) = &mut leases.lanes {
            let mut missed = due;
            missed.drop_within(lanes.reached.next(), Seq(u64::MAX));
            lanes.unsorted.add(&missed);
        }
        self.waiters.wake();
    }

    /// Whether a job may be due by then that the timer does not know of, and it is time to look.
    pub fn timer_ends_by(&self, time_ms: u64, now_ms: u64) -> bool {
        !self.leases.scheduled.is_empty()
            && self
                .timer
                .as_ref()
                .is_none_or(|timer| timer.known_through.0 <= time_ms && timer.retry_ms <= now_ms)
    }
}

impl State {
    /// Makes the jobs claimable whose time has come.
    pub fn ring_timer(&mut self, id: TopicId, now_ms: u64) {
        let due = self.catalog.update(id, |topic| {
            let times = &mut topic.queue.timer.as_mut()?.times;
            let later = times.split_off(&(now_ms.saturating_add(1), Seq::ZERO));
            Some(SeqSet::of(std::mem::replace(times, later).into_iter().map(|(_, seq)| seq)))
        });
        self.log_due(id, &due.flatten().unwrap_or_default());
    }

    /// It needs no sync: a restart that lost it finds these jobs due again.
    fn log_due(&mut self, id: TopicId, seqs: &SeqSet) {
        let Some(topic) = self.catalog.get(id) else { return };
        let seqs = seqs.among(&topic.queue.leases.scheduled);
        if !seqs.is_empty() {
            self.log_and_apply(
                &[Op::Due { topic: id, head: topic.marks.head, seqs }],
                Urgency::Never,
            );
        }
    }
}

/// What a look through a queue's records has found.
#[derive(Default)]
struct Found {
    due: RoaringTreemap,
    /// The nearest of the others.
    later: BinaryHeap<Time>,
    failure: Option<StorageError>,
}

impl Store {
    fn timer_capacity(&self, state: &State, topic: &Topic) -> usize {
        let own = topic.queue.timer.as_ref().map_or(0, |timer| timer.memory_bytes());
        let room = own + self.room_for_topic(state, Some(topic), OfTopics::LookaheadBytes);
        (room / BYTES_PER_TIME).clamp(TIMES.0, TIMES.1) as usize
    }

    /// Tells the timer of jobs that are about to be appended.
    pub(crate) fn note_times(&self, state: &mut State, id: TopicId, times: &[Time]) {
        let Some(topic) = (!times.is_empty()).then(|| state.catalog.get(id)).flatten() else {
            return;
        };
        let capacity = self.timer_capacity(state, topic);
        state.catalog.update(id, |Topic { queue, .. }| {
            let known_through =
                if queue.leases.scheduled.is_empty() { NEVER } else { Time::default() };
            let new =
                || Timer { known_through, notes_through: known_through, ..Timer::default() }.into();
            queue.timer.get_or_insert_with(new).note(times.iter().copied(), capacity);
        });
    }

    /// Fills the timer, if it ends by `by_ms`, and makes every job claimable that is due. The lock must be free.
    pub(crate) fn fill_timer(
        &self,
        id: TopicId,
        by_ms: u64,
        now_ms: u64,
    ) -> Result<(), StorageError> {
        let filling = self
            .lock()
            .catalog
            .update(id, |topic| topic.queue.timer.get_or_insert_default().filling.clone());
        let Some(filling) = filling else { return Ok(()) };
        let _filling = filling.lock();
        let mut state = self.lock();
        state.ring_timer(id, now_ms);
        let Some(topic) =
            state.catalog.get(id).filter(|topic| topic.queue.timer_ends_by(by_ms, now_ms))
        else {
            return Ok(());
        };
        let capacity = self.timer_capacity(&state, topic);
        let scheduled = topic.queue.leases.scheduled.clone();
        let (first, last) = scheduled.bounds().unwrap_or_default();
        let chunks = topic.history.chunks(first.previous(), last);
        let known_through = state.catalog.update(id, |topic| {
            let timer = topic.queue.timer.get_or_insert_default();
            timer.notes_through = NEVER;
            timer.known_through
        });
        drop(state);

        let known_through = known_through.unwrap_or_default();
        let Found { due, later, failure } =
            self.find_times(&chunks, &scheduled, known_through, capacity, now_ms);
        let mut state = self.lock();
        state.log_due(id, &due.into());
        state.catalog.update(id, |topic| {
            let timer = topic.queue.timer.as_mut()?;
            let last = later.peek().copied().filter(|_| later.len() == capacity).unwrap_or(NEVER);
            timer.note(later.into_iter(), capacity);
            // What could not be read is looked for again. And if appends have pushed out times that it knew, those were not looked for.
            if failure.is_none() && timer.known_through == known_through {
                timer.known_through = last.min(timer.notes_through);
            }
            timer.notes_through = timer.known_through;
            timer.retry_ms = if failure.is_some() { now_ms + RETRY_MS } else { 0 };
            Some(())
        });
        failure.map_or(Ok(()), Err)
    }

    /// Looks for the scheduled jobs that come after `known_through`. It goes on past a chunk that cannot be read.
    fn find_times(
        &self,
        chunks: &Chunks,
        scheduled: &SeqSet,
        known_through: Time,
        capacity: usize,
        now_ms: u64,
    ) -> Found {
        let mut found = Found::default();
        for chunk in chunks.iter() {
            let span = chunk.span();
            if scheduled
                .first_above(span.first_seq.previous())
                .is_none_or(|seq| seq > span.last_seq)
            {
                continue;
            }
            let searched =
                self.reader.find_scheduled(&chunk, known_through.0, &mut |due_ms, seq| {
                    let time = (due_ms, seq);
                    if time <= known_through {
                    } else if due_ms <= now_ms {
                        found.due.insert(seq.0);
                    } else if found.later.len() == capacity && found.later.peek() < Some(&time) {
                        return false;
                    } else if scheduled.contains(seq) {
                        found.later.push(time);
                        (found.later.len() > capacity).then(|| found.later.pop());
                    }
                    true
                });
            found.failure = found.failure.or(searched.err());
        }
        found
    }
}
