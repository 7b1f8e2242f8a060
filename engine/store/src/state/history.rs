use std::collections::VecDeque;
use std::sync::Arc;

use topics_protocol::Seq;

use crate::data::{Extent, Source};
use crate::records::{Block, BlockBuilder, Run, Span, Totals};

/// Where a topic's records are, oldest first: on disk, then in closed blocks that wait for a
/// flush, then in the open block. The first may begin with records that are already evicted.
#[derive(Debug, Default)]
pub(crate) struct History {
    extents: VecDeque<Arc<Extent>>,
    closed: VecDeque<Block>,
    open: BlockBuilder,
    /// The sum of all the spans above.
    stored: Totals,
    closed_bytes: u64,
}

impl History {
    pub fn stored(&self) -> Totals {
        self.stored
    }

    pub fn memory_bytes(&self) -> u64 {
        self.closed_bytes + self.open.memory_bytes() as u64
    }

    pub fn extents(&self) -> Vec<Arc<Extent>> {
        self.extents.iter().cloned().collect()
    }

    pub fn closed_blocks(&self) -> usize {
        self.closed.len()
    }

    pub fn push(&mut self, run: Run<'_>, block_bytes: usize) {
        self.stored = self.stored + run.totals;
        self.open.push(run, block_bytes, |block| {
            self.closed_bytes += block.bytes.len() as u64;
            self.closed.push_back(block);
        });
    }

    /// What holds the seqs above `cursor`, up to `through`.
    pub fn sources(&self, cursor: Seq, through: Seq) -> impl Iterator<Item = Source> {
        let wanted = move |span: Span| span.first_seq <= through && span.last_seq > cursor;
        let first = self.extents.partition_point(|extent| extent.span().last_seq <= cursor);
        let extents = self.extents.range(first..).take_while(move |extent| wanted(extent.span()));
        let first = self.closed.partition_point(|block| block.span.last_seq <= cursor);
        let closed = self.closed.range(first..).take_while(move |block| wanted(block.span));
        let open = self.open.span().filter(|span| wanted(*span)).into_iter();
        let blocks = closed.cloned().chain(open.filter_map(|_| self.open.snapshot()));
        extents.cloned().map(Source::Extent).chain(blocks.map(Source::Block))
    }

    /// Closes the open block, and returns all that is only in memory.
    pub fn unflushed(&mut self) -> Vec<Block> {
        // The buffer goes too, so that an idle topic holds none.
        if let Some(block) = std::mem::take(&mut self.open).seal() {
            self.closed_bytes += block.bytes.len() as u64;
            self.closed.push_back(block);
        }
        self.closed.iter().cloned().collect()
    }

    /// Puts `extent` in the place of the blocks or extents that it was written from. Records may
    /// have been evicted meanwhile.
    pub fn install(&mut self, extent: Arc<Extent>, floor: Seq) {
        let span = extent.span();
        if span.last_seq <= floor {
            return;
        }
        self.drop_closed_through(span.last_seq);
        let first = self.extents.partition_point(|old| old.span().last_seq < span.first_seq);
        let end = self.extents.partition_point(|old| old.span().last_seq <= span.last_seq);
        for old in self.extents.drain(first..end) {
            self.stored = self.stored - old.span().totals;
        }
        self.stored = self.stored + span.totals;
        self.extents.insert(first, extent);
    }

    pub fn drop_through(&mut self, floor: Seq) {
        while let Some(old) = self.extents.pop_front_if(|old| old.span().last_seq <= floor) {
            self.stored = self.stored - old.span().totals;
        }
        self.drop_closed_through(floor);
        if self.open.span().is_none_or(|span| span.last_seq <= floor) {
            let dropped = std::mem::take(&mut self.open).span().map(|span| span.totals);
            self.stored = self.stored - dropped.unwrap_or_default();
        }
    }

    fn drop_closed_through(&mut self, seq: Seq) {
        while let Some(old) = self.closed.pop_front_if(|old| old.span.last_seq <= seq) {
            self.stored = self.stored - old.span.totals;
            self.closed_bytes -= old.bytes.len() as u64;
        }
    }
}
