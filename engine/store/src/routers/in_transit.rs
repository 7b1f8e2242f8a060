//! Waiting for routers. They are off the write's path, so a request that must see what an earlier
//! write caused waits for them instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use topics_protocol::Seq;

use super::graph::Router;
use crate::core::{Change, State, Store};
use crate::format::TopicId;
use crate::topic::{Read, Topic};

const MAX_PASSES: usize = 8;

/// Forwarding that a request should let finish first. Pass it to [`Store::still_in_transit`].
#[derive(Debug, Default)]
pub struct InTransit {
    /// The last is waited for first.
    stages: Vec<Stage>,
    /// Fixed when a stage's turn comes, so that it covers what the stages before it brought.
    target: Option<Seq>,
}

#[derive(Debug)]
enum Stage {
    Forwarded(Arc<str>),
    Visible(TopicId),
}

fn stages(routers: Vec<&Router>) -> impl Iterator<Item = Stage> {
    routers.into_iter().rev().map(|router| Stage::Forwarded(router.name.clone()))
}

impl Store {
    /// What routers have yet to bring into a topic, from any distance. Nothing, if `read` would
    /// fill its page without that.
    pub fn arrivals(&self, name: &str, read: Option<Read<'_>>) -> InTransit {
        if self.lock().catalog.routers.count() == 0 {
            return InTransit::default();
        }
        // Expiry may make room, and so end a pause.
        let state = self.lock_after_eviction(name, self.clock.now_ms());
        let Some(topic) = state.catalog.named(name) else { return InTransit::default() };
        let fills = |read: Read<'_>| {
            read.skip_nodes.is_empty()
                && read.tag.is_none()
                && topic.live_between(read.cursor, topic.visible_head()) > read.limit
        };
        let routers = state.catalog.routers.upstream([topic.id]);
        if routers.is_empty() || read.is_some_and(fills) {
            return InTransit::default();
        }
        // In a cycle some router is waited for before the one that feeds it, so it needs another pass.
        let mut fed_later = BTreeSet::new();
        let out_of_order = routers.iter().rev().filter(|it| {
            fed_later.insert(it.dest);
            fed_later.contains(&it.source)
        });
        let passes = (1 + out_of_order.count()).min(MAX_PASSES);
        let forwarded = (0..passes).flat_map(|_| stages(routers.clone()));
        let stages = [Stage::Visible(topic.id)].into_iter().chain(forwarded).collect();
        InTransit { stages, target: None }
    }

    /// What routers have yet to copy out of a topic. A removal that went first would hide it.
    pub fn departures(&self, name: &str) -> InTransit {
        let state = self.lock();
        let topic = state.catalog.named(name).into_iter();
        let routers = topic.flat_map(|topic| state.catalog.routers.leaving(topic.id)).collect();
        InTransit { stages: stages(routers).collect(), target: None }
    }

    /// What one router has yet to look at.
    pub fn backlog_of(&self, router: &str) -> InTransit {
        InTransit { stages: vec![Stage::Forwarded(router.into())], target: None }
    }

    /// `None` once each router has come far enough, paused or gone. Otherwise, when to ask again.
    pub fn still_in_transit(&self, transit: &mut InTransit) -> Option<Change> {
        while let Some(stage) = transit.stages.last() {
            if let Some(change) = self.lock().waits_for(stage, &mut transit.target) {
                return Some(change);
            }
            _ = transit.stages.pop();
            transit.target = None;
        }
        None
    }
}

impl State {
    fn waits_for(&mut self, stage: &Stage, target: &mut Option<Seq>) -> Option<Change> {
        let is_stuck = self.is_archive_stuck();
        let head_of = |topic: &Topic| {
            if is_stuck && topic.config.await_archive {
                topic.visible_head()
            } else {
                topic.marks.head
            }
        };
        let catalog = &mut self.catalog;
        match stage {
            Stage::Forwarded(name) => {
                let router =
                    catalog.routers.get(name).filter(|it| !catalog.routers.is_waiting(it))?;
                // Records that wait for a sync count, since they may be an earlier stage's copies.
                let head = head_of(catalog.get(router.source)?);
                let behind = router.cursor < head.min(*target.get_or_insert(head));
                behind.then(|| catalog.routers.progress.join())
            }
            Stage::Visible(id) => catalog.update(*id, |topic| {
                let behind = topic.visible_head() < *target.get_or_insert(head_of(topic));
                behind.then(|| topic.waiters.join())
            })?,
        }
    }
}
