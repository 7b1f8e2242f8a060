//! Queues and groups as the manifest holds them, field by position.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::{GroupConfig, Seq};

use super::groups::group::Group;
use super::leases::Job;
use super::queue::{Lost, Queue};
use crate::format::StoredConfig;
use crate::topic::Gap;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct QueueEntry {
    dead_lettered: u64,
    untold: Vec<Gap>,
    jobs: Vec<(Seq, Job)>,
    fresh_above: Seq,
}

impl QueueEntry {
    pub fn of(queue: &Queue) -> Self {
        let Queue { leases, dead_lettered, untold, .. } = queue;
        QueueEntry {
            dead_lettered: *dead_lettered,
            untold: untold.clone(),
            jobs: leases.all(),
            fresh_above: leases.fresh_above,
        }
    }

    pub fn restore(&self) -> Queue {
        let mut queue = Queue::default();
        (queue.dead_lettered, queue.untold) = (self.dead_lettered, self.untold.clone());
        self.jobs.iter().for_each(|(seq, job)| queue.leases.set(*seq, job.clone()));
        queue.leases.fresh_above = self.fresh_above;
        queue
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupEntry {
    pub name: Arc<str>,
    config: StoredConfig<GroupConfig>,
    queue: QueueEntry,
    lost: Lost,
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
