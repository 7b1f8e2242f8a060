//! Deciding which file each new extent goes into.

use std::sync::Arc;

use topics_protocol::Compression;

use super::extent::Extent;
use super::writer::DataWriter;
use crate::core::{StorageError, Store, TOPICS_PER_LOCK};
use crate::format::{Block, TopicId};
use crate::topic::LiveFilter;

/// An extent of this many blocks is large: it gets a file to itself and is never merged.
pub(crate) const LARGE_BLOCKS: usize = 16;

/// Puts new extents into files. A busy topic's file can later go whole; quiet topics share one,
/// because syncing hundreds of small files costs many times more than syncing one.
pub(crate) struct Packer<'a> {
    store: &'a Store,
    shared: Option<DataWriter>,
    written: Vec<(TopicId, Arc<Extent>)>,
}

impl<'a> Packer<'a> {
    pub fn new(store: &'a Store) -> Self {
        Packer { store, shared: None, written: Vec::new() }
    }

    fn new_file(&self) -> Result<DataWriter, StorageError> {
        let file = self.store.files.lock().allocate(self.store.start_id);
        DataWriter::create(&*self.store.disk, file, self.store.options.block_bytes)
    }

    /// Writes the records that `live_filter` keeps as one extent.
    pub fn add(
        &mut self,
        topic: TopicId,
        blocks: Vec<Block>,
        live_filter: &LiveFilter,
        compression: Compression,
    ) -> Result<Option<Arc<Extent>>, StorageError> {
        let size_bytes: usize = blocks.iter().map(|block| block.bytes.len()).sum();
        let large = size_bytes >= LARGE_BLOCKS * self.store.options.block_bytes;
        let reused = if large { None } else { self.shared.take() };
        let mut writer = reused.map_or_else(|| self.new_file(), Ok)?;
        let extent = writer.add(topic, blocks, live_filter, compression)?;
        if large {
            writer.finish()?
        } else {
            self.shared = Some(writer)
        }
        self.written.extend(extent.clone().map(|extent| (topic, extent)));
        Ok(extent)
    }

    /// Syncs the files, and then has topics read from them.
    pub fn install(self) -> Result<(), StorageError> {
        self.shared.map_or(Ok(()), DataWriter::finish)?;
        for batch in self.written.chunks(TOPICS_PER_LOCK) {
            let mut state = self.store.lock();
            for (id, extent) in batch {
                state.catalog.update(*id, |topic| topic.install(extent.clone()));
            }
        }
        Ok(())
    }
}
