//! All of one topic's groups, and how their losses are counted.
//!
//! An append touches no group. When records are evicted, the store adds them to the loss count of
//! each group that had not read them. Groups that were already behind the oldest record all lose
//! the same records, so one shared count serves them until one of them is looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use topics_protocol::Seq;

use super::group::Group;
use crate::core::Catalog;
use crate::format::{GroupChange, OwnedItem, SeqSet, TopicId};
use crate::jobs::queue::Held;
use crate::topic::{Gap, Topic};

#[derive(Debug, Default)]
pub(crate) struct Groups {
    by_name: BTreeMap<Arc<str>, Box<Group>>,
    /// Eviction up to here takes nothing from any group that is not behind the floor.
    safe_through: Seq,
    /// Evictions that each group behind the floor has yet to have counted.
    shared_loss: Option<Gap>,
    any_behind_floor: bool,
    /// The sum over all groups.
    held: Held,
    declared: BTreeSet<Arc<str>>,
}

impl Groups {
    pub fn count(&self) -> u64 {
        self.by_name.len() as u64
    }

    pub fn held(&self) -> Held {
        self.held
    }

    pub fn declared(&self) -> impl Iterator<Item = (&Arc<str>, &Group)> {
        self.declared.iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    fn note_whether_declared(&mut self, name: &str) {
        if self.get(name).is_some_and(|group| group.config.declared) {
            self.declared.insert(name.into());
        } else {
            self.declared.remove(name);
        }
    }

    /// Its losses are up to date only after [`Self::apply_shared_loss`].
    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn named_from(&self, start: Bound<&str>) -> impl Iterator<Item = (&Arc<str>, &Group)> {
        self.by_name.range::<str, _>((start, Bound::Unbounded)).map(|(name, it)| (name, &**it))
    }

    pub fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Group)> {
        self.named_from(Bound::Unbounded)
    }

    pub fn insert(&mut self, name: &str, group: Group) {
        self.held = self.held + group.queue.held();
        self.safe_through = Seq::ZERO;
        self.by_name.insert(name.into(), group.into());
        self.note_whether_declared(name);
    }

    pub fn apply_shared_loss(&mut self) {
        if let Some(shared_loss) = self.shared_loss.take() {
            for group in self.by_name.values_mut().filter(|group| group.is_behind_floor) {
                // It holds no lease, but a claim under way may have set some of those jobs aside.
                self.held = self.held - group.queue.held();
                group.queue.count_eviction(shared_loss);
                self.held = self.held + group.queue.held();
            }
        }
    }

    pub(crate) fn change_all(&mut self, mut change: impl FnMut(&mut Group)) {
        self.apply_shared_loss();
        self.held = Held::default();
        self.safe_through = Seq(u64::MAX);
        self.any_behind_floor = false;
        for group in self.by_name.values_mut() {
            change(group);
            self.held = self.held + group.queue.held();
            if group.is_behind_floor {
                self.any_behind_floor = true
            } else {
                self.safe_through = self.safe_through.min(group.open_above())
            }
        }
    }

    pub(crate) fn count_loss(&mut self, gap: Gap) {
        self.change_all(|group| group.queue.count_loss(gap));
    }

    pub(crate) fn forget_jobs(&mut self, seqs: &SeqSet) {
        self.change_all(|group| {
            group.queue.leases.forget_all(seqs);
            group.queue.waiters.wake();
        });
    }
}

impl Topic {
    /// Call it while the records of `evicted` are still live.
    pub(crate) fn count_eviction_in_groups(&mut self, evicted: Gap) {
        let mut groups = std::mem::take(&mut self.groups);
        if evicted.gap_to > groups.safe_through {
            groups.change_all(|group| {
                if let Some(gap) = group.loss_in(self, evicted) {
                    group.queue.count_eviction(gap);
                    group.is_behind_floor = group.queue.leases.unclaimed_above < gap.gap_to;
                }
            });
        } else if groups.any_behind_floor {
            groups.shared_loss =
                Some(groups.shared_loss.map_or(evicted, |shared_loss| shared_loss.then(evicted)));
        }
        self.groups = groups;
    }

    /// Changes a group, if it exists. The topic that `change` sees has no groups.
    pub fn with_group<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&Topic, &mut Group) -> T,
    ) -> Option<T> {
        let mut groups = std::mem::take(&mut self.groups);
        groups.apply_shared_loss();
        let outcome = groups.by_name.get_mut(name).map(|group| {
            groups.held = groups.held - group.queue.held();
            let outcome = change(self, group);
            groups.held = groups.held + group.queue.held();
            group.is_behind_floor = false;
            groups.safe_through = groups.safe_through.min(group.open_above());
            outcome
        });
        self.groups = groups;
        outcome
    }

    pub(crate) fn change_group(&mut self, name: &str, change: &GroupChange) -> Option<()> {
        match change {
            GroupChange::Configure(_) if self.groups.get(name).is_none() => {
                self.groups.insert(name, Group::default());
            }
            GroupChange::Delete => {
                self.groups.held =
                    self.groups.held - self.groups.by_name.remove(name)?.queue.held();
                self.groups.note_whether_declared(name);
                return Some(());
            }
            _ => {}
        }
        self.with_group(name, |topic, group| group.apply(topic, change))?;
        if let GroupChange::Configure(_) = change {
            self.groups.note_whether_declared(name);
        }
        Some(())
    }
}

impl Catalog {
    pub fn change_group(&mut self, id: TopicId, name: &str, change: &GroupChange) -> Option<()> {
        if let GroupChange::Delete = change {
            self.owners.forget(&OwnedItem::Group(id, name.into()));
        }
        if self.get(id)?.config.protect_unread {
            self.routers.resume_into(id);
        }
        self.update(id, |topic| topic.change_group(name, change))?
    }
}
