//! Totals and spans, which sum up records so that they can be passed without being read.

use std::iter::Sum;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};
use topics_protocol::Seq;

/// A number of records and their bytes, as caps count them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub records: u64,
    pub bytes: u64,
}

impl Totals {
    pub fn one(bytes: u64) -> Self {
        Totals { records: 1, bytes }
    }

    pub fn fits_in(self, room: Totals) -> bool {
        self.records <= room.records && self.bytes <= room.bytes
    }

    /// What is left of a limit of this size once `used` is counted, which may already exceed it.
    pub fn room_after(self, used: Totals) -> Totals {
        Totals {
            records: self.records.saturating_sub(used.records),
            bytes: self.bytes.saturating_sub(used.bytes),
        }
    }

    /// So many of these records, if all were of one size.
    pub fn part(self, records: u64) -> Self {
        Totals { records, bytes: share(self.bytes, records, self.records) }
    }
}

/// `amount` times `part` over `whole`.
pub(crate) fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1))) as u64
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Totals>>(parts: I) -> Totals {
        parts.fold(Totals::default(), Totals::add)
    }
}

impl Add for Totals {
    type Output = Totals;

    fn add(self, other: Totals) -> Totals {
        Totals { records: self.records + other.records, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Totals {
    type Output = Totals;

    /// Panics if `part` is not a part of these totals, since the accounts are then wrong.
    fn sub(self, part: Totals) -> Totals {
        assert!(part.fits_in(self), "{part:?} cannot be taken from {self:?}");
        Totals { records: self.records - part.records, bytes: self.bytes - part.bytes }
    }
}

/// Sums up a stretch of one topic's records, so that it can be skipped without being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub first_seq: Seq,
    pub last_seq: Seq,
    pub first_ts: u64,
    pub last_ts: u64,
    pub totals: Totals,
}

impl Span {
    pub fn then(self, later: Span) -> Span {
        assert!(self.last_seq < later.first_seq, "seqs ascend: {self:?} then {later:?}");
        let totals = self.totals + later.totals;
        Span { last_seq: later.last_seq, last_ts: later.last_ts, totals, ..self }
    }
}
