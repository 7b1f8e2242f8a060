//! Finding the queue or the group that a request means, and the ops that change its jobs.

use topics_protocol::{Durability, QueueState, Seq, TopicConfig};

use super::error::{GroupError, QueueError};
use super::leases::Job;
use super::queue::Queue;
use crate::core::{State, Store, Ticket};
use crate::format::{GroupChange, Op, SeqSet, TopicId, Totals};
use crate::log::Urgency;
use crate::topic::Topic;

/// Whose jobs are meant: a queue's, or those of one group on a log.
#[derive(Clone, Copy, Debug)]
pub struct Pool<'a> {
    pub topic: &'a str,
    pub group: Option<&'a str>,
}

impl<'a> From<&'a str> for Pool<'a> {
    fn from(topic: &'a str) -> Self {
        Pool { topic, group: None }
    }
}

impl<'a> Pool<'a> {
    pub(crate) fn missing(self) -> QueueError {
        self.group
            .map_or(QueueError::TopicNotFound, |name| GroupError::NotFound(name.into()).into())
    }

    pub(crate) fn lease_op(self, topic: &Topic, jobs: Vec<(Seq, Job)>) -> Op<'a> {
        Op::Lease {
            topic: topic.id,
            head: topic.marks.head,
            group: self.group,
            jobs: jobs.into_iter().map(|(seq, job)| (seq, job.into())).collect(),
            told_through: None,
        }
    }

    /// A queue's finished jobs go. A group's stay, for the other groups.
    pub(crate) fn finish_op(
        self,
        topic: &Topic,
        seqs: SeqSet,
        size: Totals,
        dead_letters: u64,
    ) -> Op<'a> {
        let head = topic.marks.head;
        match self.group {
            Some(group) => Op::Group {
                topic: topic.id,
                head,
                group,
                change: GroupChange::Finish { seqs, dead_letters },
            },
            None => Op::Finish {
                topic: topic.id,
                head,
                seqs,
                left: topic.live_without(size),
                dead_letters,
            },
        }
    }
}

impl State {
    pub(crate) fn pool(&self, pool: Pool<'_>) -> Result<(&Topic, &Queue), QueueError> {
        let topic = self.visible(pool.topic).ok_or(QueueError::TopicNotFound)?;
        match pool.group {
            Some(_) => _ = self.log_for_groups(pool.topic)?,
            None if !topic.is_queue() => return Err(QueueError::NotAQueue),
            None => {}
        }
        Ok((topic, topic.jobs(pool.group).ok_or_else(|| pool.missing())?))
    }

    /// Changes the jobs as they stand now, with the leases that have run out lapsed.
    pub(crate) fn with_pool<T>(
        &mut self,
        (id, pool): (TopicId, Pool<'_>),
        now_ms: u64,
        change: impl FnOnce(&Topic, &mut Queue) -> T,
    ) -> Result<T, QueueError> {
        let changed = self.catalog.update(id, |topic| {
            let backoff = topic.backoff(pool.group);
            topic.with_jobs(pool.group, |topic, queue| {
                queue.leases.lapse(now_ms, backoff);
                change(topic, queue)
            })
        });
        changed.ok_or(QueueError::TopicNotFound)?.ok_or_else(|| pool.missing())
    }
}

impl Store {
    pub fn queue_state<'a>(&self, pool: impl Into<Pool<'a>>) -> Result<QueueState, QueueError> {
        let pool = pool.into();
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(pool.topic, now_ms);
        let id = state.pool(pool)?.0.id;
        state.with_pool((id, pool), now_ms, |topic, queue| queue.state(topic))
    }

    /// Logs and applies `ops`, with a ticket if their urgency is one that a reply waits for.
    pub(crate) fn log_with_ticket(
        &self,
        state: &mut State,
        ops: &[Op<'_>],
        urgency: Urgency,
    ) -> Ticket {
        state.log_and_apply(ops, urgency);
        if urgency == Urgency::Now { self.sync_ticket(state) } else { Ticket::DUE }
    }
}

/// Leases are always logged, so that delivery counts survive a restart. They ask for a sync only if
/// the topic sets `leases_durable`.
pub(crate) fn lease_urgency(config: &TopicConfig) -> Urgency {
    Urgency::of(if config.leases_durable { config.durability } else { Durability::Memory })
}
