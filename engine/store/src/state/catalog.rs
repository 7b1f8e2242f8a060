use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::graves::Graves;
use super::{Producers, Routers, Sessions, Topic, TopicId};
use crate::log::Position;

/// The deletes whose bytes may still be in some file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unerased {
    /// None of them is older.
    pub since_ms: u64,
    pub last_at: Position,
}

/// All topics, living and deleted, and what refers to them. Ordered maps keep a seeded run repeatable.
#[derive(Default)]
pub(crate) struct Catalog {
    topics: BTreeMap<TopicId, Box<Topic>>,
    names: BTreeMap<Arc<str>, TopicId>,
    pub graves: Graves,
    pub routers: Routers,
    pub sessions: Sessions,
    pub producers: Producers,
    pub next_id: TopicId,
    pub unerased: Option<Unerased>,
    pub(super) block_bytes: usize,
    /// The sum over all topics, kept by [`Self::update`].
    footprint: Footprint,
}

/// What topics hold that the engine has a limit on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub live_bytes: u64,
    pub ephemeral_bytes: u64,
    pub event_bytes: u64,
    pub unflushed_bytes: u64,
    pub groups: u64,
    pub keys: u64,
    pub leases: u64,
}

impl Footprint {
    fn of(topic: &Topic) -> Self {
        let (is_events, memory_bytes) = (topic.is_events(), topic.history.memory_bytes());
        Footprint {
            live_bytes: if is_events { 0 } else { topic.marks.live.bytes },
            ephemeral_bytes: if topic.is_ephemeral() && !is_events { memory_bytes } else { 0 },
            event_bytes: if is_events { memory_bytes } else { 0 },
            unflushed_bytes: if topic.is_ephemeral() { 0 } else { memory_bytes },
            groups: topic.groups.count(),
            keys: topic.keys.count(),
            leases: topic.queue.leases.count() + topic.groups.leases(),
        }
    }

    fn exchange(&mut self, old: Footprint, new: Footprint) {
        self.live_bytes = self.live_bytes - old.live_bytes + new.live_bytes;
        self.ephemeral_bytes = self.ephemeral_bytes - old.ephemeral_bytes + new.ephemeral_bytes;
        self.event_bytes = self.event_bytes - old.event_bytes + new.event_bytes;
        self.unflushed_bytes = self.unflushed_bytes - old.unflushed_bytes + new.unflushed_bytes;
        self.groups = self.groups - old.groups + new.groups;
        self.keys = self.keys - old.keys + new.keys;
        self.leases = self.leases - old.leases + new.leases;
    }
}

impl Catalog {
    pub fn new(block_bytes: usize, max_graves: usize) -> Self {
        Catalog { block_bytes, graves: Graves::new(max_graves), ..Catalog::default() }
    }

    pub fn count(&self) -> u64 {
        self.topics.len() as u64
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    pub fn get(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Box::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&Topic> {
        self.get(*self.names.get(name)?)
    }

    pub fn ids_from(&self, first: TopicId) -> impl Iterator<Item = TopicId> {
        self.topics.range(first..).map(|(id, _)| *id)
    }

    pub fn ids(&self) -> Vec<TopicId> {
        self.ids_from(TopicId::default()).collect()
    }

    pub fn names_from(&self, start: Bound<&str>) -> impl Iterator<Item = &Arc<str>> {
        self.names.range::<str, _>((start, Bound::Unbounded)).map(|(name, _)| name)
    }

    /// Changes a topic, if it still exists.
    pub fn update<T>(&mut self, id: TopicId, change: impl FnOnce(&mut Topic) -> T) -> Option<T> {
        let topic = self.topics.get_mut(&id)?;
        let before = Footprint::of(topic);
        let outcome = change(topic);
        self.footprint.exchange(before, Footprint::of(topic));
        Some(outcome)
    }

    pub fn insert(&mut self, topic: Topic) -> Result<(), String> {
        if self.topics.contains_key(&topic.id) || self.names.contains_key(&topic.name) {
            return Err(format!("topic {:?} exists twice", topic.name));
        }
        self.next_id = self.next_id.max(topic.id.next());
        self.footprint.exchange(Footprint::default(), Footprint::of(&topic));
        self.names.insert(topic.name.clone(), topic.id);
        self.topics.insert(topic.id, Box::new(topic));
        Ok(())
    }

    pub(super) fn remove(&mut self, id: TopicId) -> Option<Arc<str>> {
        let topic = self.topics.remove(&id)?;
        self.routers.touching(id).iter().for_each(|router| _ = self.routers.remove(&router.name));
        self.names.remove(&topic.name);
        self.footprint.exchange(Footprint::of(&topic), Footprint::default());
        Some(topic.name)
    }
}
