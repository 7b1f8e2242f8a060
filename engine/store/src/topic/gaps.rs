//! The ranges of seqs that a topic has lost. Every tombstone is made from these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topics_protocol::{Reason, Seq, Tombstone};

use crate::format::SeqSet;

/// How many gaps below the floor keep their own reason. Older ones fold into one `mixed` gap.
const MAX_OLD_GAPS: usize = 64;
/// How many `source_trim` gaps above the floor keep their counts and times.
const MAX_LISTED_TRIMS: usize = 256;

/// An inclusive range of seqs that readers will not get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Gap {
    pub gap_from: Seq,
    pub gap_to: Seq,
    pub reason: Reason,
    /// The records known to be lost in it.
    pub missed_estimate: u64,
    /// When it opened, and when it last grew.
    pub first_ts: u64,
    pub last_ts: u64,
    /// No record in it had a `$ts` outside these two.
    pub written_from_ts: u64,
    pub written_to_ts: u64,
}

impl Gap {
    pub(crate) fn new(from: Seq, to: Seq, reason: Reason, records: u64, ts: u64) -> Self {
        Gap {
            gap_from: from,
            gap_to: to,
            reason,
            missed_estimate: records,
            first_ts: ts,
            last_ts: ts,
            written_from_ts: 0,
            written_to_ts: ts,
        }
    }

    pub(crate) fn written(self, (written_from_ts, written_to_ts): (u64, u64)) -> Gap {
        Gap { written_from_ts, written_to_ts, ..self }
    }

    pub(crate) fn tombstone(self, head_seq: Seq) -> Tombstone {
        let Gap { gap_from, gap_to, reason, missed_estimate, .. } = self;
        Tombstone {
            gap_from,
            gap_to,
            reason,
            missed_estimate,
            earliest_seq: gap_to.next(),
            head_seq,
        }
    }

    fn width(&self) -> u64 {
        self.gap_to.since(self.gap_from.previous())
    }

    /// The part above `cursor`. The known records count as lying first, so that the estimate is
    /// exact when every seq held one and never too high otherwise.
    pub(crate) fn above(self, cursor: Seq) -> Gap {
        let passed = cursor.since(self.gap_from.previous());
        // An eviction's gap ends at a record that it took.
        let has_last = matches!(self.reason, Reason::Cap | Reason::Ttl) && cursor < self.gap_to;
        let missed_estimate = self
            .missed_estimate
            .saturating_sub(passed)
            .max(self.missed_estimate.min(has_last.into()));
        Gap { gap_from: self.gap_from.plus(passed), missed_estimate, ..self }
    }

    fn through(self, through: Seq) -> Gap {
        if through >= self.gap_to {
            return self;
        }
        let part = Gap { gap_to: through, ..self };
        Gap { missed_estimate: self.missed_estimate.min(part.width()), ..part }
    }

    pub(crate) fn then(self, next: Gap) -> Gap {
        Gap {
            gap_from: self.gap_from.min(next.gap_from),
            gap_to: next.gap_to,
            reason: self.reason.joined(next.reason),
            missed_estimate: self.missed_estimate + next.missed_estimate,
            first_ts: self.first_ts.min(next.first_ts),
            last_ts: self.last_ts.max(next.last_ts),
            written_from_ts: self.written_from_ts.min(next.written_from_ts),
            written_to_ts: self.written_to_ts.max(next.written_to_ts),
        }
    }

    /// Whether one gap can stand for both and still give every cursor the same tombstone.
    fn absorbs(&self, next: &Gap) -> bool {
        self.gap_to.next() == next.gap_from
            && self.reason == next.reason
            && self.reason != Reason::SourceTrim
            && (self.missed_estimate == self.width() || next.missed_estimate == 0)
    }
}

/// A topic's gaps. Unless a method says otherwise, it is about the listed ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gaps {
    /// Ascending and disjoint.
    listed: Vec<Gap>,
    /// A destination with no retention would list `source_trim` gaps without end, and live records
    /// keep them from being joined. So of the older ones above the floor only the seq is kept. Those
    /// seqs are also among the topic's removed ones, which is how its arithmetic passes them.
    pub old_trims: SeqSet,
}

impl Gaps {
    pub fn all(&self) -> &[Gap] {
        &self.listed
    }

    fn index_above(&self, cursor: Seq) -> usize {
        self.listed.partition_point(|gap| gap.gap_to <= cursor)
    }

    pub fn above(&self, cursor: Seq) -> impl Iterator<Item = Gap> {
        self.listed[self.index_above(cursor)..].iter().map(move |gap| gap.above(cursor))
    }

    /// All that was lost above `cursor`, up to `through`, as one gap. Old trims count.
    pub fn between(&self, cursor: Seq, through: Seq) -> Option<Gap> {
        self.all_between(cursor, through).into_iter().reduce(Gap::then)
    }

    /// The gaps above `cursor`, up to `through`, in order. The old trims between two listed gaps come
    /// as one, which may have live records inside it.
    pub fn all_between(&self, cursor: Seq, through: Seq) -> Vec<Gap> {
        let reached = self.above(cursor).take_while(|gap| gap.gap_from <= through);
        let listed = reached.map(|gap| gap.through(through));
        let mut gaps = Vec::from_iter(listed.chain(self.old_trims_between(cursor, through)));
        gaps.sort_by_key(|gap| gap.gap_from);
        gaps
    }

    fn old_trims_between(&self, cursor: Seq, through: Seq) -> Vec<Gap> {
        let Some((from, to)) = self.old_trims.bounds_within(cursor, through) else {
            return Vec::new();
        };
        let as_gap = |(cursor, through)| {
            let (from, to) = self.old_trims.bounds_within(cursor, through)?;
            // Its own times are gone. It is no younger than the next gap.
            let ts = self.first_above(to).map_or(0, |next| next.first_ts);
            Some(Gap::new(from, to, Reason::SourceTrim, 0, ts).written((0, 0)))
        };
        self.around(from.previous(), to).into_iter().filter_map(as_gap).collect()
    }

    /// The first lost seq above `cursor`. Old trims count.
    pub fn next_loss(&self, cursor: Seq) -> Option<Seq> {
        let trim = self.old_trims.first_above(cursor);
        self.first_above(cursor).map(|gap| gap.gap_from).into_iter().chain(trim).min()
    }

    pub fn first_above(&self, cursor: Seq) -> Option<Gap> {
        self.above(cursor).next()
    }

    pub fn seqs_between(&self, cursor: Seq, through: Seq) -> u64 {
        let reached = self.above(cursor).take_while(|gap| gap.gap_from <= through);
        reached.map(|gap| gap.gap_to.min(through).since(gap.gap_from.previous())).sum()
    }

    /// The stretches above `cursor`, up to `through`, that are in no gap: each a cursor and an end.
    pub fn around(&self, mut cursor: Seq, through: Seq) -> Vec<(Seq, Seq)> {
        let mut stretches = Vec::new();
        for gap in self.above(cursor).take_while(|gap| gap.gap_from <= through) {
            stretches.push((std::mem::replace(&mut cursor, gap.gap_to), gap.gap_from.previous()));
        }
        stretches.push((cursor, through));
        stretches.retain(|(cursor, through)| cursor < through);
        stretches
    }

    pub fn insert(&mut self, gap: Gap) {
        self.old_trims.drop_within(gap.gap_from, gap.gap_to);
        let at = self.index_above(gap.gap_from);
        match self.listed[..at].last_mut() {
            Some(before) if before.absorbs(&gap) => *before = before.then(gap),
            _ => self.listed.insert(at, gap),
        }
    }

    /// Bounds the list above the floor, and returns the seqs that have become old trims.
    pub fn age_trims(&mut self, floor: Seq) -> SeqSet {
        let first = self.index_above(floor);
        let is_trim = |gap: &Gap| gap.reason == Reason::SourceTrim;
        let excess = self.listed[first..]
            .iter()
            .filter(|gap| is_trim(gap))
            .count()
            .saturating_sub(MAX_LISTED_TRIMS);
        let aged = self.listed.extract_if(first.., |gap| is_trim(gap)).take(excess);
        let aged = SeqSet::of(aged.map(|gap| gap.gap_to));
        self.old_trims.add(&aged);
        aged
    }

    /// Bounds the list below the floor. A predecessor's gaps stay apart, since a reader from 0 skips them.
    pub fn fold_old(&mut self, origin: Seq, floor: Seq) {
        self.old_trims_between(origin, floor).into_iter().for_each(|gap| self.insert(gap));
        let first = self.index_above(origin);
        let end = self.index_above(floor);
        let excess = end.saturating_sub(first + MAX_OLD_GAPS);
        if excess > 0 {
            let folded = self.listed[first..=first + excess].iter().copied().reduce(Gap::then);
            self.listed.splice(first..=first + excess, folded);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternating_reasons_stay_bounded_and_keep_their_count() {
        let mut gaps = Gaps::default();
        for seq in 1..=1000 {
            let reason = [Reason::Cap, Reason::Ttl][seq as usize % 2];
            gaps.insert(Gap::new(Seq(seq), Seq(seq), reason, 1, seq));
            gaps.fold_old(Seq::ZERO, Seq(seq));
        }
        assert_eq!(gaps.all().len(), MAX_OLD_GAPS);
        let told = |cursor| {
            let gap = gaps.between(Seq(cursor), Seq(1000)).unwrap();
            (gap.gap_from.0, gap.gap_to.0, gap.reason, gap.missed_estimate)
        };
        assert_eq!(told(10), (11, 1000, Reason::Mixed, 990));
        assert_eq!(told(999), (1000, 1000, Reason::Cap, 1));
    }
}
