//! Looking at groups. None of this moves one, or marks it as seen.

use topics_protocol::GroupState;

use super::group::Group;
use crate::core::Store;
use crate::jobs::error::GroupError;
use crate::jobs::risk::{LossRisk, caps_used};
use crate::topic::{Topic, page_start};

impl Store {
    pub fn group(&self, name: &str, group: &str) -> Result<GroupState, GroupError> {
        let found = self.groups(name, group, None, 1)?.pop().filter(|it| it.group == group);
        found.ok_or_else(|| GroupError::NotFound(group.into()))
    }

    /// Up to `limit` groups, sorted, whose names start with `prefix` and follow `after`.
    pub fn groups(
        &self,
        name: &str,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<GroupState>, GroupError> {
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(name, now_ms);
        let id = state.log_for_groups(name)?.id;
        let found = state.catalog.update(id, |topic| {
            topic.groups.apply_shared_loss();
            let groups = topic.groups.named_from(page_start(prefix, after));
            let groups = groups.take_while(|(name, _)| name.starts_with(prefix)).take(limit);
            Vec::from_iter(groups.map(|(name, group)| {
                let oldest_above = (group.queue.unfinished(topic) > 0).then(|| group.open_above());
                (
                    describe(topic, name, group),
                    LossRisk::of(topic, oldest_above, is_protected(topic, group), now_ms),
                )
            }))
        });
        drop(state);
        let finish = |(mut state, risk): (GroupState, LossRisk)| {
            let loss_forecast = self.loss_forecast(name, risk, now_ms);
            state.seconds_to_loss = loss_forecast.seconds_to_loss;
            state.retention_used = loss_forecast.retention_used;
            state
        };
        Ok(found.into_iter().flatten().map(finish).collect())
    }
}

fn is_protected(topic: &Topic, group: &Group) -> bool {
    topic.config.protect_unread && group.config.declared
}

fn describe(topic: &Topic, name: &str, group: &Group) -> GroupState {
    let mut state = GroupState::default();
    state.topic = topic.name.to_string();
    state.group = name.to_owned();
    state.cursor = group.cursor();
    state.lag = group.queue.unfinished(topic);
    state.pending = group.queue.leases.count();
    state.dead_lettered = group.queue.dead_lettered;
    state.lost_records = group.queue.lost.records;
    state.gaps = group.queue.lost.gaps;
    state.last_loss_ts = Some(group.queue.lost.last_ts).filter(|ts| *ts > 0);
    state.last_seen_ts = group.last_seen_ts;
    state.cap_used =
        is_protected(topic, group).then(|| caps_used(topic, group.open_above())).flatten();
    state.config = (*group.config).clone();
    state
}
