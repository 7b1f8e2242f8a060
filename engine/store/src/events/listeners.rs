//! What a topic of type `events` has beyond an `ephemeral` log: it knows who is listening, and holds
//! records only until they have been taken. None of this is logged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use topics_protocol::{Reason, Seq, TopicType};

use crate::topic::Topic;

/// How long the rest of a page that was cut short waits for its reader to come back.
const RETURN_WITHIN_MS: u64 = 5000;
/// In case the clock has stepped back.
const LEAST_JUMP: u64 = 1 << 20;
const MAX_EXPECTED: usize = 256;

/// A reader's presence on an `events` topic, until dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct Listener {
    /// As in a page.
    pub life: u64,
    cursor: Arc<AtomicU64>,
}

impl Listener {
    pub fn cursor(&self) -> Seq {
        Seq(self.cursor.load(Relaxed))
    }

    /// Lets the topic drop what this reader has taken.
    pub fn reach(&self, cursor: Seq) {
        self.cursor.store(cursor.0, Relaxed);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Listeners {
    present: Vec<Weak<AtomicU64>>,
    /// The cursors that readers may come back with.
    expected: BTreeMap<Seq, Expected>,
}

#[derive(Debug, Default)]
struct Expected {
    readers: u64,
    /// Until when its records are held. A reader that comes later gets a tombstone.
    held_until_ms: Option<u64>,
}

impl Listeners {
    pub fn count(&mut self) -> u64 {
        self.present.retain(|listener| listener.strong_count() > 0);
        self.present.len() as u64
    }

    pub fn expect(&mut self, cursor: Seq, now_ms: u64) {
        let expected = self.expected.entry(cursor).or_default();
        expected.readers += 1;
        expected.held_until_ms = Some(now_ms + RETURN_WITHIN_MS);
        if self.expected.len() > MAX_EXPECTED {
            self.expected.pop_first();
        }
    }

    fn take_back(&mut self, cursor: Seq) -> bool {
        let Some(expected) = self.expected.get_mut(&cursor) else { return false };
        expected.readers -= 1;
        if expected.readers == 0 {
            self.expected.remove(&cursor);
        }
        true
    }

    pub fn forget_absent(&mut self, now_ms: u64) {
        for expected in self.expected.values_mut() {
            expected
                .held_until_ms
                .take_if(|until_ms| !(now_ms + 1..=now_ms + RETURN_WITHIN_MS).contains(until_ms));
        }
        self.count();
        self.present.shrink_to(2 * self.present.len());
    }

    fn slowest(&self) -> Option<Seq> {
        let present = self.present.iter().filter_map(|it| Some(Seq(it.upgrade()?.load(Relaxed))));
        let held = self.expected.iter().find(|(_, it)| it.held_until_ms.is_some());
        present.chain(held.map(|(cursor, _)| *cursor)).min()
    }
}

impl Topic {
    pub fn is_events(&self) -> bool {
        self.config.kind == TopicType::Events
    }

    /// The highest seq that it may have issued. After a restore a topic is just below the ceiling,
    /// and an `events` topic's whole reservation would carry it above, and past the next restore.
    pub fn may_have_reached(&self, ceiling: Option<Seq>) -> Seq {
        let bound =
            ceiling.filter(|_| self.is_events()).map(|it| it.max(self.marks.head.plus(LEAST_JUMP)));
        bound.map_or(self.reservation.through, |bound| bound.min(self.reservation.through))
    }

    /// A listener starts at the head, unless `cursor` is one that is expected back.
    pub fn listen(&mut self, cursor: Seq) -> Listener {
        let is_back = self.listeners.take_back(cursor);
        let cursor = Arc::new(AtomicU64::new(if is_back { cursor } else { self.visible_head() }.0));
        self.listeners.present.push(Arc::downgrade(&cursor));
        Listener { life: self.id.0, cursor }
    }

    /// Drops the blocks that all listeners have taken, and then the oldest until `max_bytes` are left.
    pub fn drop_delivered(&mut self, max_bytes: u64) {
        let taken_through = self.listeners.slowest().unwrap_or(self.marks.head);
        while let Some(span) = self.history.oldest_in_memory()
            && span.last_seq <= self.visible_head()
            && (span.last_seq <= taken_through || self.history.memory_bytes() > max_bytes)
        {
            let left = self.live_without(span.totals);
            let written = (span.first_ts, span.last_ts);
            self.evict(span.last_seq, left, Reason::Cap, written, span.last_ts);
        }
    }
}
