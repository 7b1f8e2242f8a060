//! Which caller made each topic, group, router and watch session, so that the limits on them can be shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::sharing::Holdings;

use crate::topic::TopicId;

// The log and the manifest hold these by position: add new variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum OwnedItem {
    Topic(TopicId),
    Group(TopicId, Arc<str>),
    Router(Arc<str>),
    /// With the memory that it takes.
    Session(u128, u64),
}

#[derive(Clone, Copy)]
pub(crate) enum ItemKind {
    Topics,
    Groups,
    Routers,
    Sessions,
    SessionBytes,
}

impl OwnedItem {
    fn weights(&self) -> impl Iterator<Item = (ItemKind, u64)> + use<> {
        let (kind, bytes) = match *self {
            OwnedItem::Topic(_) => (ItemKind::Topics, 0),
            OwnedItem::Group(..) => (ItemKind::Groups, 0),
            OwnedItem::Router(_) => (ItemKind::Routers, 0),
            OwnedItem::Session(_, bytes) => (ItemKind::Sessions, bytes),
        };
        [(kind, 1), (ItemKind::SessionBytes, bytes)].into_iter()
    }
}

/// What a caller with no name made, or an engine of format 1, is not in here.
#[derive(Default)]
pub(crate) struct Owners {
    by_item: BTreeMap<OwnedItem, Arc<str>>,
    holdings: [Holdings<Arc<str>>; ItemKind::SessionBytes as usize + 1],
}

impl Owners {
    pub fn all(&self) -> impl Iterator<Item = (&OwnedItem, &Arc<str>)> {
        self.by_item.iter()
    }

    pub fn of(&self, item: &OwnedItem) -> Option<&Arc<str>> {
        self.by_item.get(item)
    }

    pub fn holdings(&self, kind: ItemKind) -> &Holdings<Arc<str>> {
        &self.holdings[kind as usize]
    }

    pub fn insert(&mut self, item: OwnedItem, owner: Arc<str>) {
        self.forget(&item);
        item.weights()
            .for_each(|(kind, weight)| self.holdings[kind as usize].exchange(&owner, 0, weight));
        self.by_item.insert(item, owner);
    }

    pub fn forget(&mut self, item: &OwnedItem) {
        if let Some(owner) = self.by_item.remove(item) {
            item.weights().for_each(|(kind, weight)| {
                self.holdings[kind as usize].exchange(&owner, weight, 0)
            });
        }
    }
}
