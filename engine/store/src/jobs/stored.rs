//! Queues and groups as the manifest holds them, field by position.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::{GroupConfig, Seq};

use super::groups::group::Group;
use super::leases::Job;
use super::queue::{LossCount, Queue};
use crate::format::StoredConfig;
use crate::topic::Gap;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct QueueEntry {
    dead_lettered: u64,
    unreported: Vec<Gap>,
    jobs: Vec<(Seq, Job)>,
    unclaimed_above: Seq,
}

impl QueueEntry {
    pub fn of(queue: &Queue) -> Self {
        let Queue { leases, dead_lettered, unreported, .. } = queue;
        QueueEntry {
            dead_lettered: *dead_lettered,
            unreported: unreported.clone(),
            jobs: leases.all(),
            unclaimed_above: leases.unclaimed_above,
        }
    }

    pub fn restore(&self) -> Queue {
        let mut queue = Queue::default();
        (queue.dead_lettered, queue.unreported) = (self.dead_lettered, self.unreported.clone());
        self.jobs.iter().for_each(|(seq, job)| queue.leases.set(*seq, job.clone()));
        queue.leases.unclaimed_above = self.unclaimed_above;
        queue
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupEntry {
    pub name: Arc<str>,
    config: StoredConfig<GroupConfig>,
    queue: QueueEntry,
    lost: LossCount,
    last_seen_ts: Option<u64>,
}

impl GroupEntry {
    pub fn of((name, group): (&Arc<str>, &Group)) -> Self {
        let (config, queue) = (StoredConfig(group.config.clone()), QueueEntry::of(&group.queue));
        GroupEntry {
            name: name.clone(),
            config,
            queue,
            lost: group.queue.lost,
            last_seen_ts: group.last_seen_ts,
        }
    }

    pub fn restore(&self) -> Group {
        let mut group = Group::default();
        (group.config, group.queue) = (self.config.0.clone(), self.queue.restore());
        (group.queue.lost, group.last_seen_ts) = (self.lost, self.last_seen_ts);
        group
    }
}
