//! Which caller made each topic, group, router and watch session, so that the limits on them can be shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use topics_protocol::sharing::Holdings;

use crate::core::Catalog;
use crate::format::{Entry, OwnedItem};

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
    /// The manifest's entries. Neighbours with one owner share an entry.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (item, owner) in &self.by_item {
            match entries.last_mut() {
                Some(Entry::Owned { owner: last, items }) if last == owner => {
                    items.push(item.clone())
                }
                _ => entries.push(Entry::Owned { owner: owner.clone(), items: vec![item.clone()] }),
            }
        }
        entries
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

impl Catalog {
    /// `None` if the item does not exist, so that what callers hold never exceeds what there is.
    pub fn set_owner(&mut self, item: &OwnedItem, owner: &Arc<str>) -> Option<()> {
        let exists = match item {
            OwnedItem::Topic(id) => self.get(*id).is_some(),
            OwnedItem::Group(id, name) => self.get(*id)?.groups.get(name).is_some(),
            OwnedItem::Router(name) => self.routers.get(name).is_some(),
            OwnedItem::Session(id, _) => self.sessions.get(*id).is_some(),
        };
        exists.then(|| self.owners.insert(item.clone(), owner.clone()))
    }
}
