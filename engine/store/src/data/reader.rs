//! Reading pieces of data files, through a small cache.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use topics_protocol::Seq;

use super::extent::Extent;
use crate::archive::Objects;
use crate::core::{During, StorageError};
use crate::format::{Block, Index, MANIFEST, Piece, Span, codec, decompress};
use crate::platform::{Disk, is_lost_sector};

/// A stretch of a topic's records that stays readable once the store's lock is released.
#[derive(Clone)]
pub(crate) enum Chunk {
    Extent(Arc<Extent>),
    Block(Block),
}

impl Chunk {
    pub fn span(&self) -> Span {
        match self {
            Chunk::Extent(extent) => extent.span(),
            Chunk::Block(block) => block.span,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Cached {
    Index(Arc<Index>),
    Block(Block),
    /// Only eviction takes this for an answer, since every request would otherwise read the same
    /// damage again. A reader of records always tries the disk.
    Unreadable(StorageError),
}

/// A block of an extent, or else its index.
pub(crate) struct ExtentPart {
    pub extent: Arc<Extent>,
    pub block: Option<(Span, Piece)>,
}

impl ExtentPart {
    pub fn span(&self) -> Span {
        self.block.map_or(self.extent.span(), |(span, _)| span)
    }

    fn key(&self) -> CacheKey {
        key(&self.extent, self.block.map_or(self.extent.placement.index, |(_, piece)| piece))
    }
}

/// The last parts that one request has read, which a busy cache may drop before they are used.
#[derive(Default)]
pub(crate) struct Fetched(VecDeque<(CacheKey, Cached)>);

impl Fetched {
    /// Each of eviction's three passes needs an index and a block.
    const KEPT: usize = 6;

    pub fn fetch(&mut self, reader: &DataReader, part: &ExtentPart) {
        self.0.truncate(Self::KEPT - 1);
        self.0.push_front((part.key(), reader.fetch(part)));
    }

    /// The part, if it can be had without the disk.
    pub fn get(&self, reader: &DataReader, part: &ExtentPart) -> Option<Cached> {
        let own = self.0.iter().find(|(key, _)| *key == part.key());
        own.map(|(_, cached)| cached.clone()).or_else(|| reader.cache.get(&part.key()))
    }
}

/// The file's number, and the piece's offset and length.
type CacheKey = (u64, u64, u32);

#[derive(Clone)]
struct BySize;

impl Weighter<CacheKey, Cached> for BySize {
    fn weight(&self, &(_, _, length): &CacheKey, cached: &Cached) -> u64 {
        const ENTRY_BYTES: u64 = 256;
        let decoded_bytes = match cached {
            Cached::Index(_) => 3 * u64::from(length),
            Cached::Block(block) => block.bytes.len() as u64,
            Cached::Unreadable(_) => 0,
        };
        ENTRY_BYTES + decoded_bytes
    }
}

/// Reads and verifies pieces of data files. A file is open only while it is being read, so open
/// files do not grow with the data.
pub(crate) struct DataReader {
    pub disk: Arc<dyn Disk>,
    cache: Cache<CacheKey, Cached, BySize>,
    pub archive: OnceLock<Arc<dyn Objects>>,
    pub healed_pieces: AtomicU64,
    /// Until then, no extent needs to be looked at to say which are damaged.
    pub has_met_damage: AtomicBool,
}

fn key(extent: &Extent, piece: Piece) -> CacheKey {
    (extent.file.number, piece.offset, piece.length)
}

impl DataReader {
    pub fn new(disk: Arc<dyn Disk>, cache_bytes: u64) -> Self {
        let expected_entries = (cache_bytes / (32 << 10)).max(1) as usize;
        DataReader {
            disk,
            cache: Cache::with_weighter(expected_entries, cache_bytes, BySize),
            archive: OnceLock::new(),
            healed_pieces: 0.into(),
            has_met_damage: false.into(),
        }
    }

    pub fn note_damage(&self, extent: &Extent) {
        extent.is_damaged.store(true, Relaxed);
        self.has_met_damage.store(true, Relaxed);
    }

    pub fn fetch(&self, part: &ExtentPart) -> Cached {
        let read = match part.block {
            Some((span, piece)) => self.block(&part.extent, span, piece).map(Cached::Block),
            None => self.index(&part.extent).map(Cached::Index),
        };
        if let Err(damage @ StorageError::Corrupt { .. }) = &read {
            self.cache.insert(part.key(), Cached::Unreadable(damage.clone()));
        }
        read.unwrap_or_else(Cached::Unreadable)
    }

    fn cached_index(&self, extent: &Extent) -> Option<Arc<Index>> {
        match self.cache.get(&key(extent, extent.placement.index))? {
            Cached::Index(index) => Some(index),
            _ => None,
        }
    }

    pub fn index(&self, extent: &Extent) -> Result<Arc<Index>, StorageError> {
        if let Some(index) = self.cached_index(extent) {
            return Ok(index);
        }
        let span = extent.span();
        let piece = extent.placement.index;
        let index: Arc<Index> = codec::take(&mut &self.read(extent, span, piece)?[..])
            .map_err(|problem| unreadable(extent, span, &problem))?;
        self.cache.insert(key(extent, piece), Cached::Index(index.clone()));
        Ok(index)
    }

    fn cached_block(&self, extent: &Extent, piece: Piece) -> Option<Block> {
        match self.cache.get(&key(extent, piece))? {
            Cached::Block(block) => Some(block),
            _ => None,
        }
    }

    pub fn block(&self, extent: &Extent, span: Span, piece: Piece) -> Result<Block, StorageError> {
        if let Some(block) = self.cached_block(extent, piece) {
            return Ok(block);
        }
        let block = self.read_block(extent, span, piece)?;
        self.cache.insert(key(extent, piece), Cached::Block(block.clone()));
        Ok(block)
    }

    /// Reads a block past the cache.
    pub fn read_block(
        &self,
        extent: &Extent,
        span: Span,
        piece: Piece,
    ) -> Result<Block, StorageError> {
        let bytes =
            decompress(self.read(extent, span, piece)?).inspect_err(|_| self.note_damage(extent));
        Ok(Block { span, bytes: bytes.map_err(|problem| unreadable(extent, span, &problem))? })
    }

    /// Gives `visit` each block of `chunk` that reaches above `cursor`, until it returns false. Only
    /// the block where it stops stays cached, so that a scan pushes nothing out, and reuses warm memory.
    pub fn visit(
        &self,
        chunk: &Chunk,
        cursor: Seq,
        mut visit: impl FnMut(&Block) -> bool,
    ) -> Result<bool, StorageError> {
        let extent = match chunk {
            Chunk::Block(block) => return Ok(visit(block)),
            Chunk::Extent(extent) => extent,
        };
        let index = self.index(extent)?;
        let first = index.blocks.partition_point(|(span, _)| span.last_seq <= cursor);
        for &(span, piece) in &index.blocks[first..] {
            let cached = self.cached_block(extent, piece);
            let read = || self.read_block(extent, span, piece);
            let was_cached = cached.is_some();
            let block = cached.map_or_else(read, Ok)?;
            if !visit(&block) {
                if !was_cached {
                    self.cache.insert(key(extent, piece), Cached::Block(block));
                }
                return Ok(false);
            }
            self.cache.remove(&key(extent, piece));
        }
        Ok(true)
    }

    /// The block of `chunk` that holds `seq`.
    pub fn block_with(&self, chunk: Option<Chunk>, seq: Seq) -> Result<Block, StorageError> {
        let mut found = None;
        if let Some(chunk) = chunk {
            self.visit(&chunk, seq.previous(), |block| found.replace(block.clone()).is_some())?;
        }
        found.ok_or_else(|| StorageError::corrupt(MANIFEST, format!("no extent holds seq {seq}")))
    }

    /// Reads a piece from the volume, and checks it.
    pub(crate) fn read_local(
        &self,
        extent: &Extent,
        span: Span,
        piece: Piece,
    ) -> Result<Bytes, StorageError> {
        let name = extent.file.name();
        let mut bytes = vec![0; piece.length as usize];
        let read = self.disk.open(&name).and_then(|file| file.read_at(piece.offset, &mut bytes));
        match read.as_ref().map_err(std::io::Error::kind) {
            Err(ErrorKind::NotFound) => {
                return Err(unreadable(extent, span, "the file is missing"));
            }
            Err(ErrorKind::UnexpectedEof) => return Err(unreadable(extent, span, "it ends early")),
            _ if read.as_ref().is_err_and(is_lost_sector) => {
                return Err(unreadable(extent, span, "the drive cannot read it"));
            }
            _ => read.during("read", &name)?,
        }
        if crc_fast::crc32_iscsi(&bytes) != piece.checksum {
            let problem = format!("the checksum at byte {} does not match", piece.offset);
            return Err(unreadable(extent, span, &problem));
        }
        Ok(bytes.into())
    }
}

pub(crate) fn unreadable(extent: &Extent, span: Span, problem: &str) -> StorageError {
    let first = span.first_seq;
    let last = span.last_seq;
    StorageError::corrupt(&extent.file.name(), format!("seqs {first} to {last}: {problem}"))
}
