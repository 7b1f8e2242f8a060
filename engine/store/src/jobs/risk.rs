//! How near a queue or a group is to losing its oldest unfinished record.

use topics_protocol::{Discard, Seq};

use crate::core::Store;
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

impl LossRisk {
    /// `oldest_above` is the cursor before that record, if there is one.
    pub fn of(topic: &Topic, oldest_above: Option<Seq>, now_ms: u64) -> LossRisk {
        let Some(cursor) = oldest_above else { return LossRisk::default() };
        let config = &topic.config;
        // The record goes once it and the later ones exceed a cap. Their size is taken as the average.
        let held = topic.visible_totals().part(topic.live_between(cursor, topic.visible_head()));
        let until_over = |cap: u64, measure: fn(_) -> u64| {
            let room = (cap > 0 && config.discard == Discard::Old)
                .then(|| cap.saturating_sub(measure(held)));
            topic.write_rate.time_for(room?, measure, now_ms)
        };
        let caps = [
            until_over(config.cap_records, |it| it.records),
            until_over(config.cap_bytes, |it| it.bytes),
        ];
        let used = [(held.records, config.cap_records), (held.bytes, config.cap_bytes)];
        let used = used.into_iter().filter(|(_, cap)| *cap > 0 && config.discard == Discard::Old);
        LossRisk {
            caps_used: used.map(|(held, cap)| held as f64 / cap as f64).reduce(f64::max),
            by_cap_ms: caps.into_iter().flatten().min(),
            by_ttl: (config.ttl_ms > 0).then_some((cursor, config.ttl_ms)),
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
