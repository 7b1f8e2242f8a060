//! Finds where limits cut a topic. Extents and blocks whose records are all live are passed by
//! their totals, so only the blocks at the floor, at the cut and around deletes are read.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use topics_protocol::{Discard, Seq, TopicConfig};

use crate::core::StorageError;
use crate::data::{Cached, Chunk, DataReader, Extent, ExtentPart, Fetched};
use crate::format::{Block, Span, Totals};
use crate::topic::{Topic, subtract_live};

/// How many blocks a scan looks into, and how many extents it passes, before it lets other requests
/// have the store's lock.
const BLOCKS_PER_LOCK: usize = 8;
const EXTENTS_PER_LOCK: usize = 64;

/// Which records must go. A zero cap is off.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    written_by_ms: Option<u64>,
    cap: Totals,
    spares_unread: bool,
    /// The two limits above take no record beyond this one.
    unread_above: Option<Seq>,
    /// A record of this time or earlier goes, read or not.
    ceiling_ms: Option<u64>,
}

impl Limits {
    pub fn ttl(config: &TopicConfig, now_ms: u64) -> Limits {
        let written_by = |age_ms| now_ms.checked_sub(age_ms).filter(|_| age_ms > 0);
        Limits {
            written_by_ms: written_by(config.ttl_ms),
            ceiling_ms: written_by(config.ttl_ceiling_ms),
            spares_unread: config.protect_unread,
            ..Limits::default()
        }
    }

    pub fn caps(config: &TopicConfig) -> Limits {
        let cap = match config.discard {
            Discard::Old => Totals { records: config.cap_records, bytes: config.cap_bytes },
            Discard::Reject => Totals::default(),
        };
        Limits { cap, spares_unread: config.protect_unread, ..Limits::default() }
    }

    pub fn all(config: &TopicConfig, now_ms: u64) -> Limits {
        Limits { cap: Limits::caps(config).cap, ..Limits::ttl(config, now_ms) }
    }

    /// `settled` gives the seq up to which every declared group has settled, if there is such a group.
    pub fn sparing_unread(self, settled: impl FnOnce() -> Option<Seq>) -> Limits {
        Limits { unread_above: self.spares_unread.then(settled).flatten(), ..self }
    }

    /// Whether the record of this seq and time must go, when it and the later ones add up to `held`.
    pub fn require_evicting(&self, seq: Seq, ts: u64, held: Totals) -> bool {
        let over = |held, cap| cap > 0 && held > cap;
        let is_past = |written_by_ms: Option<u64>| written_by_ms.is_some_and(|it| ts <= it);
        let is_over = is_past(self.written_by_ms)
            || over(held.records, self.cap.records)
            || over(held.bytes, self.cap.bytes);
        is_over && self.unread_above.is_none_or(|settled| seq <= settled)
            || is_past(self.ceiling_ms)
    }
}

/// Where a scan gets the parts of extents.
#[derive(Clone, Copy)]
pub(crate) enum Access<'a> {
    /// It runs under the store's lock, so it never reads from disk.
    UnderLock(&'a DataReader, &'a Fetched),
    /// It runs on a copy of the topic.
    Detached(&'a DataReader),
}

/// A scan under the lock stopped early: for this part, or else because it had gone on long enough.
pub(crate) struct Interrupted(pub Option<ExtentPart>);

/// How far a scan got.
pub(crate) struct ScanOutcome {
    pub through: Seq,
    /// The live records above `through`.
    pub left: Totals,
    /// The times of the first and the last record passed.
    pub written: (u64, u64),
    pub end: ScanEnd,
    /// Whether `left` rests on an estimate of the size of damaged records.
    pub has_estimated: bool,
}

pub(crate) enum ScanEnd {
    /// At the first record that stays, which is no older than this, or at the head.
    Found(Option<u64>),
    Interrupted(Interrupted),
    Unreadable(StorageError),
}

pub(crate) struct EvictionScan<'a> {
    topic: &'a Topic,
    limits: Limits,
    access: Access<'a>,
    /// The records above this seq neither count nor go. They add up to `spared`.
    spared_above: Seq,
    spared: Totals,
    through: Seq,
    left: Totals,
    written: Option<(u64, u64)>,
    blocks_seen: usize,
    /// Whether it has had to guess the size of damaged records.
    has_estimated: bool,
}

type Step = ControlFlow<ScanEnd>;

impl<'a> EvictionScan<'a> {
    pub fn over(topic: &'a Topic, limits: Limits, access: Access<'a>) -> Self {
        let through = topic.marks.floor;
        let left = topic.marks.live;
        EvictionScan {
            topic,
            limits,
            access,
            spared_above: topic.marks.head,
            spared: Totals::default(),
            through,
            left,
            written: None,
            blocks_seen: 0,
            has_estimated: false,
        }
    }

    /// Leaves out the records that wait for a sync.
    pub fn visible_only(self) -> Self {
        EvictionScan {
            spared_above: self.topic.visible_head(),
            spared: self.topic.pending_totals,
            ..self
        }
    }

    pub fn cut(mut self) -> ScanOutcome {
        let ended = self.all_chunks();
        ScanOutcome {
            through: self.through,
            left: self.left,
            written: self.written.unwrap_or_default(),
            has_estimated: self.has_estimated,
            end: ended.break_value().unwrap_or(ScanEnd::Found(None)),
        }
    }

    fn all_chunks(&mut self) -> Step {
        let mut cursor = self.topic.marks.floor;
        let mut extents_seen = 0;
        while let Some(chunk) = self.topic.history.chunk_above(cursor) {
            cursor = chunk.span().last_seq;
            match chunk {
                Chunk::Extent(extent) => {
                    extents_seen += 1;
                    if extents_seen > EXTENTS_PER_LOCK
                        && matches!(self.access, Access::UnderLock(..))
                    {
                        return Break(ScanEnd::Interrupted(Interrupted(None)));
                    }
                    self.cross(extent.span(), |scan| scan.extent(&extent))?;
                }
                Chunk::Block(block) => self.cross(block.span, |scan| scan.block(&block))?,
            }
        }
        Continue(())
    }

    fn must_go(&self, seq: Seq, ts: u64, held: Totals) -> bool {
        seq <= self.spared_above
            && self.limits.require_evicting(seq, ts, held.room_after(self.spared))
    }

    /// Passes over a span or stops at it, and looks inside only if it has to.
    fn cross(&mut self, span: Span, inside: impl FnOnce(&mut Self) -> Step) -> Step {
        let live = self.topic.live_in(span);
        if live == 0 {
            return Continue(());
        }
        if !self.must_go(span.first_seq, span.first_ts, self.left) {
            return Break(ScanEnd::Found(Some(span.first_ts)));
        }
        if live == span.totals.records && self.pass(span, span.totals) {
            return Continue(());
        }
        inside(self)
    }

    /// Passes over a span whose live records add up to `live`, if even the last must go.
    fn pass(&mut self, span: Span, live: Totals) -> bool {
        let after = self.left_without(live);
        let must_go = self.must_go(span.last_seq, span.last_ts, after + Totals::one(0));
        if must_go {
            self.move_past(span, after);
        }
        must_go
    }

    fn left_without(&self, gone: Totals) -> Totals {
        subtract_live(self.left, gone, self.has_estimated || self.topic.bytes_may_be_estimated)
    }

    fn move_past(&mut self, span: Span, left: Totals) {
        self.through = span.last_seq;
        self.left = left;
        self.written.get_or_insert((span.first_ts, 0)).1 = span.last_ts;
    }

    fn block(&mut self, block: &Block) -> Step {
        self.blocks_seen += 1;
        if self.blocks_seen > BLOCKS_PER_LOCK && matches!(self.access, Access::UnderLock(..)) {
            return Break(ScanEnd::Interrupted(Interrupted(None)));
        }
        let records = block.records_above(self.topic.marks.floor);
        for stamped in records.filter(|stamped| !self.topic.removed.contains(stamped.seq)) {
            if !self.must_go(stamped.seq, stamped.ts, self.left) {
                return Break(ScanEnd::Found(Some(stamped.ts)));
            }
            self.move_past(stamped.span(), self.left_without(stamped.span().totals));
        }
        Continue(())
    }

    fn extent(&mut self, extent: &Arc<Extent>) -> Step {
        let known = extent.live_totals(self.topic.live_in(extent.span()));
        if known.is_some_and(|live| self.pass(extent.span(), live)) {
            return Continue(());
        }
        let before = self.left;
        self.part(ExtentPart { extent: extent.clone(), block: None })?;
        // What an estimate has cut short is not what the extent holds.
        if !self.has_estimated && self.left.bytes > 0 {
            extent.note_live_totals(before - self.left);
        }
        Continue(())
    }

    /// A damaged part stops the scan until all of it must go. If it was only partly live, its live
    /// bytes can no longer be known, and are taken to be in proportion.
    fn pass_damaged(&mut self, span: Span) -> bool {
        let had_estimated = std::mem::replace(&mut self.has_estimated, true);
        let has_passed = self.pass(span, span.totals.part(self.topic.live_in(span)));
        self.has_estimated = had_estimated || has_passed;
        has_passed
    }
    fn part(&mut self, part: ExtentPart) -> Step {
        let (span, found) = match self.access {
            Access::UnderLock(reader, fetched) => (part.span(), fetched.get(reader, &part)),
            Access::Detached(reader) => (part.span(), Some(reader.fetch(&part))),
        };
        match found {
            None => Break(ScanEnd::Interrupted(Interrupted(Some(part)))),
            Some(Cached::Block(block)) => self.block(&block),
            Some(Cached::Index(index)) => index.blocks.iter().try_for_each(|&block| {
                let extent = &part.extent;
                self.cross(block.0, |scan| {
                    scan.part(ExtentPart { extent: extent.clone(), block: Some(block) })
                })
            }),
            Some(Cached::Unreadable(StorageError::Corrupt { .. })) if self.pass_damaged(span) => {
                Continue(())
            }
            Some(Cached::Unreadable(error)) => Break(ScanEnd::Unreadable(error)),
        }
    }
}
