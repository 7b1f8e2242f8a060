//! What has happened to a topic, for its metrics.

use std::collections::BTreeMap;

use topics_protocol::Reason;

/// Past this many, a group's tombstone is noted as the topic's own.
const MAX_TOLD_GROUPS: usize = 100;
const TOLD_KEPT_MS: u64 = 3_600_000;

/// What has happened to a topic. All but `last_loss_ts` starts from zero with the process.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Counters {
    pub appended_records: u64,
    pub refused_writes: u64,
    pub last_refusal_ts: Option<u64>,
    pub evicted_records: BTreeMap<Reason, u64>,
    /// Tombstones given to readers that had a position.
    pub tombstones: BTreeMap<Reason, u64>,
    /// The reason and time of the last of those, by the reader's group, or "" for none.
    pub last_tombstones: BTreeMap<String, (Reason, u64)>,
    /// When a gap last opened or grew, or 0.
    pub last_loss_ts: u64,
}

impl Counters {
    pub(crate) fn count_tombstone(&mut self, reason: Reason, group: Option<&str>, now_ms: u64) {
        *self.tombstones.entry(reason).or_default() += 1;
        let last = &mut self.last_tombstones;
        last.retain(|_, (_, ts)| now_ms.saturating_sub(*ts) < TOLD_KEPT_MS);
        let group = group.filter(|it| last.len() < MAX_TOLD_GROUPS || last.contains_key(*it));
        last.insert(group.unwrap_or_default().to_owned(), (reason, now_ms));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_groups_take_bounded_room_and_none_goes_unnoted() {
        let mut counters = Counters::default();
        (1..=500).for_each(|n| counters.count_tombstone(Reason::Cap, Some(&n.to_string()), n));
        assert_eq!(counters.last_tombstones.len(), MAX_TOLD_GROUPS + 1);
        assert_eq!(counters.last_tombstones[""], (Reason::Cap, 500));
        counters.count_tombstone(Reason::Ttl, Some("late"), 500 + TOLD_KEPT_MS);
        assert_eq!(Vec::from_iter(counters.last_tombstones.keys()), ["late"]);
    }
}
