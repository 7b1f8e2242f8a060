//! Reserving seqs ahead, so that an append need not wait for a sync.
//!
//! A reservation is an op that says "seqs up to here may have been issued". Once it is synced,
//! appends within it can be acknowledged at once. After a crash, the topic goes on above it, and
//! the part that no record accounts for becomes a gap.

use topics_protocol::Seq;

use super::state::Topic;
use crate::core::{LoggedAt, State};
use crate::format::{Op, Position, TopicId};
use crate::log::Urgency;

/// A crash turns the unused part of a reservation into a gap, so it starts small, yet above the
/// largest batch. It doubles while a topic uses it up faster than a slow disk might sync.
const MIN_WINDOW: u64 = 1 << 16;
const MAX_WINDOW: u64 = 1 << 24;
/// For `events`, which tell nobody of a crash's gap and must not write as they are published to.
const LASTING_WINDOW: u64 = 1 << 36;
const GROW_WITHIN_MS: u64 = 2000;
const SHRINK_AFTER_MS: u64 = 20_000;
const IDLE_MS: u64 = 60_000;

/// The seqs that a topic may issue ahead of a sync.
#[derive(Debug, Default)]
pub(crate) struct Reservation {
    pub through: Seq,
    /// Where `through` was logged, and what holds until the log is synced to there.
    logged_at: Position,
    safe_before: Seq,
    window: u64,
    renewed_ms: u64,
}

impl Reservation {
    fn safe_through(&self, synced: Position) -> Seq {
        if self.logged_at <= synced { self.through } else { self.safe_before }
    }

    pub fn set(&mut self, through: Seq, at: LoggedAt) {
        // A smaller reservation may reach the disk at any moment, so it binds at once.
        self.safe_before = self.safe_through(at.synced).min(through);
        self.through = through;
        self.logged_at = at.end;
    }

    /// The position that must be synced before `seq` may leave the process, if any.
    pub fn wait_for(&self, seq: Seq, synced: Position) -> Option<Position> {
        assert!(seq <= self.through, "seq {seq} is not reserved");
        (seq > self.safe_through(synced)).then_some(self.logged_at)
    }

    /// The reservation to log before going to `seq`. Renewing halfway keeps writes from waiting.
    pub fn renewal(&mut self, seq: Seq, now_ms: u64) -> Option<Seq> {
        if seq.plus(self.window / 2) < self.through {
            return None;
        }
        self.window = match now_ms.saturating_sub(self.renewed_ms) {
            ..GROW_WITHIN_MS if self.through > seq => self.window * 2,
            ..SHRINK_AFTER_MS => self.window,
            _ => MIN_WINDOW,
        }
        .clamp(MIN_WINDOW, MAX_WINDOW);
        self.renewed_ms = now_ms;
        Some(seq.plus(self.window))
    }

    pub fn lasting_renewal(&self, seq: Seq) -> Option<Seq> {
        (seq.plus(MAX_WINDOW) >= self.through).then(|| seq.plus(LASTING_WINDOW))
    }

    pub fn is_idle(&self, last_write_ms: u64, now_ms: u64) -> bool {
        now_ms.saturating_sub(self.renewed_ms.max(last_write_ms)) >= IDLE_MS
    }
}

impl State {
    /// Makes sure that the topic's reservation reaches well past `seq`.
    pub fn reserve_ahead(&mut self, id: TopicId, seq: Seq, now_ms: u64) {
        let renewal = |topic: &mut Topic| {
            if topic.is_events() {
                (topic.marks.head, topic.reservation.lasting_renewal(seq))
            } else {
                (topic.marks.head, topic.reservation.renewal(seq, now_ms))
            }
        };
        if let Some((head, Some(through))) = self.catalog.update(id, renewal) {
            self.log_and_apply(&[Op::Reserve { topic: id, head, through }], Urgency::Now);
        }
    }

    /// Gives the topic's reservation back, so that a crash leaves no gap in it.
    pub fn mark_clean(&mut self, id: TopicId) {
        let Some(topic) = self.catalog.get(id) else { return };
        let head = topic.marks.head;
        if topic.reservation.through > head {
            self.log_and_apply(&[Op::Reserve { topic: id, head, through: head }], Urgency::Now);
        }
    }
}
