//! How long a job waits before it is tried again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use topics_protocol::Seq;

use crate::topic::Topic;

const DEFAULT_MAX_MS: u64 = 3_600_000;

#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    first_ms: u64,
    max_ms: u64,
    /// The number of deliveries after which a job is a dead letter, if there is one.
    pub max_deliveries: Option<u64>,
}

impl Backoff {
    /// The wait after a job's so-manyeth delivery: doubled for each before it, plus up to a quarter.
    /// The jitter comes from the seq, so a lapse needs nothing logged to be the same after a restart.
    pub fn delay_ms(self, seq: Seq, deliveries: u64) -> u64 {
        if self.first_ms == 0 || self.max_deliveries.is_some_and(|max| deliveries >= max) {
            return 0;
        }
        let doubled = self.first_ms.saturating_mul(1 << deliveries.saturating_sub(1).min(63));
        // Even the longest wait has room for jitter, or jobs that failed together would stay together.
        let least = doubled.min(self.max_ms - self.max_ms / 5).max(self.first_ms);
        let random = BuildHasherDefault::<DefaultHasher>::default().hash_one((seq.0, deliveries));
        (least + random % (least / 4 + 1)).min(self.max_ms)
    }
}

impl Topic {
    /// That of the named group, or else the topic's own.
    pub fn backoff(&self, group: Option<&str>) -> Backoff {
        let own = self.group_config(group);
        let topic = &self.config;
        let first_ms = own.and_then(|own| own.backoff_ms).unwrap_or(topic.backoff_ms);
        let max_ms = match own.and_then(|own| own.max_backoff_ms).unwrap_or(topic.max_backoff_ms) {
            0 => DEFAULT_MAX_MS,
            max_ms => max_ms,
        };
        let max_deliveries = own.and_then(|own| own.max_deliveries).unwrap_or(topic.max_deliveries);
        let has_dead_letter = self.dead_letter(group).is_some();
        Backoff {
            first_ms,
            max_ms: max_ms.max(first_ms),
            max_deliveries: Some(max_deliveries).filter(|max| *max > 0 && has_dead_letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_limit_and_differs_between_jobs() {
        let backoff = Backoff { first_ms: 100, max_ms: 1000, max_deliveries: Some(200) };
        for (deliveries, least, most) in
            [(1, 100, 125), (2, 200, 250), (3, 400, 500), (5, 800, 1000), (199, 800, 1000)]
        {
            let delays =
                BTreeSet::from_iter((1..100).map(|seq| backoff.delay_ms(Seq(seq), deliveries)));
            assert!(
                delays.len() > 10 && delays.iter().all(|it| (least..=most).contains(it)),
                "{delays:?}"
            );
        }
        assert_eq!(backoff.delay_ms(Seq(1), 200), 0);
    }
}
