//! From times and counts to seqs.

use topics_protocol::{Reason, Seq, TagMatch, Window};

use super::error::ReadError;
use super::gaps::Gap;
use super::state::Topic;
use crate::core::Store;
use crate::data::Chunk;

/// A window, as of one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bounds {
    /// The cursor to start from, if the window has a start.
    pub cursor: Option<Seq>,
    /// Its last seq so far.
    pub through: Seq,
    /// Whether no later record can fall into it.
    pub is_closed: bool,
}

impl Store {
    /// It reads one index and one block for each time.
    pub fn bounds(&self, name: &str, window: Window) -> Result<Bounds, ReadError> {
        self.bounds_matching(name, window, None)
    }

    /// As [`Self::bounds`], where `last` counts only the records that match.
    pub fn bounds_matching(
        &self,
        name: &str,
        window: Window,
        tag: Option<&TagMatch>,
    ) -> Result<Bounds, ReadError> {
        let now_ms = self.clock.now_ms();
        let heads = self.look(name, |topic| (topic.visible_head(), topic.marks.head));
        let (head, issued) = heads.ok_or(ReadError::TopicNotFound)?;
        let before =
            |ts: Option<u64>, of_gap| ts.map(|ts| self.before(name, ts, of_gap)).transpose();

        // A gap that may hold a record of the window lies inside it.
        let to_ts = before(window.to_ts, |gap| gap.written_from_ts)?.flatten();
        let from_ts = before(window.from_ts, |gap| gap.written_to_ts)?;
        let has_passed = window.to_ts.is_some_and(|ts| ts <= now_ms).then_some(issued);
        let end = [window.to_seq, to_ts, has_passed].into_iter().flatten().min();
        let through = end.map_or(head, |end| end.min(head));
        let cursor = match window.last {
            Some(count) if let Some(tag) = tag => {
                Some(self.before_last_matching(name, tag, count, through)?)
            }
            Some(count) => self.look(name, |topic| topic.before_last(count, through)),
            None => from_ts.and_then(|found| {
                self.look(name, |topic| {
                    found.map_or(head, |found| topic.before_untimed(found).min(head))
                })
            }),
        };
        Ok(Bounds { cursor, through, is_closed: end.is_some_and(|end| end <= head) })
    }

    /// The cursor that has the last `count` matching records above it. With fewer than that, a gap may
    /// have held the others, so the reader starts before every gap.
    fn before_last_matching(
        &self,
        name: &str,
        tag: &TagMatch,
        count: u64,
        through: Seq,
    ) -> Result<Seq, ReadError> {
        let seen = self.look(name, |topic| {
            let has_gaps = topic.gaps.above(Seq::ZERO).next().is_some();
            (topic.history.chunks(topic.marks.floor, through), topic.live_filter(), has_gaps)
        });
        let (chunks, live, has_gaps) = seen.ok_or(ReadError::TopicNotFound)?;
        let (oldest, found) = self.newest_matching(&chunks, tag, &live, through, count)?;
        Ok(if found < count && has_gaps {
            Seq::ZERO
        } else {
            oldest.map_or(through, Seq::previous)
        })
    }

    /// The seq before the first record or gap of this time or later, if there is one.
    fn before(
        &self,
        name: &str,
        ts: u64,
        of_gap: fn(&Gap) -> u64,
    ) -> Result<Option<Seq>, ReadError> {
        let found = self.look(name, |topic| {
            // What a deleted topic of this name held is no part of its history.
            let gap = topic.gaps.above(topic.marks.origin).find(|gap| of_gap(gap) >= ts);
            (gap.map(|gap| gap.gap_from), topic.history.chunk_since(ts))
        });
        let (gap, chunk) = found.ok_or(ReadError::TopicNotFound)?;
        let block = match chunk {
            Some(Chunk::Extent(extent)) => {
                let blocks = &self.reader.index(&extent)?.blocks;
                let found = blocks.get(blocks.partition_point(|(span, _)| span.last_ts < ts));
                found.map(|&(span, piece)| self.reader.block(&extent, span, piece)).transpose()?
            }
            Some(Chunk::Block(block)) => Some(block),
            None => None,
        };
        let record =
            block.and_then(|it| Some(it.records_above(Seq::ZERO).find(|it| it.ts >= ts)?.seq));
        Ok(gap.into_iter().chain(record).min().map(Seq::previous))
    }
}

impl Topic {
    /// Moves `cursor` down over the old trims just before it. Their times are not known, so they may
    /// lie in the window.
    fn before_untimed(&self, mut cursor: Seq) -> Seq {
        if !self.gaps.old_trims.is_empty() {
            cursor = self.removed.pass_down(cursor);
        }
        let is_untimed = |gap: &Gap| gap.reason == Reason::SourceTrim && gap.written_to_ts == 0;
        let untimed = self
            .gaps
            .above(self.marks.origin)
            .find(is_untimed)
            .filter(|_| cursor <= self.marks.floor);
        untimed.map_or(cursor, |gap| gap.gap_from.previous().min(cursor))
    }

    /// The cursor that has the last `count` records up to `through` above it. Lost records count,
    /// so that a reader who asks for more than is left is told.
    fn before_last(&self, count: u64, through: Seq) -> Seq {
        let floor = self.marks.floor.min(through);
        let mut missing = count.saturating_sub(self.live_between(floor, through));
        let mut low = floor;
        let mut high = through;
        while missing == 0 && low < high {
            let middle = low.plus(high.since(low).div_ceil(2));
            if self.live_between(middle, through) >= count {
                low = middle
            } else {
                high = middle.previous()
            }
        }
        let own = |gap: &&Gap| gap.gap_from > self.marks.origin && gap.gap_from <= floor;
        for gap in self.gaps.all().iter().rev().filter(own) {
            if missing == 0 {
                break;
            }
            let end = gap.gap_to.min(floor);
            let known = gap.missed_estimate.min(end.since(gap.gap_from.previous()));
            low = if missing < known { Seq(end.0 - missing) } else { gap.gap_from.previous() };
            missing = missing.saturating_sub(known);
        }
        low
    }
}
