//! Everything under the store's lock. What is durable here changes only through
//! [`Catalog::apply`], which a request and a replay both go through.

use std::collections::VecDeque;
use std::time::Duration;

use topics_protocol::{Durability, Seq};

use super::apply::LoggedAt;
use super::catalog::Catalog;
use super::error::StorageError;
use crate::format::{Op, Position, TopicId, Totals};
use crate::limits::VolumeState;
use crate::log::{LogQueue, Urgency};
use crate::topic::{Pending, Topic};

#[derive(Default)]
pub(crate) struct State {
    pub log: LogQueue,
    pub catalog: Catalog,
    /// Topics with records that become visible at a position, in log order.
    awaiting: VecDeque<(Position, TopicId)>,
    pub maintenance: Maintenance,
    pub volume: VolumeState,
    pub syncs: u64,
    pub sync_time: Duration,
    /// Set for good when the log can no longer be trusted to take a write.
    pub failure: Option<StorageError>,
    pub closed: bool,
    /// Appends are refused until then, so that the store stays unused while it is being replaced.
    pub retired_until_ms: u64,
}

/// What the background steps have to do.
#[derive(Default)]
pub(crate) struct Maintenance {
    pub flush_requested: bool,
    /// How many have been finished since the start.
    pub flushes: u64,
    /// What writers have logged since the last of them, while the log was past their limit.
    pub late_bytes: u64,
    pub last_flush_ms: u64,
    pub flush_error: Option<StorageError>,
    /// Bytes evicted, deleted or rewritten since the last flush, which only a flush can free.
    pub freed_bytes: u64,
    pub rewrite_wanted: bool,
    pub erase_requested: bool,
}

impl State {
    pub fn check_writable(&self) -> Result<(), StorageError> {
        self.check_open().and_then(|()| self.check_free(0))
    }

    pub fn check_open(&self) -> Result<(), StorageError> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None if self.closed => Err(StorageError::Closed),
            None => Ok(()),
        }
    }

    /// The topic as readers know it. One whose creation is not synced is hidden, because its
    /// `recreated` gap holds a seq that its predecessor could issue after a crash.
    pub fn visible(&self, name: &str) -> Option<&Topic> {
        self.catalog.named(name).filter(|topic| topic.created_at <= self.log.synced)
    }

    /// Logs `ops` as one frame and applies them. Returns the frame's end.
    pub fn log_and_apply(&mut self, ops: &[Op<'_>], urgency: Urgency) -> Position {
        let end = self.log.push(ops, urgency);
        ops.iter().for_each(|op| self.apply_unlogged(op));
        end
    }

    /// Applies an op without logging it, as an `ephemeral` append needs.
    pub fn apply_unlogged(&mut self, op: &Op<'_>) {
        let applied =
            self.catalog.apply(op, LoggedAt { end: self.log.end, synced: self.log.synced });
        assert_eq!(applied, Ok(()), "an op made from the state applies to it");
    }

    /// Makes sure that the topic's reservation reaches well past `seq`.
    pub fn reserve_ahead(&mut self, id: TopicId, seq: Seq, now_ms: u64) {
        let renewal = |topic: &mut Topic| match topic.is_events() {
            true => (topic.marks.head, topic.reservation.lasting_renewal(seq)),
            false => (topic.marks.head, topic.reservation.renewal(seq, now_ms)),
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

    /// Shows readers the seqs just issued from `first_seq` on, or else returns the position that
    /// they wait for: no seq leaves the process until a synced record or reservation covers it.
    pub fn publish_when_safe(
        &mut self,
        id: TopicId,
        first_seq: Seq,
        totals: Totals,
    ) -> Option<Position> {
        let (end, synced) = (self.log.end, self.log.synced);
        let visible_at = self.catalog.update(id, |topic| {
            let covered_at = match topic.config.durability {
                Durability::Fsync => Some(end),
                _ => topic.reservation.wait_for(topic.marks.head, synced),
            };
            let visible_at = covered_at.max(topic.pending_until());
            match visible_at {
                Some(position) => topic.add_pending(Pending { position, first_seq, totals }),
                None => topic.waiters.wake(),
            }
            visible_at
        })?;
        match visible_at {
            Some(position) => {
                let at = self.awaiting.partition_point(|(earlier, _)| *earlier <= position);
                self.awaiting.insert(at, (position, id));
            }
            None => self.catalog.routers.mark_dirty(id),
        }
        visible_at
    }

    /// Shows readers what a sync has made safe.
    pub fn publish(&mut self, synced: Position, took: Duration) {
        self.log.synced = synced;
        (self.syncs, self.sync_time) = (self.syncs + 1, self.sync_time + took);
        while let Some((_, topic)) = self.awaiting.pop_front_if(|(at, _)| *at <= synced) {
            self.catalog.update(topic, |topic| topic.publish(synced));
            self.catalog.routers.mark_dirty(topic);
        }
    }
}
