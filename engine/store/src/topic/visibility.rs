//! When readers may see what has been appended.
//!
//! No seq leaves the process until a synced record or a synced reservation covers it. Otherwise a
//! crash could issue it again for another record. Until then, a batch is pending: it is in the topic,
//! above the head that readers see.

use topics_protocol::{Durability, Seq};

use super::state::Topic;
use crate::core::State;
use crate::format::{Position, TopicId, Totals};
use crate::log::LogQueue;

/// A batch that readers may not see until the log is synced to `position`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    pub position: Position,
    pub first_seq: Seq,
    pub totals: Totals,
}

impl State {
    /// The topic as readers know it. One whose creation is not synced is hidden, because its
    /// `recreated` gap holds a seq that its predecessor could issue after a crash.
    pub fn visible(&self, name: &str) -> Option<&Topic> {
        self.catalog.named(name).filter(|topic| topic.created_at <= self.log.synced)
    }

    /// Shows readers the seqs just issued from `first_seq` on, or else returns the position that they wait for.
    pub fn publish_when_safe(
        &mut self,
        id: TopicId,
        first_seq: Seq,
        totals: Totals,
    ) -> Option<Position> {
        let LogQueue { end, synced, .. } = self.log;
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
                let at = self.awaiting_sync.partition_point(|(earlier, _)| *earlier <= position);
                self.awaiting_sync.insert(at, (position, id));
            }
            None => {
                self.catalog.routers.mark_dirty(id);
                self.wake_routers();
            }
        }
        visible_at
    }

    /// Shows readers what a sync has made safe.
    pub fn publish(&mut self, synced: Position) {
        assert!((self.log.synced..=self.log.end).contains(&synced), "the log is synced in order");
        self.log.synced = synced;
        while let Some((_, topic)) = self.awaiting_sync.pop_front_if(|(at, _)| *at <= synced) {
            self.catalog.update(topic, |topic| topic.publish(synced));
            self.catalog.routers.mark_dirty(topic);
        }
        self.wake_routers();
    }
}

impl Topic {
    pub fn visible_head(&self) -> Seq {
        self.pending.front().map_or(self.marks.head, |pending| pending.first_seq.previous())
    }

    /// The floor can pass a gap that still waits for its sync. For readers it does not.
    pub fn visible_floor(&self) -> Seq {
        self.marks.floor.min(self.visible_head())
    }

    pub fn visible_totals(&self) -> Totals {
        self.live_without(self.pending_totals)
    }

    /// The position at which all of this topic's records will be visible, if they are not yet.
    pub fn pending_until(&self) -> Option<Position> {
        self.pending.back().map(|pending| pending.position)
    }

    fn add_pending(&mut self, pending: Pending) {
        self.pending_totals = self.pending_totals + pending.totals;
        self.pending.push_back(pending);
    }

    fn publish(&mut self, synced: Position) {
        while let Some(done) = self.pending.pop_front_if(|pending| pending.position <= synced) {
            self.pending_totals = self.pending_totals - done.totals;
            self.waiters.wake();
        }
    }
}
