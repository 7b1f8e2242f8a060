//! The routers, as a graph over topics, and which of them have work to do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use topics_protocol::{RouterConfig, Seq};

use super::cycles::CycleGuard;
use crate::core::{Catalog, Waiters};
use crate::format::{Origins, OwnedItem, TopicId};

#[derive(Clone, Debug)]
pub(crate) struct Router {
    pub name: Arc<str>,
    pub config: Arc<RouterConfig>,
    pub source: TopicId,
    pub dest: TopicId,
    /// The source's seqs up to here are dealt with.
    pub cursor: Seq,
    pub forwarded: u64,
    /// Why the last attempt got no further.
    pub paused: Option<Arc<str>>,
}

type Edges = BTreeMap<TopicId, BTreeSet<Arc<str>>>;

#[derive(Default)]
pub(crate) struct Routers {
    by_name: BTreeMap<Arc<str>, Router>,
    outgoing: Edges,
    incoming: Edges,
    /// Sources that may hold something new.
    dirty: BTreeSet<TopicId>,
    /// The paused routers that nothing has given cause to try again, by destination.
    waiting: Edges,
    pub(crate) cycle_guard: CycleGuard,
    /// Woken when any router moves, pauses or goes.
    pub progress: Waiters,
}

fn unlink(edges: &mut Edges, topic: TopicId, name: &str) {
    if edges.get_mut(&topic).is_some_and(|names| names.remove(name) && names.is_empty()) {
        edges.remove(&topic);
    }
}

impl Routers {
    pub fn count(&self) -> u64 {
        self.by_name.len() as u64
    }

    pub fn get(&self, name: &str) -> Option<&Router> {
        self.by_name.get(name)
    }

    pub fn named_from(&self, start: Bound<&str>) -> impl Iterator<Item = &Router> {
        self.by_name.range::<str, _>((start, Bound::Unbounded)).map(|(_, router)| router)
    }

    pub fn all(&self) -> impl Iterator<Item = &Router> {
        self.by_name.values()
    }

    fn along<'a>(&'a self, edges: &'a Edges, topic: TopicId) -> impl Iterator<Item = &'a Router> {
        edges.get(&topic).into_iter().flatten().filter_map(|name| self.get(name))
    }

    pub fn leaving(&self, topic: TopicId) -> impl Iterator<Item = &Router> {
        self.along(&self.outgoing, topic)
    }

    pub fn entering(&self, topic: TopicId) -> impl Iterator<Item = &Router> {
        self.along(&self.incoming, topic)
    }

    /// Adds a router, or replaces the one of its name.
    pub fn put(&mut self, router: Router) {
        self.remove(&router.name);
        self.outgoing.entry(router.source).or_default().insert(router.name.clone());
        self.incoming.entry(router.dest).or_default().insert(router.name.clone());
        self.dirty.insert(router.source);
        self.cycle_guard.graph_changed();
        self.by_name.insert(router.name.clone(), router);
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<()> {
        let router = self.by_name.remove(name)?;
        unlink(&mut self.outgoing, router.source, name);
        unlink(&mut self.incoming, router.dest, name);
        unlink(&mut self.waiting, router.dest, name);
        self.cycle_guard.graph_changed();
        self.progress.wake();
        Some(())
    }

    /// The routers with an end at `topic`, by name.
    pub fn touching(&self, topic: TopicId) -> Vec<Router> {
        let mut routers = Vec::from_iter(self.leaving(topic).chain(self.entering(topic)).cloned());
        routers.sort_by(|a, b| a.name.cmp(&b.name));
        routers
    }

    pub(crate) fn advance(
        &mut self,
        name: &str,
        cursor: Seq,
        records: u64,
        origins: &Origins,
    ) -> Option<()> {
        let router = self.by_name.get_mut(name)?;
        router.cursor = cursor;
        router.forwarded += records;
        let dest = router.dest;
        self.note_records(dest, origins);
        self.progress.wake();
        Some(())
    }

    pub fn mark_dirty(&mut self, source: TopicId) {
        if self.outgoing.contains_key(&source) {
            self.dirty.insert(source);
        }
    }

    pub fn are_due(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn take_due(&mut self) -> Vec<Arc<str>> {
        let dirty = std::mem::take(&mut self.dirty);
        let routers = dirty.into_iter().flat_map(|source| self.leaving(source));
        routers.filter(|router| !self.is_waiting(router)).map(|it| it.name.clone()).collect()
    }

    pub fn is_waiting(&self, router: &Router) -> bool {
        self.waiting.get(&router.dest).is_some_and(|names| names.contains(&router.name))
    }

    /// With a reason, the router rests until [`Self::resume_into`] or [`Self::resume_all`].
    pub fn set_paused(&mut self, name: &str, reason: Option<String>) {
        let Some(router) = self.by_name.get_mut(name) else { return };
        router.paused = reason.map(Arc::from);
        if router.paused.is_some() {
            self.waiting.entry(router.dest).or_default().insert(router.name.clone());
            self.progress.wake();
        }
    }

    pub fn resume_into(&mut self, dest: TopicId) {
        let names = self.waiting.remove(&dest).into_iter().flatten();
        self.dirty.extend(names.filter_map(|name| Some(self.by_name.get(&name)?.source)));
    }

    pub fn resume_all(&mut self) {
        while let Some((&dest, _)) = self.waiting.first_key_value() {
            self.resume_into(dest);
        }
    }

    /// The routers that lead to any of `topics`, each after those that feed it, cycles aside.
    pub fn upstream(&self, topics: impl IntoIterator<Item = TopicId>) -> Vec<&Router> {
        let mut visited = BTreeSet::from_iter(topics);
        let unopened = |topic| self.entering(topic).map(|router| (router, false));
        let mut stack = Vec::from_iter(visited.iter().copied().flat_map(unopened));
        let mut ordered = Vec::new();
        while let Some((router, opened)) = stack.pop() {
            if !opened && visited.insert(router.source) {
                stack.push((router, true));
                stack.extend(unopened(router.source));
            } else {
                ordered.push(router);
            }
        }
        ordered
    }

    /// Each topic that records can reach from `starts`, with the router of its shortest way.
    pub fn downstream(
        &self,
        starts: impl IntoIterator<Item = TopicId>,
        without: &str,
    ) -> BTreeMap<TopicId, Option<&Router>> {
        let mut reached = BTreeMap::from_iter(starts.into_iter().map(|topic| (topic, None)));
        let mut frontier = VecDeque::from_iter(reached.keys().copied());
        while let Some(topic) = frontier.pop_front() {
            for router in self.leaving(topic).filter(|router| *router.name != *without) {
                reached.entry(router.dest).or_insert_with(|| {
                    frontier.push_back(router.dest);
                    Some(router)
                });
            }
        }
        reached
    }
}

impl Catalog {
    /// `None` if one of its ends does not exist.
    pub fn put_router(&mut self, router: Router) -> Option<()> {
        self.get(router.source).and(self.get(router.dest))?;
        self.routers.put(router);
        Some(())
    }

    pub(crate) fn remove_router(&mut self, name: &str) -> Option<()> {
        self.owners.forget(&OwnedItem::Router(name.into()));
        self.routers.remove(name)
    }
}
