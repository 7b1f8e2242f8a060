//! Where a topic's records are. A *chunk* is an extent on disk or a block in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use topics_protocol::Seq;

use super::extents::Extents;
use crate::data::{Chunk, Extent};
use crate::format::{Block, BlockBuilder, Run, SeqSet, Span};

/// Where a topic's records are, oldest first: on disk, then in closed blocks that wait for a
/// flush, then in the open block. Each holds a live record, and may hold dead ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    extents: Extents,
    closed: VecDeque<Block>,
    open: BlockBuilder,
    closed_bytes: u64,
}

impl History {
    pub fn memory_bytes(&self) -> u64 {
        self.closed_bytes + self.open.memory_bytes() as u64
    }

    pub fn extents(&self) -> &Extents {
        &self.extents
    }

    pub fn only_extents(&self) -> History {
        History { extents: self.extents.clone(), ..History::default() }
    }

    pub fn closed_blocks(&self) -> usize {
        self.closed.len()
    }

    pub fn oldest_in_memory(&self) -> Option<Span> {
        self.closed.front().map(|block| block.span).or(self.open.span())
    }

    /// The chunk that holds the first record of this time or later.
    pub fn chunk_since(&self, ts: u64) -> Option<Chunk> {
        let extent = self.extents.first_since(ts).cloned().map(Chunk::Extent);
        extent.or_else(|| self.first_block(|span| span.last_ts >= ts).map(Chunk::Block))
    }

    /// The first chunk that reaches above `cursor`.
    pub fn chunk_above(&self, cursor: Seq) -> Option<Chunk> {
        let extent = self.extents.first_above(cursor).cloned().map(Chunk::Extent);
        extent.or_else(|| self.first_block(|span| span.last_seq > cursor).map(Chunk::Block))
    }

    /// `is_wanted` must also hold for every block after the first for which it does.
    fn first_block(&self, is_wanted: impl Fn(Span) -> bool) -> Option<Block> {
        let closed = self.closed.get(self.closed.partition_point(|block| !is_wanted(block.span)));
        closed.cloned().or_else(|| {
            self.open.span().filter(|span| is_wanted(*span)).and_then(|_| self.open.snapshot())
        })
    }

    pub fn push(&mut self, run: Run<'_>, block_bytes: usize) {
        self.open.push(run, block_bytes, |block| {
            self.closed_bytes += block.bytes.len() as u64;
            self.closed.push_back(block);
        });
    }

    /// What holds the seqs above `cursor`, up to `through`, to be read once the lock is released.
    pub fn chunks(&self, cursor: Seq, through: Seq) -> Chunks {
        let is_wanted = |span: Span| span.first_seq <= through && span.last_seq > cursor;
        let first = self.closed.partition_point(|block| block.span.last_seq <= cursor);
        let closed = self.closed.range(first..).take_while(|block| is_wanted(block.span));
        let open = self
            .open
            .span()
            .filter(|span| is_wanted(*span))
            .and_then(|_| self.open.snapshot_above(cursor));
        let needs_extents =
            self.extents.first_above(cursor).is_some_and(|first| is_wanted(first.span()));
        Chunks {
            extents: if needs_extents { self.extents.clone() } else { Extents::default() },
            blocks: closed.cloned().chain(open).collect(),
            cursor,
            through,
        }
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
        self.drop_closed_while(|old| old.first_seq <= extent.span().last_seq);
        self.extents.install(extent);
    }

    /// Drops what lies wholly at or below `floor`.
    pub fn drop_through(&mut self, floor: Seq) {
        while let Some(oldest) = self.extents.first_above(Seq::ZERO).map(|oldest| oldest.span())
            && oldest.last_seq <= floor
        {
            self.extents.remove(oldest);
        }
        self.drop_closed_while(|old| old.last_seq <= floor);
        if self.open.span().is_none_or(|span| span.last_seq <= floor) {
            self.open = BlockBuilder::default();
        }
    }

    /// Drops the chunks that hold one of `seqs` and that `keep` turns down. It looks at no other
    /// extent, so that an ack costs the same however long the backlog is.
    pub fn retain_touched(&mut self, seqs: &SeqSet, keep: impl Fn(Span) -> bool) {
        let Some((first, last)) = seqs.bounds() else { return };
        let mut next = Some(first);
        while let Some(span) =
            next.and_then(|seq| Some(self.extents.first_above(seq.previous())?.span()))
        {
            if !keep(span) {
                self.extents.remove(span);
            }
            next = seqs.first_above(span.last_seq);
        }

        let start = self.closed.partition_point(|block| block.span.last_seq < first);
        let end = self.closed.partition_point(|block| block.span.first_seq <= last);
        let mut kept_end = start;
        for at in start..end {
            if keep(self.closed[at].span) {
                self.closed.swap(kept_end, at);
                kept_end += 1;
            }
        }
        for dropped in self.closed.drain(kept_end..end) {
            self.closed_bytes -= dropped.bytes.len() as u64;
        }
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

/// The chunks that held a range of seqs at one moment. They stay readable whatever happens to the topic.
#[derive(Default)]
pub(crate) struct Chunks {
    extents: Extents,
    blocks: Vec<Block>,
    cursor: Seq,
    through: Seq,
}

impl Chunks {
    /// Oldest first. The store's lock must be free.
    pub fn iter(&self) -> impl Iterator<Item = Chunk> {
        let extents = self.extents.above(self.cursor);
        let extents = extents.take_while(|extent| extent.span().first_seq <= self.through);
        extents.cloned().map(Chunk::Extent).chain(self.blocks.iter().cloned().map(Chunk::Block))
    }

    /// The topic's extents that reach above `cursor`, beyond the range too. The store's lock must be free.
    pub fn extents_above(&self, cursor: Seq) -> impl Iterator<Item = &Arc<Extent>> {
        self.extents.above(cursor)
    }

    /// The chunk that holds `seq`, which must be in the range.
    pub fn holding(&self, seq: Seq) -> Option<Chunk> {
        let extent = self.extents.first_above(seq.previous()).cloned().map(Chunk::Extent);
        let block = self.blocks.get(self.blocks.partition_point(|block| block.span.last_seq < seq));
        extent.or_else(|| block.cloned().map(Chunk::Block))
    }
}
