//! How near a queue or a group is to losing its oldest unfinished record.

use topics_protocol::{Discard, Seq};

use crate::core::Store;
use crate::format::Totals;
use crate::topic::{Read, Topic};

/// The part of the answer that is known under the lock.
#[derive(Default)]
pub(crate) struct LossRisk {
    by_cap_ms: Option<u64>,
    caps_used: Option<f64>,
    /// With a TTL: the cursor before that record, whose time is still to be read, and the TTL.
    by_ttl: Option<(Seq, u64)>,
}

pub(crate) struct LossForecast {
    pub seconds_to_loss: Option<f64>,
    pub retention_used: Option<f64>,
}

/// The live records above `cursor`. Their size is taken as the average.
fn held_above(topic: &Topic, cursor: Seq) -> Totals {
    topic.visible_totals().part(topic.live_between(cursor, topic.visible_head()))
}

/// How much of the nearer cap the records above `cursor` fill, if there is a cap.
pub(crate) fn caps_used(topic: &Topic, cursor: Seq) -> Option<f64> {
    let held = held_above(topic, cursor);
    let used = [(held.records, topic.config.cap_records), (held.bytes, topic.config.cap_bytes)];
    used.into_iter()
        .filter(|(_, cap)| *cap > 0)
        .map(|(held, cap)| held as f64 / cap as f64)
        .reduce(f64::max)
}

impl LossRisk {
    /// `oldest_above` is the cursor before that record, if there is one.
    /// A protected one can be lost only to the TTL's ceiling.
    pub fn of(
        topic: &Topic,
        oldest_above: Option<Seq>,
        is_protected: bool,
        now_ms: u64,
    ) -> LossRisk {
        let Some(cursor) = oldest_above else { return LossRisk::default() };
        let config = &topic.config;
        let evicts = config.discard == Discard::Old && !is_protected;
        // The record goes once it and the later ones exceed a cap.
        let held = held_above(topic, cursor);
        let until_over = |cap: u64, measure: fn(_) -> u64| {
            let room = (cap > 0 && evicts).then(|| cap.saturating_sub(measure(held)));
            topic.write_rate.time_for(room?, measure, now_ms)
        };
        let caps = [
            until_over(config.cap_records, |it| it.records),
            until_over(config.cap_bytes, |it| it.bytes),
        ];
        let ttls = [if is_protected { 0 } else { config.ttl_ms }, config.ttl_ceiling_ms];
        LossRisk {
            caps_used: caps_used(topic, cursor).filter(|_| evicts),
            by_cap_ms: caps.into_iter().flatten().min(),
            by_ttl: ttls
                .into_iter()
                .filter(|ttl_ms| *ttl_ms > 0)
                .min()
                .map(|ttl_ms| (cursor, ttl_ms)),
        }
    }
}

impl Store {
    /// It may read that record, so the lock must be free.
    pub(crate) fn loss_forecast(&self, name: &str, risk: LossRisk, now_ms: u64) -> LossForecast {
        let expires_in_ms = risk.by_ttl.and_then(|(cursor, ttl_ms)| {
            Some(self.time_after(name, cursor)?.saturating_add(ttl_ms).saturating_sub(now_ms))
        });
        let ttl_used = expires_in_ms
            .zip(risk.by_ttl)
            .map(|(left_ms, (_, ttl_ms))| 1.0 - left_ms as f64 / ttl_ms as f64);
        let soonest_ms = expires_in_ms.into_iter().chain(risk.by_cap_ms).min();
        LossForecast {
            seconds_to_loss: soonest_ms.map(|ms| ms as f64 / 1000.0),
            retention_used: ttl_used.into_iter().chain(risk.caps_used).reduce(f64::max),
        }
    }

    /// The time of the first live record above `cursor`.
    pub(crate) fn time_after(&self, name: &str, cursor: Seq) -> Option<u64> {
        let read = Read { limit: 1, quiet: true, ..Read::above(cursor) };
        let mut found = None;
        self.read(name, read, |_, ts, _| found = Some(ts)).ok().and(found)
    }
}
