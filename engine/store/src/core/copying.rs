//! Copying every topic as it was at one moment, without holding the lock for all of them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::store::Store;
use crate::format::TopicId;
use crate::topic::{Topic, TopicCheckpoint};

/// The catalog has one while a flush copies its topics.
pub(crate) struct Copying {
    /// The ids whose turn is still to come. Topics made since that moment lie above them.
    waiting: Range<TopicId>,
    /// Boxed, since the map moves its values about under the lock.
    copies: BTreeMap<TopicId, Box<TopicCheckpoint>>,
}

impl Copying {
    pub fn of_topics_below(next_id: TopicId) -> Self {
        Copying { waiting: TopicId::default()..next_id, copies: BTreeMap::new() }
    }

    /// The catalog calls it before it changes or removes a topic.
    pub fn before_change(&mut self, topic: &mut Topic) {
        if self.waiting.contains(&topic.id) {
            self.copies.entry(topic.id).or_insert_with(|| TopicCheckpoint::for_flush(topic).into());
        }
    }
}

impl Store {
    /// Gives each topic its turn, and returns the copies in the order of their ids.
    pub(crate) fn finish_copying(&self) -> Vec<TopicCheckpoint> {
        self.for_each_topic(|state, id| {
            // A change that changes nothing has it copied, unless it has been.
            state.catalog.update(id, |_| ());
            state.catalog.copying.iter_mut().for_each(|copying| copying.waiting.start = id.next());
        });
        let copying = self.lock().catalog.copying.take();
        copying
            .into_iter()
            .flat_map(|copying| copying.copies.into_values())
            .map(|copy| *copy)
            .collect()
    }
}
