//! Which new job is next, in a pool that is `ordered` or `fair`.
//!
//! Jobs are *sorted* into *lanes*. With `ordered`, each tag has a lane, which is closed while one of its
//! jobs is out. The other jobs of a tenant share a lane that never closes. Without `fair`, there is one
//! tenant. So a claim looks only at the first job of each open lane, however many wait behind those.
//!
//! None of this is stored. Sorting a job needs its tag, so `lookahead.rs` does it, outside the lock, and
//! does it again after a restart. A job that is deleted or lost stays in its lane until it is first there.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;
use topics_protocol::Seq;

use super::line::Line;
use crate::format::SeqSet;

/// What a lane takes beside its seqs, with its entries in the maps below.
pub(crate) const LANE_BYTES: u64 = 256;
/// What the maps take for having anything in them.
const BASE_BYTES: u64 = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Discipline {
    pub ordered: bool,
    pub fair: bool,
}

/// Two tags with one hash only wait for each other, so 64 bits are enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneKey {
    tenant: u64,
    /// `None` for the lane that never closes.
    tag: Option<NonZeroU64>,
}

impl Discipline {
    pub fn lane_of(self, tag: Option<&[u8]>) -> LaneKey {
        let hash = |bytes: &[u8]| BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes);
        let tenant =
            tag.filter(|_| self.fair).and_then(|tag| tag.split(|byte| *byte == b':').next());
        LaneKey {
            tenant: tenant.map_or(0, hash),
            tag: tag.filter(|_| self.ordered).and_then(|tag| NonZeroU64::new(hash(tag) | 1)),
        }
    }
}

#[derive(Debug, Default)]
struct Lane {
    line: Line,
    /// Its jobs that have been handed out and not finished. It is over one only for jobs from before `ordered` was set.
    out: u64,
}

impl Lane {
    fn first_if_open(&self) -> Option<Seq> {
        self.line.first().filter(|_| self.out == 0)
    }

    /// How many jobs one claim could take from it.
    fn available(&self, key: LaneKey) -> u64 {
        match key.tag {
            Some(_) => self.first_if_open().is_some().into(),
            None => self.line.count(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    pub discipline: Discipline,
    /// Every unclaimed job up to here is in a lane, or in `unsorted`.
    pub reached: Seq,
    pub unsorted: SeqSet,
    /// Held while records are read for these lanes, so that no two claims read the same.
    pub reading: Arc<Mutex<()>>,
    /// The highest job that was out when the lanes were begun. Any lane may be closed until that is sorted.
    last_out_at_start: Seq,
    lanes: BTreeMap<LaneKey, Lane>,
    /// The open lanes, by their tenant and their first job.
    open: BTreeMap<(u64, Seq), LaneKey>,
    /// The lane that each job closes.
    out: BTreeMap<Seq, LaneKey>,
    last_tenant: u64,
    /// Whether the last job to go out was one that had been out before.
    pub last_was_retry: bool,
    /// These three are sums over the lanes.
    pub waiting: u64,
    pub available: u64,
    line_bytes: u64,
}

impl Lanes {
    /// `out` are the jobs that have been handed out and not finished.
    pub fn new(discipline: Discipline, out: impl Iterator<Item = Seq>) -> Self {
        let unsorted = SeqSet::of(out.take_while(|_| discipline.ordered));
        let last_out_at_start = unsorted.bounds().map_or(Seq::ZERO, |(_, last)| last);
        Lanes { discipline, unsorted, last_out_at_start, ..Lanes::default() }
    }

    pub fn memory_bytes(&self) -> u64 {
        BASE_BYTES + self.lanes.len() as u64 * LANE_BYTES + self.line_bytes
    }

    fn change(&mut self, key: LaneKey, change: impl FnOnce(&mut Lane)) {
        let lane = self.lanes.entry(key).or_default();
        let figures =
            |lane: &Lane| [lane.line.count(), lane.available(key), lane.line.memory_bytes()];
        let (first_before, before) = (lane.first_if_open(), figures(lane));
        change(lane);
        let is_empty = lane.out == 0 && lane.line.count() == 0;
        let (first, after) = (lane.first_if_open(), if is_empty { [0; 3] } else { figures(lane) });
        for (at, sum) in
            [&mut self.waiting, &mut self.available, &mut self.line_bytes].into_iter().enumerate()
        {
            *sum = *sum - before[at] + after[at];
        }
        if first != first_before {
            first_before.and_then(|seq| self.open.remove(&(key.tenant, seq)));
            self.open.extend(first.map(|seq| ((key.tenant, seq), key)));
        }
        if is_empty {
            self.lanes.remove(&key);
        }
    }

    pub fn add_waiting(&mut self, seq: Seq, key: LaneKey) {
        self.change(key, |lane| lane.line.push(seq));
    }

    pub fn add_out(&mut self, seq: Seq, key: LaneKey) {
        if key.tag.is_some() && self.out.insert(seq, key).is_none() {
            self.change(key, |lane| lane.out += 1);
        }
    }

    /// For a job that is finished or gone, or that was not handed out after all.
    pub fn free(&mut self, seq: Seq) {
        if let Some(key) = self.out.remove(&seq) {
            self.change(key, |lane| lane.out -= 1);
        }
    }

    /// The oldest job of the next tenant that has an open lane. `None` too if a job that is still to be
    /// sorted might have to go before it.
    pub fn next(&self) -> Option<(Seq, LaneKey)> {
        let later = self.open.range((self.last_tenant.wrapping_add(1), Seq::ZERO)..).next();
        let (&(_, seq), &key) = later.or(self.open.first_key_value())?;
        let is_certain =
            self.unsorted.first().is_none_or(|it| it > seq.max(self.last_out_at_start));
        is_certain.then_some((seq, key))
    }

    /// Drops the job that [`Self::next`] gave, which is no longer there to be claimed.
    pub fn discard(&mut self, key: LaneKey) {
        self.change(key, |lane| lane.line.drop_first());
    }

    /// Hands out the job that [`Self::next`] gave.
    pub fn take(&mut self, seq: Seq, key: LaneKey) {
        let closes = key.tag.is_some() && self.out.insert(seq, key).is_none();
        self.change(key, |lane| {
            lane.line.drop_first();
            lane.out += u64::from(closes);
        });
        self.last_tenant = key.tenant;
    }
}
