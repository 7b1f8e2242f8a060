//! What the ops that create, configure and delete a topic do to the catalog.

use std::sync::Arc;

use topics_protocol::{Reason, Seq, TopicConfig};

use super::ceiling::time_of_ceiling;
use super::deleted::DeletedTopic;
use super::gaps::Gap;
use super::state::{Marks, Topic};
use crate::core::{Catalog, LoggedAt};
use crate::format::TopicId;
use crate::jobs::Queue;

impl Catalog {
    pub fn create_topic(&mut self, mut topic: Topic, at: LoggedAt, ts: u64) -> Result<(), String> {
        topic.created_at = at.end;
        topic.continue_after(self.deleted.take(&topic.name), ts);
        self.insert(topic)
    }

    pub fn configure_topic(
        &mut self,
        id: TopicId,
        config: &Arc<TopicConfig>,
        at: LoggedAt,
        ts: u64,
    ) -> Option<()> {
        if !config.await_archive {
            self.note_ended_await(id, at);
        }
        self.make_room_in(id, |topic| {
            // A longer window must not bring back keys that have already lapsed.
            topic.keys.expire(topic.config.idempotency_window_ms, ts);
            if topic.is_ephemeral() && topic.marks.live.records > 0 {
                topic.durable_at = at.end;
            }
            topic.config = config.clone();
        })
    }

    pub fn delete_topic(
        &mut self,
        id: TopicId,
        remains: DeletedTopic,
        at: LoggedAt,
        ts: u64,
    ) -> Option<()> {
        self.note_unerased(at.end, ts);
        self.note_ended_await(id, at);
        let name = self.remove(id)?;
        self.deleted.add(name, remains);
        Some(())
    }

    fn note_ended_await(&mut self, id: TopicId, at: LoggedAt) {
        if let Some(name) =
            self.get(id).filter(|topic| topic.config.await_archive).map(|topic| topic.name.clone())
        {
            self.ending_awaits.insert(name, at.end);
        }
    }
}

impl Topic {
    /// Continues above a predecessor, skipping a seq so that even a caught-up reader is told.
    pub(crate) fn continue_after(&mut self, (remains, reason): (DeletedTopic, Reason), ts: u64) {
        if reason != Reason::Recreated {
            // It may be a lost topic coming back, so the loss is its own, dated at the recovery.
            self.jump(remains.head.next(), reason, 0, time_of_ceiling(remains.head));
        } else if remains.head > Seq::ZERO {
            self.jump(remains.floor, reason, 0, ts);
            let from = remains.floor.next();
            let to = remains.head.next();
            self.gaps.insert(Gap::new(from, to, reason, remains.records, ts));
            // No job of this topic's was lost.
            self.queue = Queue::default();
            self.marks = Marks { origin: to, floor: to, head: to, ..Marks::default() };
        }
    }

    /// In a topic that format 1 made after a recovery, the seqs up to its origin were lost instead,
    /// which a reader from 0 is told of.
    pub fn follows_a_deleted_one(&self) -> bool {
        self.gaps
            .first_above(self.marks.origin.previous())
            .is_some_and(|gap| gap.reason == Reason::Recreated)
    }
}
