//! The requests that only look at topics.

use std::ops::Bound;
use std::sync::Arc;

use topics_protocol::{Activity, QueueLoss, Seq, TopicConfig, TopicState};

use super::counters::Counters;
use super::gaps::Gap;
use super::state::Topic;
use crate::core::Store;
use crate::jobs::LossRisk;

pub(crate) fn page_start<'a>(prefix: &'a str, after: Option<&'a str>) -> Bound<&'a str> {
    after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded)
}

impl Store {
    pub fn exists(&self, name: &str) -> bool {
        self.lock().visible(name).is_some()
    }

    pub fn config(&self, name: &str) -> Option<Arc<TopicConfig>> {
        Some(self.lock().visible(name)?.config.clone())
    }

    pub(crate) fn look<T>(&self, name: &str, look: impl FnOnce(&Topic) -> T) -> Option<T> {
        self.lock_after_eviction(name, self.clock.now_ms()).visible(name).map(look)
    }

    pub fn topic(&self, name: &str) -> Option<TopicState> {
        let now_ms = self.clock.now_ms();
        let (mut state, risk) = self.look(name, |topic| {
            let has_jobs = topic.is_queue() && topic.visible_totals().records > 0;
            (
                topic.describe(),
                LossRisk::of(topic, has_jobs.then(|| topic.visible_floor()), false, now_ms),
            )
        })?;
        if let Some(loss) = &mut state.queue_loss {
            let loss_forecast = self.loss_forecast(name, risk, now_ms);
            loss.seconds_to_loss = loss_forecast.seconds_to_loss;
            loss.retention_used = loss_forecast.retention_used;
        }
        Some(state)
    }

    /// It reads the oldest record.
    pub fn activity(&self, name: &str) -> Option<Activity> {
        let now_ms = self.clock.now_ms();
        let mut activity = Activity::default();
        let floor = self.look(name, |topic| {
            activity.records_per_second = topic.write_rate.per_second(|it| it.records, now_ms);
            activity.bytes_per_second = topic.write_rate.per_second(|it| it.bytes, now_ms);
            (!topic.is_events()).then(|| topic.visible_floor())
        })?;
        activity.oldest_ts = floor.and_then(|floor| self.time_after(name, floor));
        Some(activity)
    }

    /// The head of the last topic of this name that was deleted, if that is still known.
    pub fn deleted_head(&self, name: &str) -> Option<Seq> {
        let state = self.lock();
        let successor = state.catalog.named(name).map(|topic| topic.marks.origin.previous());
        successor.or_else(|| state.catalog.deleted.head_of(name))
    }

    /// A topic's gaps, lowest first.
    pub fn gaps(&self, name: &str) -> Option<Vec<Gap>> {
        self.look(name, |topic| {
            let gaps = topic.gaps.all().iter().copied();
            gaps.filter(|gap| gap.gap_from <= topic.visible_head() && !topic.is_events()).collect()
        })
    }

    pub fn counters(&self, name: &str) -> Option<Counters> {
        self.look(name, |topic| {
            let own_gaps = topic.gaps.all().iter().filter(|gap| gap.gap_to > topic.marks.origin);
            let last_loss_ts =
                own_gaps.map(|gap| gap.last_ts).max().filter(|_| !topic.is_events()).unwrap_or(0);
            Counters { last_loss_ts, ..topic.counters.clone() }
        })
    }

    /// Up to `limit` names, sorted, that start with `prefix`, follow `after` and pass `keep`.
    pub fn names(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
        keep: impl Fn(&str) -> bool,
    ) -> Vec<Arc<str>> {
        let state = self.lock();
        let start = page_start(prefix, after);
        let names = state.catalog.names_from(start).take_while(|name| name.starts_with(prefix));
        names.filter(|name| keep(name)).take(limit).cloned().collect()
    }
}

impl Topic {
    pub(crate) fn describe(&self) -> TopicState {
        let mut state = TopicState::default();
        state.topic = self.name.to_string();
        state.kind = self.config.kind;
        state.head_seq = self.visible_head();
        state.earliest_seq = self.visible_floor().next();
        state.next_seq = state.head_seq.next();
        state.count = self.visible_totals().records;
        state.bytes = self.visible_totals().bytes;
        state.config = (*self.config).clone();
        state.effective_priority = self.config.priority.unwrap_or(0);
        state.last_write_ts = Some(self.marks.last_ts).filter(|ts| *ts > 0);
        state.last_read_ts = self.last_read_ts;
        state.queue = self.is_queue().then(|| self.queue.state(self));
        state.scheduled = self.queue.scheduled(self);
        state.queue_loss = self.is_queue().then(|| {
            let lost = self.queue.lost;
            let mut loss = QueueLoss::default();
            loss.lost_records = lost.records;
            loss.gaps = lost.gaps;
            loss.last_loss_ts = Some(lost.last_ts).filter(|ts| *ts > 0);
            loss
        });
        if self.is_events() {
            // What it holds is on its way to readers, and not there for anyone else.
            state.earliest_seq = state.next_seq;
            state.count = 0;
            state.bytes = 0;
        }
        state
    }
}
