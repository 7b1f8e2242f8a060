use std::collections::VecDeque;
use std::sync::Arc;

use topics_protocol::Seq;

use crate::data::{Chunk, Extent};
use crate::format::{Block, BlockBuilder, Run, Span};

/// Where a topic's records are, oldest first: on disk, then in closed blocks that wait for a
/// flush, then in the open block. Each holds a live record, and may hold dead ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    extents: VecDeque<Arc<Extent>>,
    closed: VecDeque<Block>,
    open: BlockBuilder,
    closed_bytes: u64,
    extent_bytes: u64,
}

impl History {
    pub fn memory_bytes(&self) -> u64 {
        self.closed_bytes + self.open.memory_bytes() as u64
    }

    pub fn extent_bytes(&self) -> u64 {
        self.extent_bytes
    }

    pub fn extents(&self) -> Vec<Arc<Extent>> {
        self.extents.iter().cloned().collect()
    }

    pub fn extent_above(&self, cursor: Seq) -> Option<Arc<Extent>> {
        self.extents.get(self.extents.partition_point(|it| it.span().last_seq <= cursor)).cloned()
    }

    pub fn closed_blocks(&self) -> usize {
        self.closed.len()
    }

    pub fn oldest_in_memory(&self) -> Option<Span> {
        self.closed.front().map(|block| block.span).or(self.open.span())
    }

    /// What holds the first record of this time or later.
    pub fn chunk_from(&self, ts: u64) -> Option<Chunk> {
        let extent = self.extents.get(self.extents.partition_point(|it| it.span().last_ts < ts));
        let block = || {
            let closed = self.closed.get(self.closed.partition_point(|it| it.span.last_ts < ts));
            let open = || {
                self.open.span().filter(|it| it.last_ts >= ts).and_then(|_| self.open.snapshot())
            };
            closed.cloned().or_else(open).map(Chunk::Block)
        };
        extent.cloned().map(Chunk::Extent).or_else(block)
    }

    pub fn push(&mut self, run: Run<'_>, block_bytes: usize) {
        self.open.push(run, block_bytes, |block| {
            self.closed_bytes += block.bytes.len() as u64;
            self.closed.push_back(block);
        });
    }

    /// What holds the seqs above `cursor`, up to `through`.
    pub fn chunks(&self, cursor: Seq, through: Seq) -> impl Iterator<Item = Chunk> {
        let wanted = move |span: Span| span.first_seq <= through && span.last_seq > cursor;
        let first = self.extents.partition_point(|extent| extent.span().last_seq <= cursor);
        let extents = self.extents.range(first..).take_while(move |extent| wanted(extent.span()));
        let first = self.closed.partition_point(|block| block.span.last_seq <= cursor);
        let closed = self.closed.range(first..).take_while(move |block| wanted(block.span));
        let open = self.open.span().filter(|span| wanted(*span)).into_iter();
        let blocks = closed.cloned().chain(open.filter_map(|_| self.open.snapshot()));
        extents.cloned().map(Chunk::Extent).chain(blocks.map(Chunk::Block))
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

    /// Puts `extent` in the place of the blocks or extents that it overlaps.
    pub fn install(&mut self, extent: Arc<Extent>) {
        let span = extent.span();
        self.drop_closed_while(|old| old.first_seq <= span.last_seq);
        let first = self.extents.partition_point(|old| old.span().last_seq < span.first_seq);
        let end = self.extents.partition_point(|old| old.span().first_seq <= span.last_seq);
        self.extent_bytes += extent.placement.size_bytes;
        self.extent_bytes -=
            self.extents.drain(first..end).map(|old| old.placement.size_bytes).sum::<u64>();
        self.extents.insert(first, extent);
    }

    pub fn drop_through(&mut self, floor: Seq) {
        while let Some(old) = self.extents.pop_front_if(|old| old.span().last_seq <= floor) {
            self.extent_bytes -= old.placement.size_bytes;
        }
        self.drop_closed_while(|old| old.last_seq <= floor);
        self.retain_open(|span| span.last_seq > floor);
    }

    /// Drops, of what overlaps `first..=last`, all that `keep` turns down.
    pub fn retain_within(&mut self, first: Seq, last: Seq, keep: impl Fn(Span) -> bool) {
        let dropped = take_within(&mut self.extents, |extent| extent.span(), first, last, &keep);
        self.extent_bytes -= dropped.iter().map(|extent| extent.placement.size_bytes).sum::<u64>();
        let dropped = take_within(&mut self.closed, |block| block.span, first, last, &keep);
        self.closed_bytes -= dropped.iter().map(|block| block.bytes.len() as u64).sum::<u64>();
        self.retain_open(keep);
    }

    fn retain_open(&mut self, keep: impl Fn(Span) -> bool) {
        if !self.open.span().is_some_and(keep) {
            self.open = BlockBuilder::default();
        }
    }

    fn drop_closed_while(&mut self, gone: impl Fn(Span) -> bool) {
        while let Some(old) = self.closed.pop_front_if(|old| gone(old.span)) {
            self.closed_bytes -= old.bytes.len() as u64;
        }
    }
}

/// Looks only at the overlap, so that an ack costs the same however long the backlog is.
fn take_within<T>(
    list: &mut VecDeque<T>,
    span: impl Fn(&T) -> Span,
    first: Seq,
    last: Seq,
    keep: impl Fn(Span) -> bool,
) -> Vec<T> {
    let start = list.partition_point(|item| span(item).last_seq < first);
    let end = list.partition_point(|item| span(item).first_seq <= last);
    let mut kept = start;
    for at in start..end {
        if keep(span(&list[at])) {
            list.swap(kept, at);
            kept += 1;
        }
    }
    list.drain(kept..end).collect()
}
