//! Finding records by their tag, their time or their seq, without reading all that lies between them.

use topics_protocol::{Seq, TagMatch};

use super::extent::Extent;
use super::reader::{Chunk, DataReader, unreadable};
use crate::core::StorageError;
use crate::format::{
    Block, StampedRecord, for_each_tag, search_tag_page, search_time_page, tag_pages_for,
    time_pages_from,
};
use crate::topic::Chunks;

/// A match that fills more pages of an extent's table is in most of its blocks anyway.
const MAX_RARE_PAGES: usize = 8;

impl DataReader {
    /// Gives `found` the seq and size of each of the chunk's records that has a matching tag, in no order.
    /// Of an extent it reads the tag table, and no block.
    pub fn find_tagged(
        &self,
        chunk: &Chunk,
        wanted: &TagMatch,
        found: &mut impl FnMut(Seq, u64),
    ) -> Result<(), StorageError> {
        match chunk {
            Chunk::Extent(extent) => {
                let span = extent.span();
                tag_pages_for(&self.index(extent)?.tag_pages, wanted).try_for_each(|piece| {
                    search_tag_page(&self.read(extent, span, piece)?, wanted, found)
                        .map_err(|problem| unreadable(extent, span, &problem))
                })
            }
            Chunk::Block(block) => {
                (block.records_above(Seq::ZERO))
                    .filter(|stamped| stamped.record.tag.is_some_and(|it| wanted.matches(it)))
                    .for_each(|stamped| found(stamped.seq, stamped.record.size_bytes()));
                Ok(())
            }
        }
    }

    /// Gives `found` each tag of the chunk, at least once.
    pub fn find_tags(
        &self,
        chunk: &Chunk,
        found: &mut impl FnMut(&[u8]),
    ) -> Result<(), StorageError> {
        match chunk {
            Chunk::Extent(extent) => self.index(extent)?.tag_pages.iter().try_for_each(|page| {
                for_each_tag(&self.read(extent, extent.span(), page.piece)?, found)
                    .map_err(|problem| unreadable(extent, extent.span(), &problem))
            }),
            Chunk::Block(block) => {
                block
                    .records_above(Seq::ZERO)
                    .filter_map(|stamped| stamped.record.tag)
                    .for_each(found);
                Ok(())
            }
        }
    }

    /// Whether the tag table is a quicker way to the matching records than the blocks are.
    pub fn is_rare_in(&self, extent: &Extent, wanted: &TagMatch) -> Result<bool, StorageError> {
        Ok(tag_pages_for(&self.index(extent)?.tag_pages, wanted).nth(MAX_RARE_PAGES).is_none())
    }

    /// Gives `found` the time and seq of the chunk's scheduled jobs, leaving out most that are due before `from_ms`.
    /// When it returns false, it wants none that come after that one.
    pub fn find_scheduled(
        &self,
        chunk: &Chunk,
        from_ms: u64,
        found: &mut impl FnMut(u64, Seq) -> bool,
    ) -> Result<(), StorageError> {
        match chunk {
            Chunk::Extent(extent) => {
                let span = extent.span();
                for piece in time_pages_from(&self.index(extent)?.tag_pages, from_ms) {
                    let wants_more = search_time_page(&self.read(extent, span, piece)?, found);
                    if !wants_more.map_err(|problem| unreadable(extent, span, &problem))? {
                        break;
                    }
                }
            }
            Chunk::Block(block) => {
                let times =
                    block.records_above(Seq::ZERO).filter_map(|it| Some((it.due_ms()?, it.seq)));
                times.for_each(|(due_ms, seq)| _ = found(due_ms, seq));
            }
        }
        Ok(())
    }

    /// Gives `found` the records with these seqs, which ascend. It stops at one that cannot be read.
    pub fn read_each(
        &self,
        chunks: &Chunks,
        mut seqs: &[Seq],
        mut found: impl FnMut(&StampedRecord<'_>),
    ) -> Result<(), StorageError> {
        while let Some(&first) = seqs.first() {
            let mut take = |block: &Block| {
                for stamped in block.records_above(first.previous()) {
                    match seqs {
                        [] => break,
                        [next, rest @ ..] if *next == stamped.seq => {
                            found(&stamped);
                            seqs = rest;
                        }
                        _ => {}
                    }
                }
                // A long run of seqs is read as a scan is, which leaves the cache alone.
                seqs.first() == Some(&block.span.last_seq.next())
            };
            chunks
                .holding(first)
                .map(|chunk| self.visit(&chunk, first.previous(), &mut take))
                .transpose()?;
            if seqs.first() == Some(&first) {
                return Err(StorageError::corrupt("a block", format!("it lacks seq {first}")));
            }
        }
        Ok(())
    }
}
