//! The volume as a cache of the archive: which data files leave it, and which are fetched.
//!
//! A successor starts with no data file, and fetches them newest first. With offloading, old files
//! leave the volume once a checkpoint in the archive lists them. A file that is not on the volume is
//! read from the archive, a piece at a time.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::archiver::Archiver;
use super::error::ArchiveError;
use super::objects::Objects;
use crate::core::During;
use crate::data::DataFile;
use crate::format::DOWNLOAD_DRAFT;
use crate::platform::{Disk, Space, run_blocking};

/// With offloading, this part of the volume is kept free. Files are fetched only while half as much
/// again is, so that none goes back and forth.
const FREE_PART: u64 = 4;
const DOWNLOAD_BYTES: u64 = 4 << 20;

impl Archiver {
    /// Each data file that is in use, with the time of its newest record, oldest first.
    fn files_by_age(&self) -> Vec<(u64, Arc<DataFile>)> {
        let mut files = BTreeMap::new();
        self.store.for_each_topic_on_disk(|topic| {
            for extent in topic.history.extents().iter() {
                let (newest_ts, _) =
                    files.entry(extent.file.number).or_insert((0, extent.file.clone()));
                *newest_ts = extent.span().last_ts.max(*newest_ts);
            }
        });
        let mut files = Vec::from_iter(files.into_values());
        files.sort_by_key(|(newest_ts, _)| *newest_ts);
        files
    }

    /// The age at which files leave the volume, unless they are all to come back.
    fn offload_after_ms(&self) -> Option<u64> {
        self.options.offload_after_ms.filter(|_| self.with_state(|archive| archive.offloads))
    }

    /// Stops offloading, so that every file comes back to the volume, or lets it go on.
    pub fn set_recall(&self, recalls: bool) {
        self.with_state(|archive| {
            archive.offloads = !recalls && self.options.offload_after_ms.is_some()
        });
    }

    fn is_old(&self, newest_ts: u64, after_ms: u64) -> bool {
        newest_ts.saturating_add(after_ms) <= self.store.clock.now_ms()
    }

    /// Removes from the volume the archived files that are old, and more while it is short of space.
    pub fn offload(&self) {
        let Some(after_ms) = self.offload_after_ms() else { return };
        let store = &self.store;
        store.measure_space();
        let Space { mut free_bytes, total_bytes } = store.lock().volume.space;
        for (newest_ts, file) in self.files_by_age() {
            let must_go = self.is_old(newest_ts, after_ms) || free_bytes < total_bytes / FREE_PART;
            if must_go && file.is_archived.load(Relaxed) && file.is_local.swap(false, Relaxed) {
                store.remove_file(&file.name());
                free_bytes = free_bytes.saturating_add(file.size_bytes());
            }
        }
        store.measure_space();
        let flushes = store.lock().maintenance.flushes;
        let has_more = store.files.lock().all().any(|file| file.is_local.load(Relaxed));
        let mut state = store.lock();
        let has_more = has_more || state.maintenance.flushes != flushes;
        state.archive.iter_mut().for_each(|archive| archive.has_files_to_offload = has_more);
        drop(state);
        store.progress.send_modify(|progress| progress.offloads += 1);
    }

    /// The files that belong on the volume and are not there, newest first.
    fn files_to_fetch(&self) -> Vec<Weak<DataFile>> {
        if self.store.files.lock().archive_only_bytes() == 0 {
            return Vec::new();
        }
        let after_ms = self.offload_after_ms();
        let is_wanted = |(newest_ts, file): &(u64, Arc<DataFile>)| {
            !file.is_local.load(Relaxed)
                && after_ms.is_none_or(|after_ms| !self.is_old(*newest_ts, after_ms))
        };
        self.files_by_age()
            .into_iter()
            .rev()
            .filter(is_wanted)
            .map(|(_, file)| Arc::downgrade(&file))
            .collect()
    }

    fn has_room_for(&self, bytes: u64) -> bool {
        self.store.measure_space();
        let is_cache = self.offload_after_ms().is_some();
        let state = self.store.lock();
        let kept_free =
            if is_cache { state.volume.space.total_bytes / FREE_PART / 2 * 3 } else { 0 };
        state.free_bytes() > bytes.saturating_add(kept_free)
            && !self.store.lacks_space_for(&state, bytes)
    }

    /// Fetches the files that belong on the volume. It says whether they all are there now, or are
    /// left in the archive on purpose. False means that the volume is too small.
    pub async fn fill(&self) -> Result<bool, ArchiveError> {
        for file in self.store.run_blocking(|| self.files_to_fetch()) {
            let Some(file) = file.upgrade() else { continue };
            if !self.store.run_blocking(|| self.has_room_for(file.size_bytes())) {
                return Ok(self.offload_after_ms().is_some());
            }
            let fetched = download(
                &*self.objects,
                &*self.store.disk,
                &file.object_name(),
                (&file.name(), file.size_bytes()),
            )
            .await;
            fetched.inspect_err(|_| self.store.remove_file(DOWNLOAD_DRAFT))?;
            file.is_local.store(true, Relaxed);
        }
        Ok(true)
    }
}

/// Copies a data file from the archive. It gets its name only once it is whole and synced.
pub(crate) async fn download(
    objects: &dyn Objects,
    disk: &dyn Disk,
    object: &str,
    (name, size_bytes): (&str, u64),
) -> Result<(), ArchiveError> {
    let draft = disk.create(DOWNLOAD_DRAFT).during("create", DOWNLOAD_DRAFT)?;
    for offset in (0..size_bytes).step_by(DOWNLOAD_BYTES as usize) {
        let end = size_bytes.min(offset + DOWNLOAD_BYTES);
        let bytes = objects.get(object, Some(offset..end)).await?;
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == end - offset);
        let bytes =
            bytes.ok_or_else(|| ArchiveError::damaged(object, "it is missing, or ends early"))?;
        // A sync of the log waits at the drive behind any other, so this one is done in steps.
        run_blocking(disk, || draft.write_at(offset, &bytes).and_then(|()| draft.sync()))
            .during("write", name)?;
    }
    Ok(run_blocking(disk, || disk.rename(DOWNLOAD_DRAFT, name).and_then(|()| disk.sync()))
        .during("rename", name)?)
}
