//! Shipping the log and checkpoints.
//!
//! The two run side by side, so that an awaited write never waits behind the upload of a data file. An
//! engine that has fallen behind skips the log that it no longer has, and ships its next checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use futures::{StreamExt, TryStreamExt, stream};

use super::archiver::Archiver;
use super::chain::ChainWriter;
use super::error::ArchiveError;
use crate::core::{During, StorageError, Store, read_manifest};
use crate::data::DataFile;
use crate::format::{
    BadManifest, CHAIN_HINT, ChainBase, ChainContents, DATA_FILES, DATA_FOLDER, Entry,
    FRAME_HEADER_BYTES, FrameHeader, LinkKind, ManifestDecoder, Position, SEGMENTS,
    data_object_name, whole_frames,
};
use crate::log::Segment;
use crate::platform::DiskFile;

/// A piece of log is no larger, unless one frame is.
const PIECE_BYTES: u64 = 8 << 20;
/// The log after the archive's checkpoint is at most so many flushes, and about so many links. That
/// bounds a successor's memory and its time to ready.
const MAX_TAIL_FLUSHES: u64 = 4;
const MAX_TAIL_LINKS: usize = 1000;
/// A flush leaves at most so many flushes' worth of log that is still to be shipped.
pub(crate) const MAX_KEPT_FLUSHES: u64 = 3;
/// Open files keep their space when the store removes them, so only so many are opened ahead.
const MAX_OPEN_FILES: usize = 32;
const UPLOADS_AT_ONCE: usize = 3;
const HINT_EVERY_LINKS: u64 = 64;

/// What is known of the archive's data files.
#[derive(Default)]
pub(crate) struct Uploads {
    /// The names of those that are there. `None` until they have been listed.
    pub present: Option<BTreeSet<String>>,
    /// The names of those that the archive's newest checkpoint lists, or may list.
    pub in_checkpoint: BTreeSet<String>,
    /// How many flushes the store had made when its manifest was last found to be in the archive.
    pub shipped_flushes: Option<u64>,
    hinted_link: u64,
}

/// The manifest that is on the volume, and its data files.
struct LocalCheckpoint {
    manifest: Vec<u8>,
    log_start: Position,
    files: Vec<Weak<DataFile>>,
    names: BTreeSet<String>,
}

impl Archiver {
    /// Resolves when somebody waits for the log to be shipped, or much of it has gathered.
    pub async fn log_is_wanted(&self) {
        let signals = self.store.lock().signals.clone();
        signals.ship.notified().await;
    }

    /// Resolves after the next flush.
    pub async fn checkpoint_is_wanted(&self) {
        let signals = self.store.lock().signals.clone();
        signals.upload.notified().await;
    }

    /// Resolves once the log is synced. After that, even the records of a `memory` topic can be shipped.
    pub async fn sync(&self) -> Result<(), ArchiveError> {
        Ok(self.store.synced().due().await?)
    }

    /// Ships one piece of the synced log, and says whether it did.
    pub async fn ship_log(&self) -> Result<bool, ArchiveError> {
        self.with_chain(async |chain| {
            let ChainContents { base, log_end: start } = chain.tip.contents;
            let max_tail_bytes = MAX_TAIL_FLUSHES * self.store.options.flush_bytes;
            if base.is_none_or(|base| start.since(base.log_start) > max_tail_bytes) {
                return Ok(false);
            }
            // Log that is not synced could be taken back by a power cut, and its seqs be issued again.
            let end = self.store.lock().log.synced;
            let ts = self.store.clock.now_ms();
            if end <= start {
                return Ok(false);
            }
            let piece = self.store.run_blocking(|| self.read_log(start, end))?;
            if piece.is_empty() {
                self.replace_missing_log(start);
                return Ok(false);
            }
            chain.prepare(
                LinkKind::Log { start },
                ChainContents { base, log_end: start.plus(piece.len()) },
                ts,
                &piece,
            );
            chain.send(&*self.objects).await?;
            if chain.log_links.len() % MAX_TAIL_LINKS == 0 {
                self.store.lock().request_flush();
            }
            Ok(true)
        })
        .await
    }

    /// The log from `start` on has been removed, or is damaged. A later checkpoint must stand in for it.
    fn replace_missing_log(&self, start: Position) {
        let mut state = self.store.lock();
        if state.log.flushed <= start {
            state.request_flush();
        }
        state.signals.upload.notify_one();
    }

    /// Whole frames from `start` on, out of one segment. It is empty if there are none to be had.
    fn read_log(&self, start: Position, end: Position) -> Result<Vec<u8>, StorageError> {
        let Some((segment, available)) = self.segment_at(start)? else { return Ok(Vec::new()) };
        let available = available.min(end.since(start));
        let read = |length: u64| {
            let mut bytes = vec![0; length.min(available) as usize];
            segment
                .file
                .read_at(start.since(segment.start), &mut bytes)
                .reading(&segment.name)
                .map(|()| bytes)
        };
        let mut bytes = read(PIECE_BYTES)?;
        if let Some(first) = FrameHeader::parse(&bytes, self.store.id, start)
            && FRAME_HEADER_BYTES + first.body_bytes > bytes.len()
        {
            bytes = read((FRAME_HEADER_BYTES + first.body_bytes) as u64)?;
        }
        bytes.truncate(whole_frames(&bytes, self.store.id, start));
        Ok(bytes)
    }

    /// The segment that holds `position`, and how many bytes it has from there on.
    fn segment_at(&self, position: Position) -> Result<Option<(Segment, u64)>, StorageError> {
        let rest_of = |segment: Segment| {
            let size_bytes = segment.file.size().during("read", &segment.name)?;
            let rest = segment.start.plus(size_bytes as usize).since(position);
            Ok::<_, StorageError>(
                (segment.start <= position && rest > 0).then_some((segment, rest)),
            )
        };
        let mut last = self.segment.lock();
        if let Some(found) = last.clone().map_or(Ok(None), rest_of)? {
            return Ok(Some(found));
        }
        *last = None;
        self.store.remove_shipped_log();
        let names = self.store.disk.list().during("list", "the data directory")?;
        let Some(start) = SEGMENTS.among(&names).into_iter().rfind(|start| *start <= position.0)
        else {
            return Ok(None);
        };
        let name = SEGMENTS.name(start);
        let file = match self.store.disk.open(&name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.during("open", &name)?,
        };
        let found = rest_of(Segment { start: Position(start), name, file })?;
        *last = found.as_ref().map(|(segment, _)| segment.clone());
        Ok(found)
    }

    /// Uploads data files that the archive lacks, and once it has them all, the manifest that lists
    /// them. It says whether it got anywhere, and is then worth calling again.
    pub async fn ship_checkpoint(&self) -> Result<bool, ArchiveError> {
        self.join().await?;
        let mut uploads = self.uploads.lock().await;
        let flushes = self.store.lock().maintenance.flushes;
        if uploads.shipped_flushes == Some(flushes) {
            return Ok(false);
        }
        let local = self.store.run_blocking(|| self.local_checkpoint())?;
        // Should the log have been skipped, it goes on from here.
        self.with_state(|archive| {
            if archive
                .keep_log_from
                .plus((MAX_KEPT_FLUSHES * self.store.options.flush_bytes) as usize)
                < local.log_start
            {
                archive.keep_log_from = local.log_start;
            }
        });
        let uploaded = self.upload_files(&mut uploads, &local).await;
        match uploaded.inspect_err(|error| self.note_failure(error))? {
            Uploaded::All => {}
            Uploaded::Some => return Ok(true),
            Uploaded::None => return Ok(false),
        }
        uploads.in_checkpoint.extend(local.names.iter().cloned());
        let Some(link) =
            self.with_chain(async |chain| self.link_checkpoint(chain, &local).await).await?
        else {
            return Ok(false);
        };
        self.with_state(|archive| archive.has_lost_objects = false);
        local
            .files
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|file| file.is_archived.store(true, Relaxed));
        uploads.in_checkpoint = local.names;
        uploads.shipped_flushes = Some(flushes);
        self.store.lock().signals.ship.notify_one();
        if link >= uploads.hinted_link + HINT_EVERY_LINKS
            && self.objects.put(CHAIN_HINT, link.to_string().into()).await.is_ok()
        {
            uploads.hinted_link = link;
        }
        Ok(true)
    }

    fn local_checkpoint(&self) -> Result<LocalCheckpoint, StorageError> {
        // With this lock no flush is under way, so the manifest is one that a power cut cannot take back.
        let files = self.store.manifest_files.lock();
        let manifest = read_manifest(&*self.store.disk)?;
        let decoded = ManifestDecoder::new(&manifest)?;
        let log_start = decoded.header.log_start;
        let names = listed_objects(decoded)?.into_keys().collect();
        Ok(LocalCheckpoint {
            manifest,
            log_start,
            files: files.iter().map(Arc::downgrade).collect(),
            names,
        })
    }

    async fn upload_files(
        &self,
        uploads: &mut Uploads,
        local: &LocalCheckpoint,
    ) -> Result<Uploaded, ArchiveError> {
        let present = match &mut uploads.present {
            Some(present) => present,
            unknown => unknown.insert(
                self.objects
                    .list(DATA_FOLDER, None)
                    .await?
                    .into_iter()
                    .map(|object| object.name)
                    .collect(),
            ),
        };
        let missing = local.names.difference(present).count();
        let mut batch = Vec::new();
        let mut lost = 0;
        for file in local
            .files
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|file| !present.contains(&file.object_name()))
        {
            match self.store.disk.open(&file.name()) {
                _ if batch.len() == MAX_OPEN_FILES => break,
                Ok(handle) => batch.push((file.object_name(), handle, file.size_bytes())),
                // It is in neither place. Readers are told so, and the rest of the store is still worth shipping.
                Err(error) if error.kind() == ErrorKind::NotFound => lost += 1,
                Err(error) => Err(error).during("open", &file.name())?,
            }
        }
        let count = batch.len();
        let upload = async |(name, handle, size_bytes): (String, Arc<dyn DiskFile>, u64)| {
            self.objects.upload(&name, &*handle, size_bytes).await.map(|()| name)
        };
        let mut done =
            std::pin::pin!(stream::iter(batch).map(upload).buffer_unordered(UPLOADS_AT_ONCE));
        while let Some(name) = done.try_next().await? {
            present.insert(name);
        }
        Ok(match count {
            _ if count + lost == missing => Uploaded::All,
            // The store has let go of a file that this manifest lists, so there will be a newer manifest.
            0 => Uploaded::None,
            _ => Uploaded::Some,
        })
    }

    /// Makes `local` the chain's base, and returns its link. `None` if a later flush must come first.
    async fn link_checkpoint(
        &self,
        chain: &mut ChainWriter,
        local: &LocalCheckpoint,
    ) -> Result<Option<u64>, ArchiveError> {
        let ChainContents { base, log_end } = chain.tip.contents;
        let manifest_checksum = crc_fast::crc32_iscsi(&local.manifest);
        let has_lost_objects = self.with_state(|archive| archive.has_lost_objects);
        if let Some(base) = base.filter(|base| {
            !has_lost_objects
                && (base.log_start, base.manifest_checksum) == (local.log_start, manifest_checksum)
        }) {
            return Ok(Some(base.checkpoint_link));
        }
        let checkpoint_link = chain.next_number();
        let first_link = match chain.log_links.get(&local.log_start) {
            _ if local.log_start >= log_end => checkpoint_link,
            Some(&link) => link,
            // An earlier process shipped the log that follows it, in links that this one does not know.
            None => {
                self.store.lock().request_flush();
                return Ok(None);
            }
        };
        let base = Some(ChainBase {
            checkpoint_link,
            first_link,
            log_start: local.log_start,
            manifest_checksum,
        });
        let contents = ChainContents { base, log_end: log_end.max(local.log_start) };
        chain.prepare(LinkKind::Checkpoint, contents, self.store.clock.now_ms(), &local.manifest);
        chain.send(&*self.objects).await?;
        Ok(Some(checkpoint_link))
    }
}

/// How many of the files that the archive lacked have been uploaded.
enum Uploaded {
    All,
    Some,
    None,
}

/// The name in the archive of each data file that a manifest lists, with its number and its size.
pub(crate) fn listed_objects(
    mut manifest: ManifestDecoder<'_>,
) -> Result<BTreeMap<String, (u64, u64)>, BadManifest> {
    let mut objects = BTreeMap::new();
    // The files come before all other entries.
    while let Some(Entry::File { number, stamp, size_bytes }) = manifest.next_entry()? {
        objects.insert(data_object_name(&DATA_FILES.name(number), stamp), (number, size_bytes));
    }
    Ok(objects)
}

impl Store {
    /// Removes the log that the manifest has replaced, except for a little that is still to be shipped.
    pub(crate) fn remove_shipped_log(&self) {
        let flushed = self.lock().log.flushed;
        self.remove_log_before(self.log_to_keep_from(flushed));
    }

    pub(crate) fn log_to_keep_from(&self, flushed: Position) -> Position {
        let unshipped = self.lock().archive.as_ref().map(|archive| archive.keep_log_from);
        let fits =
            |from: &Position| flushed.since(*from) <= MAX_KEPT_FLUSHES * self.options.flush_bytes;
        unshipped.filter(fits).map_or(flushed, |from| from.min(flushed))
    }
}
