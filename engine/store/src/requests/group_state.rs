//! Looking at groups. None of this moves one, or marks it as seen.

use topics_protocol::{Discard, GroupState, PendingJob, Seq};

use super::inspect::page_start;
use crate::state::{Group, Job, Topic};
use crate::{GroupError, Read, Store};

/// How near a group is to losing its oldest unsettled record.
#[derive(Default)]
struct Risk {
    by_cap_ms: Option<u64>,
    caps_used: Option<f64>,
    /// With a TTL: the cursor before that record, whose time is still to be read, and the TTL.
    by_ttl: Option<(Seq, u64)>,
}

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
        let mut state = self.lock_settled(name, now_ms);
        let id = state.log_for_groups(name)?.id;
        let found = state.catalog.update(id, |topic| {
            topic.groups.charge_debt();
            let groups = topic.groups.named_from(page_start(prefix, after));
            let groups = groups.take_while(|(name, _)| name.starts_with(prefix)).take(limit);
            Vec::from_iter(
                groups.map(|(name, it)| (describe(topic, name, it), risk(topic, it, now_ms))),
            )
        });
        drop(state);
        let finish = |(mut state, risk): (GroupState, Risk)| {
            let expires_ms = risk.by_ttl.and_then(|(cursor, ttl_ms)| {
                Some(self.time_after(name, cursor)?.saturating_add(ttl_ms).saturating_sub(now_ms))
            });
            let ttl_used = expires_ms
                .zip(risk.by_ttl)
                .map(|(left_ms, (_, ttl_ms))| 1.0 - left_ms as f64 / ttl_ms as f64);
            state.retention_used = ttl_used.into_iter().chain(risk.caps_used).reduce(f64::max);
            let soonest_ms = expires_ms.into_iter().chain(risk.by_cap_ms).min();
            state.seconds_to_loss = soonest_ms.map(|ms| ms as f64 / 1000.0);
            state
        };
        Ok(found.into_iter().flatten().map(finish).collect())
    }

    pub(super) fn time_after(&self, name: &str, cursor: Seq) -> Option<u64> {
        let (read, mut found) = (Read { limit: 1, quiet: true, ..Read::above(cursor) }, None);
        self.read(name, read, |_, ts, _| found = Some(ts)).ok().and(found)
    }

    /// Up to `limit` of a group's pending jobs above `cursor`, ascending.
    pub fn pending(
        &self,
        name: &str,
        group: &str,
        cursor: Seq,
        limit: usize,
    ) -> Result<Vec<PendingJob>, GroupError> {
        let state = self.lock_settled(name, self.clock.now_ms());
        let found = state.log_for_groups(name)?.groups.get(group);
        let jobs =
            found.ok_or_else(|| GroupError::NotFound(group.into()))?.queue.leases.above(cursor);
        let describe = |(seq, job): (Seq, &Job)| {
            let holder = job.holder.as_ref().map(|holder| holder.node.to_string());
            PendingJob { seq, holder, deadline: job.due_ms, deliveries: job.deliveries }
        };
        Ok(jobs.take(limit).map(describe).collect())
    }
}

fn describe(topic: &Topic, name: &str, group: &Group) -> GroupState {
    let mut state = GroupState::default();
    (state.topic, state.group) = (topic.name.to_string(), name.to_owned());
    (state.cursor, state.lag) = (group.cursor(), group.queue.unsettled(topic));
    (state.pending, state.dead_lettered) = (group.queue.leases.count(), group.queue.dead_lettered);
    (state.lost_records, state.gaps) = (group.lost.records, group.lost.gaps);
    state.last_loss_ts = Some(group.lost.last_ts).filter(|ts| *ts > 0);
    (state.last_seen_ts, state.config) = (group.last_seen_ts, (*group.config).clone());
    state
}

fn risk(topic: &Topic, group: &Group, now_ms: u64) -> Risk {
    if group.queue.unsettled(topic) == 0 {
        return Risk::default();
    }
    let (config, cursor) = (&topic.config, group.open_above());
    // The record goes once it and the later ones exceed a cap. Their size is taken as the average.
    let held = topic.visible_totals().part(topic.live_between(cursor, topic.visible_head()));
    let until_over = |cap: u64, measure: fn(_) -> u64| {
        let room =
            (cap > 0 && config.discard == Discard::Old).then(|| cap.saturating_sub(measure(held)));
        topic.pace.time_for(room?, measure, now_ms)
    };
    let caps = [
        until_over(config.cap_records, |it| it.records),
        until_over(config.cap_bytes, |it| it.bytes),
    ];
    let used = [(held.records, config.cap_records), (held.bytes, config.cap_bytes)];
    let used = used.into_iter().filter(|(_, cap)| *cap > 0 && config.discard == Discard::Old);
    Risk {
        caps_used: used.map(|(held, cap)| held as f64 / cap as f64).reduce(f64::max),
        by_cap_ms: caps.into_iter().flatten().min(),
        by_ttl: (config.ttl_ms > 0).then_some((cursor, config.ttl_ms)),
    }
}
