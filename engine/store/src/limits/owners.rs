//! Which caller made each topic, group, router and watch session, so that the limits on them can be shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::sharing::Holdings;

use crate::topic::TopicId;

// The log and the manifest hold these by position: add new variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Thing {
    Topic(TopicId),
    Group(TopicId, Arc<str>),
    Router(Arc<str>),
    /// With the memory that it takes.
    Session(u128, u64),
}

#[derive(Clone, Copy)]
pub(crate) enum Owned {
    Topics,
    Groups,
    Routers,
    Sessions,
    SessionBytes,
}

impl Thing {
    fn weights(&self) -> impl Iterator<Item = (Owned, u64)> + use<> {
        let (kind, bytes) = match *self {
            Thing::Topic(_) => (Owned::Topics, 0),
            Thing::Group(..) => (Owned::Groups, 0),
            Thing::Router(_) => (Owned::Routers, 0),
            Thing::Session(_, bytes) => (Owned::Sessions, bytes),
        };
        [(kind, 1), (Owned::SessionBytes, bytes)].into_iter()
    }
}

/// What a caller with no name made, or an engine of format 1, is not in here.
#[derive(Default)]
pub(crate) struct Owners {
    by_thing: BTreeMap<Thing, Arc<str>>,
    holdings: [Holdings<Arc<str>>; Owned::SessionBytes as usize + 1],
}

impl Owners {
    pub fn all(&self) -> impl Iterator<Item = (&Thing, &Arc<str>)> {
        self.by_thing.iter()
    }

    pub fn of(&self, thing: &Thing) -> Option<&Arc<str>> {
        self.by_thing.get(thing)
    }

    pub fn holdings(&self, kind: Owned) -> &Holdings<Arc<str>> {
        &self.holdings[kind as usize]
    }

    pub fn insert(&mut self, thing: Thing, owner: Arc<str>) {
        self.forget(&thing);
        thing
            .weights()
            .for_each(|(kind, weight)| self.holdings[kind as usize].exchange(&owner, 0, weight));
        self.by_thing.insert(thing, owner);
    }

    pub fn forget(&mut self, thing: &Thing) {
        if let Some(owner) = self.by_thing.remove(thing) {
            thing.weights().for_each(|(kind, weight)| {
                self.holdings[kind as usize].exchange(&owner, weight, 0)
            });
        }
    }
}
