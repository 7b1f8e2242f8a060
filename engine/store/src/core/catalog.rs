//! The topics, by id and by name, with the routers, sessions and receipts that refer to them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use topics_protocol::Seq;

use super::copying::Copying;
use crate::format::{OwnedItem, Position, TopicId};
use crate::jobs::Held;
use crate::limits::{Footprint, Footprints, Owners, Resource};
use crate::retention::Unerased;
use crate::routers::Routers;
use crate::topic::{DeletedTopics, Receipts, Topic};
use crate::watches::Sessions;

/// Its maps are ordered ones, which keeps a seeded run repeatable.
#[derive(Default)]
pub(crate) struct Catalog {
    topics: BTreeMap<TopicId, Box<Topic>>,
    names: BTreeMap<Arc<str>, TopicId>,
    pub deleted: DeletedTopics,
    pub routers: Routers,
    pub sessions: Sessions,
    pub receipts: Receipts,
    pub owners: Owners,
    /// The names whose topic has stopped awaiting the archive or was deleted while it did, and where in the
    /// log. Each is forgotten once the archive has that.
    pub ending_awaits: BTreeMap<Arc<str>, Position>,
    pub next_id: TopicId,
    pub unerased: Option<Unerased>,
    pub(crate) block_bytes: usize,
    pub(super) copying: Option<Copying>,
    /// Kept by [`Self::update`].
    footprints: Footprints,
}

impl Catalog {
    pub fn new(block_bytes: usize, max_graves: usize) -> Self {
        Catalog { block_bytes, deleted: DeletedTopics::new(max_graves), ..Catalog::default() }
    }

    pub fn count(&self) -> u64 {
        self.topics.len() as u64
    }

    /// The sum over all topics.
    pub fn footprint(&self) -> &Footprint {
        &self.footprints.total
    }

    pub fn largest(&self, held: Resource) -> Option<(&Topic, u64)> {
        let (id, amount) = self.footprints.largest(held);
        Some((self.get(id).filter(|_| amount > 0)?, amount))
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

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(Box::as_ref)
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
        if let Some(copying) = &mut self.copying {
            copying.before_change(topic);
        }
        let outcome = change(topic);
        let after = Footprint::of(topic);
        self.footprints.exchange(id, &topic.footprint, &after);
        topic.footprint = after;
        Some(outcome)
    }

    /// Checks the sums that are kept up to date piece by piece. It looks at every topic and job.
    pub fn check_sums(&self) -> Result<(), String> {
        let mut footprints = Footprints::default();
        for topic in self.topics.values() {
            topic.check()?;
            footprints.exchange(topic.id, &Footprint::default(), &Footprint::of(topic));
            topic.all_jobs().try_for_each(|(_, queue)| queue.leases.check_indexes())?;
            topic.check_jobs()?;
            let held = topic
                .groups
                .all()
                .fold(Held::default(), |sum, (_, group)| sum + group.queue.held());
            if held != topic.groups.held() {
                return Err(format!("the groups of {:?} miscount their leases", topic.name));
            }
        }
        if footprints.total == self.footprints.total {
            Ok(())
        } else {
            Err("the topics' footprints do not add up to the total".to_owned())
        }
    }

    /// No limit counts a head, so this seldom needs the bookkeeping of [`Self::update`].
    pub fn raise_head(&mut self, id: TopicId, head: Seq) {
        if self.copying.is_some() {
            self.update(id, |_| ());
        }
        if let Some(topic) = self.topics.get_mut(&id) {
            topic.marks.head = topic.marks.head.max(head);
        }
    }

    pub fn insert(&mut self, mut topic: Topic) -> Result<(), String> {
        if self.topics.contains_key(&topic.id) || self.names.contains_key(&topic.name) {
            return Err(format!("topic {:?} exists twice", topic.name));
        }
        self.next_id = self.next_id.max(topic.id.next());
        topic.footprint = Footprint::of(&topic);
        self.footprints.exchange(topic.id, &Footprint::default(), &topic.footprint);
        self.names.insert(topic.name.clone(), topic.id);
        self.topics.insert(topic.id, Box::new(topic));
        Ok(())
    }

    pub(crate) fn remove(&mut self, id: TopicId) -> Option<Arc<str>> {
        // A flush may still have to copy it.
        self.update(id, |_| ())?;
        let topic = self.topics.remove(&id)?;
        self.routers.touching(id).iter().for_each(|router| _ = self.remove_router(&router.name));
        let groups = topic.groups.all().map(|(name, _)| OwnedItem::Group(id, name.clone()));
        groups.chain([OwnedItem::Topic(id)]).for_each(|item| self.owners.forget(&item));
        self.names.remove(&topic.name);
        self.footprints.exchange(id, &topic.footprint, &Footprint::default());
        Some(topic.name)
    }
}
