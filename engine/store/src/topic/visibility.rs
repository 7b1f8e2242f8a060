//! When readers may see what has been appended.
//!
//! No seq leaves the process until a synced record or a synced reservation covers it. Otherwise a
//! crash could issue it again for another record. Until then, a batch is pending: it is in the topic,
//! above the head that readers see.

use topics_protocol::{Durability, Seq};

use super::state::Topic;
use crate::core::{Milestone, State};
use crate::format::{Position, TopicId, Totals};
use crate::log::LogQueue;

/// A batch that readers may not see until the log is synced to `position`, or is in the archive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    pub position: Position,
    pub awaits_archive: bool,
    pub first_seq: Seq,
    pub totals: Totals,
}

/// What a batch waits for at least. One that shares a frame with a stricter topic's change waits as that does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Safety {
    OfItsClass,
    Synced,
    Archived,
}

impl Pending {
    fn milestone(self) -> Milestone {
        if self.awaits_archive {
            Milestone::Archived(self.position)
        } else {
            Milestone::Synced(self.position)
        }
    }
}

impl State {
    /// The topic as readers know it. One whose creation is not synced is hidden, because its
    /// `recreated` gap holds a seq that its predecessor could issue after a crash.
    pub fn visible(&self, name: &str) -> Option<&Topic> {
        let is_in_archive = |topic: &Topic| {
            self.archive.as_ref().is_none_or(|archive| topic.created_at <= archive.archived)
        };
        // A successor that still had the awaited topic before it could issue that seq too.
        let is_safe = |topic: &&Topic| {
            topic.created_at <= self.log.synced
                && (is_in_archive(topic) || !self.catalog.ending_awaits.contains_key(name))
        };
        self.catalog.named(name).filter(is_safe)
    }

    /// Shows readers the seqs just issued from `first_seq` on, or else returns what they wait for.
    pub fn publish_when_safe(
        &mut self,
        id: TopicId,
        first_seq: Seq,
        totals: Totals,
        safety: Safety,
    ) -> Option<Milestone> {
        let LogQueue { end, synced, .. } = self.log;
        let awaits_archive = self.archive.is_some()
            && (safety == Safety::Archived || self.awaits_archive(&self.catalog.get(id)?.name))
            && self.request_archiving(end);
        let pending = self.catalog.update(id, |topic| {
            let covered_at = match topic.config.durability {
                _ if awaits_archive || safety != Safety::OfItsClass => Some(end),
                Durability::Fsync => Some(end),
                _ => topic.reservation.wait_for(topic.marks.head, synced),
            };
            // Batches become visible in order, so this one waits for whatever the last one does.
            let last = topic.pending.back();
            let awaits_archive = awaits_archive || last.is_some_and(|last| last.awaits_archive);
            let position = covered_at.max(last.map(|last| last.position));
            let pending =
                position.map(|position| Pending { position, awaits_archive, first_seq, totals });
            match pending {
                Some(pending) => topic.add_pending(pending),
                None => topic.waiters.wake(),
            }
            pending
        })?;
        let Some(Pending { position, awaits_archive, .. }) = pending else {
            self.catalog.routers.mark_dirty(id);
            self.wake_routers();
            return None;
        };
        if awaits_archive {
            self.request_archiving(position);
        }
        let awaiting = match &mut self.archive {
            Some(archive) if awaits_archive => &mut archive.awaiting,
            _ => &mut self.awaiting_sync,
        };
        awaiting
            .insert(awaiting.partition_point(|(earlier, _)| *earlier <= position), (position, id));
        pending.map(Pending::milestone)
    }

    /// Shows readers what a sync has made safe.
    pub fn publish(&mut self, synced: Position) {
        assert!((self.log.synced..=self.log.end).contains(&synced), "the log is synced in order");
        self.log.synced = synced;
        self.note_sync_for_archive();
        let archived =
            self.archive.as_ref().map_or(Position::default(), |archive| archive.archived);
        while let Some((_, topic)) = self.awaiting_sync.pop_front_if(|(at, _)| *at <= synced) {
            self.catalog.update(topic, |topic| topic.publish(synced, archived));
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

    /// When all of this topic's records will be visible, if they are not yet.
    pub fn pending_until(&self) -> Option<Milestone> {
        self.pending.back().copied().map(Pending::milestone)
    }

    fn add_pending(&mut self, pending: Pending) {
        self.pending_totals = self.pending_totals + pending.totals;
        self.pending.push_back(pending);
    }

    pub fn publish(&mut self, synced: Position, archived: Position) {
        let is_due = |pending: &mut Pending| {
            pending.position <= if pending.awaits_archive { archived } else { synced }
        };
        while let Some(done) = self.pending.pop_front_if(is_due) {
            self.pending_totals = self.pending_totals - done.totals;
            self.waiters.wake();
        }
    }
}
