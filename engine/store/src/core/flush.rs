//! The step that moves records from memory into data files, writes a checkpoint, and removes the
//! log before it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::checkpoint::Checkpoint;
use super::copying::Copying;
use super::error::StorageError;
use super::manifest::{draft_checkpoint, replace_manifest};
use super::state::State;
use super::store::Store;
use crate::data::{DataFile, Packer};
use crate::format::{Position, SEGMENTS};

/// A quiet store still flushes this often, so that its log goes.
const QUIET_INTERVAL_MS: u64 = 60_000;
/// With this much to give back, it flushes sooner.
const RECLAIM_BYTES: u64 = 1 << 20;
const RECLAIM_INTERVAL_MS: u64 = 5000;
/// Bounds what the rewriter must hold to copy one extent.
const MAX_EXTENT_BLOCKS: usize = 512;

impl Store {
    pub fn flush_is_due(&self) -> bool {
        let state = self.lock();
        let waited_ms = self.clock.now_ms().abs_diff(state.maintenance.last_flush_ms);
        let changed = state.log.end > state.log.flushed || state.maintenance.freed_bytes > 0;
        state.flush_is_pressing()
            || state.maintenance.freed_bytes >= RECLAIM_BYTES && waited_ms >= RECLAIM_INTERVAL_MS
            || state.maintenance.freed_bytes > 0 && self.is_short_of_space(&state)
            || changed && waited_ms >= QUIET_INTERVAL_MS
    }

    /// Moves records from memory to data files, writes a manifest, and removes the log before it.
    /// If it fails before the manifest is replaced, nothing is lost and it can be run again.
    pub fn flush(&self) -> Result<(), StorageError> {
        let mut manifest_files = self.manifest_files.lock();
        let flushed = self.write_checkpoint(&mut manifest_files);
        // Before a waiting write is told, so that it finds the room.
        flushed
            .iter()
            .for_each(|position| self.remove_log_before(self.log_to_keep_from(*position)));
        self.remove_unused_files();
        self.measure_space();
        {
            let mut state = self.lock();
            state.maintenance.flush_error = flushed.clone().err();
            if flushed.is_err() {
                state.request_flush();
            }
            if let Ok(position) = flushed {
                state.log.flushed = position;
                state.maintenance.flushes += 1;
                state.maintenance.bytes_past_backlog_limit = 0;
                state.maintenance.last_flush_ms = self.clock.now_ms();
                state.maintenance.rewrite_wanted = true;
                state.wake_routers();
                state.archive.iter_mut().for_each(|archive| archive.has_files_to_offload = true);
                state.signals.upload.notify_one();
            }
        }
        if let Ok(position) = flushed {
            self.progress.send_modify(|progress| progress.flushed = position);
        }
        flushed.map(drop)
    }

    fn write_checkpoint(
        &self,
        manifest_files: &mut Vec<Arc<DataFile>>,
    ) -> Result<Position, StorageError> {
        // One that ran out of room would take the log's last bytes with it.
        self.check_room_to_flush().or_else(|_| {
            self.drop_dead_files(manifest_files)?;
            self.check_room_to_flush()
        })?;
        let (mut checkpoint, rotated) = {
            let mut writer = self.writer.lock();
            let checkpoint =
                self.write_queued(&mut writer, |state| self.begin_checkpoint(state))?;
            (checkpoint, writer.rotate(&*self.disk))
        };
        // The manifest will start at the new segment, which must therefore be durable first.
        let committed = rotated.and_then(|()| self.commit());
        checkpoint.topics = self.finish_copying();
        committed?;

        let mut packer = Packer::new(self);
        for topic in &mut checkpoint.topics {
            for blocks in std::mem::take(&mut topic.unflushed).chunks(MAX_EXTENT_BLOCKS) {
                let compression = topic.config.compression;
                if let Some(extent) =
                    packer.add(topic.id, blocks.to_vec(), &topic.live_filter, compression)?
                {
                    topic.extents.install(extent);
                }
            }
        }
        packer.install()?;
        checkpoint.header.next_file = self.files.lock().next_number;
        let manifest_bytes = draft_checkpoint(&*self.disk, &checkpoint)?;
        self.lock().volume.manifest_bytes = manifest_bytes;

        // While either manifest might be the one on disk, the files of both are kept.
        let files = checkpoint.files();
        manifest_files.extend(files.iter().cloned());
        replace_manifest(&*self.disk).inspect_err(|error| self.fail(error))?;
        *manifest_files = files;
        Ok(checkpoint.header.log_start)
    }

    fn check_room_to_flush(&self) -> Result<(), StorageError> {
        self.measure_space();
        let state = self.lock();
        state.check_free(state.flush_needs_bytes())
    }

    /// With no room for a new manifest, a file that the old one lists can still go, once the synced
    /// log says that all of its records have.
    fn drop_dead_files(&self, manifest_files: &mut Vec<Arc<DataFile>>) -> Result<(), StorageError> {
        // This list holds one reference, and the list of all files the other.
        let is_dead = |file: &mut Arc<DataFile>| {
            Arc::strong_count(file) == 2 && !file.was_copied.load(Relaxed)
        };
        let dead = Vec::from_iter(manifest_files.extract_if(.., is_dead));
        if !dead.is_empty() {
            self.commit().inspect_err(|_| manifest_files.extend(dead.iter().cloned()))?;
            drop(dead);
            self.remove_unused_files();
        }
        Ok(())
    }

    /// The checkpoint as of the log's end. [`Self::finish_copying`] has its topics.
    fn begin_checkpoint(&self, state: &mut State) -> Checkpoint {
        state.maintenance.flush_requested = false;
        state.maintenance.freed_bytes = 0;
        state.catalog.copying = Some(Copying::of_topics_below(state.catalog.next_id));
        Checkpoint::without_topics(&state.catalog, self.id, state.log.end)
    }

    /// Removes the segments that hold nothing from `position` on.
    pub(crate) fn remove_log_before(&self, position: Position) {
        let starts = SEGMENTS.among(&self.disk.list().unwrap_or_default());
        let old = starts.windows(2).filter(|pair| pair[1] <= position.0);
        old.for_each(|pair| self.remove_file(&SEGMENTS.name(pair[0])));
    }

    pub(crate) fn remove_unused_files(&self) {
        let garbage = self.files.lock().take_garbage();
        garbage.iter().for_each(|file| self.remove_file(&file.name()));
    }

    /// A file that stays only takes space, and the next start tries again.
    pub(crate) fn remove_file(&self, file: &str) {
        match self.disk.remove(file) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(file, %error, "cannot remove a file that is no longer needed");
            }
            _ => {}
        }
    }
}
