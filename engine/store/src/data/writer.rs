//! Writing extents into one new data file.

use std::sync::Arc;

use topics_protocol::Compression;

use super::extent::Extent;
use super::files::DataFile;
use crate::core::{During, StorageError};
use crate::format::{
    Block, BlockBuilder, Compressor, DATA_MAGIC, Index, Piece, Placement, Span, TopicId, codec,
    write_tag_table,
};
use crate::platform::{Disk, DiskFile};
use crate::topic::LiveFilter;

const BUFFER_BYTES: usize = 256 << 10;
/// A sync of the log waits at the drive behind any other, so a large file is synced in steps.
pub(crate) const SYNC_STEP_BYTES: u64 = 1 << 20;

/// Writes extents into one new data file.
pub(crate) struct DataWriter {
    file: Arc<DataFile>,
    handle: Arc<dyn DiskFile>,
    buffer: Vec<u8>,
    block_bytes: usize,
    compressor: Compressor,
}

impl DataWriter {
    pub fn create(
        disk: &dyn Disk,
        file: Arc<DataFile>,
        block_bytes: usize,
    ) -> Result<Self, StorageError> {
        let handle = disk.create(&file.name()).during("create", &file.name())?;
        Ok(DataWriter {
            file,
            handle,
            buffer: DATA_MAGIC.to_vec(),
            block_bytes,
            compressor: Compressor::default(),
        })
    }

    /// Writes the records that `live_filter` keeps as one extent. `None` if there are none.
    pub fn add(
        &mut self,
        topic: TopicId,
        blocks: Vec<Block>,
        live_filter: &LiveFilter,
        compression: Compression,
    ) -> Result<Option<Arc<Extent>>, StorageError> {
        let blocks = repack(blocks, live_filter, self.block_bytes);
        let Some(span) = blocks.iter().map(|block| block.span).reduce(Span::then) else {
            return Ok(None);
        };
        debug_assert!(blocks.iter().all(Block::is_as_described));
        let start = self.offset();
        let placed = blocks.iter().map(|block| {
            let compressed =
                (compression == Compression::Zstd).then(|| self.compressor.compress(&block.bytes));
            Ok((block.span, self.put(compressed.flatten().as_deref().unwrap_or(&block.bytes))?))
        });
        let placed = placed.collect::<Result<_, StorageError>>()?;
        let tag_pages = write_tag_table(&blocks, self.block_bytes / 4, |page| self.put(page))?;
        let mut index = Vec::new();
        codec::encode_into(&mut index, &Index { topic, blocks: placed, tag_pages });
        let index = self.put(&index)?;
        let placement = Placement { span, size_bytes: self.offset() - start, index };
        Ok(Some(Arc::new(Extent::new(self.file.clone(), placement))))
    }

    /// Syncs the file. Its name is made durable with the manifest that first lists it.
    pub fn finish(mut self) -> Result<(), StorageError> {
        self.drain()?;
        self.handle.sync().during("sync", &self.file.name())
    }

    fn offset(&self) -> u64 {
        self.file.size_bytes() + self.buffer.len() as u64
    }

    fn put(&mut self, bytes: &[u8]) -> Result<Piece, StorageError> {
        let length = bytes.len() as u32;
        let checksum = crc_fast::crc32_iscsi(bytes);
        let piece = Piece { offset: self.offset(), length, checksum };
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES {
            let steps = self.file.size_bytes() / SYNC_STEP_BYTES;
            self.drain()?;
            if self.file.size_bytes() / SYNC_STEP_BYTES > steps {
                self.handle.sync().during("sync", &self.file.name())?;
            }
        }
        Ok(piece)
    }

    fn drain(&mut self) -> Result<(), StorageError> {
        let written = self.handle.write_at(self.file.size_bytes(), &self.buffer);
        written.during("write", &self.file.name())?;
        self.file.grow(self.buffer.len() as u64);
        self.buffer.clear();
        Ok(())
    }
}

/// Drops dead records and joins small blocks. A large, wholly live block is kept as it is.
fn repack(blocks: Vec<Block>, live_filter: &LiveFilter, block_bytes: usize) -> Vec<Block> {
    let mut packed = Vec::new();
    let mut builder = BlockBuilder::default();
    for block in blocks {
        if live_filter.keeps_all(block.span.first_seq, block.span.last_seq)
            && block.bytes.len() >= block_bytes / 2
        {
            packed.extend(builder.seal());
            packed.push(block);
            continue;
        }
        for stamped in block.records_above(live_filter.floor).filter(|it| live_filter.keeps(it.seq))
        {
            builder.push(stamped.as_run(), block_bytes, |block| packed.push(block));
        }
    }
    packed.extend(builder.seal());
    packed
}
