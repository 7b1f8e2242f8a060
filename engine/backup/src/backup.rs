//! Taking a backup: uploading what a location lacks of a data directory.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::Digest;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use tokio::task::block_in_place;
use topics_store::Disk;
use topics_store::offline::{Image, Part};

use crate::index::{File, Index, VERSION, folder};
use crate::{BackupId, Location, Progress};

/// One is in memory at a time. S3 takes no part under 5 MiB but the last.
const PART_BYTES: u64 = 8 << 20;
/// Bounds the open files, and the removed ones whose space they keep.
const MAX_HELD_FILES: usize = 32;
const MAX_ROUNDS: usize = 8;
const DAMAGED: &str = "the data is damaged, so no backup was made; see topics-engine repair";

#[derive(Debug)]
#[non_exhaustive]
pub struct Done {
    pub id: BackupId,
    pub taken_ms: u64,
    pub size_bytes: u64,
    /// Less than its size, by what earlier backups had copied.
    pub copied_bytes: u64,
    pub pruned: Result<u64>,
}

struct Upload<'a> {
    location: &'a Location,
    id: BackupId,
    /// The objects that are there, with their sizes.
    present: BTreeSet<(Path, u64)>,
    copied_bytes: u64,
    total_bytes: u64,
    progress: Progress<'a>,
}

impl Location {
    /// Backs up a directory, whether or not an engine is using it. It then keeps the newest `keep`
    /// of that store's backups, or all if that is zero.
    pub async fn back_up(
        &self,
        disk: &dyn Disk,
        keep: u64,
        progress: Progress<'_>,
    ) -> Result<Done> {
        let store = block_in_place(|| Image::take(disk, |_| false))?.store;
        let listed = self.objects.list(Some(&folder(store))).map_ok(|it| (it.location, it.size));
        let present: BTreeSet<_> = listed.try_collect().await?;
        // Later than every other even if the clock has stepped back, or pruning would take this one.
        let next_ms =
            present.iter().filter_map(|(path, _)| Some(BackupId::of(path)?.0.taken_ms + 1));
        let id = BackupId { store, taken_ms: next_ms.fold(self.clock.now_ms(), u64::max) };
        let mut upload =
            Upload { location: self, id, present, copied_bytes: 0, total_bytes: 0, progress };
        upload.catch_up(disk).await?;

        let taken_ms = self.clock.now_ms();
        let image = block_in_place(|| Image::take(disk, |part| upload.lacks(part)))?;
        block_in_place(|| image.check_log()).context(DAMAGED)?;
        upload.expect(image.state.iter().chain(&image.data).filter(|part| part.file.is_some()));
        let mut files = Vec::new();
        for part in image.state.into_iter().chain(image.data) {
            let crc32c = upload.put(&part).await?.filter(|_| part.stamp.is_none());
            files.push(File {
                name: part.name,
                size_bytes: part.size_bytes,
                stamp: part.stamp,
                crc32c,
            });
        }
        let size_bytes = files.iter().map(|file| file.size_bytes).sum();
        let index = serde_json::to_vec(&Index { version: VERSION, taken_ms, files })?;
        self.objects.put(&id.index_path(), index.into()).await?;
        let pruned = self
            .prune(store, keep)
            .await
            .context("the backup is whole, but older ones were not pruned");
        Ok(Done { id, taken_ms, size_bytes, copied_bytes: upload.copied_bytes, pruned })
    }
}

impl Upload<'_> {
    fn lacks(&self, part: &Part) -> bool {
        !self.present.contains(&(self.id.path_of(&part.name, part.stamp), part.size_bytes))
    }

    fn expect<'a>(&mut self, parts: impl Iterator<Item = &'a Part>) {
        self.total_bytes = self.copied_bytes + parts.map(|part| part.size_bytes).sum::<u64>();
    }

    /// Copies the bulk without holding it, so that the engine can still free and erase files.
    async fn catch_up(&mut self, disk: &dyn Disk) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let mut data = block_in_place(|| Image::take(disk, |_| false))?.data;
            data.retain(|part| self.lacks(part));
            if data.len() <= MAX_HELD_FILES {
                return Ok(());
            }
            self.expect(data.iter());
            for mut part in data {
                // One that has gone is not in the next image either.
                part.file = disk.open(&part.name).ok();
                self.put(&part).await?;
            }
        }
        anyhow::bail!("data is being written faster than it can be copied")
    }

    /// Checks and copies a part, if it is open, and returns its checksum. The object appears whole or
    /// not at all.
    async fn put(&mut self, part: &Part) -> Result<Option<u32>> {
        let Some(file) = &part.file else { return Ok(None) };
        // A backup that cannot be restored must not count, and so push out those that can.
        block_in_place(|| part.check()).context(DAMAGED)?;
        let path = self.id.path_of(&part.name, part.stamp);
        let objects = &self.location.objects;
        let mut checksum = Digest::new(Crc32Iscsi);
        let mut read = |offset: u64| {
            (self.progress)(self.copied_bytes + offset, self.total_bytes);
            let mut bytes = vec![0; PART_BYTES.min(part.size_bytes - offset) as usize];
            block_in_place(|| file.read_at(offset, &mut bytes))
                .with_context(|| format!("cannot read {}", part.name))?;
            checksum.update(&bytes);
            anyhow::Ok(PutPayload::from(bytes))
        };
        if part.size_bytes <= PART_BYTES {
            objects.put(&path, read(0)?).await?;
        } else {
            let mut upload = objects.put_multipart(&path).await?;
            let sent = async {
                for offset in (0..part.size_bytes).step_by(PART_BYTES as usize) {
                    upload.put_part(read(offset)?).await?;
                }
                anyhow::Ok(upload.complete().await?)
            };
            if let Err(error) = sent.await {
                // The first error is the one that says what happened.
                let _ = upload.abort().await;
                return Err(error);
            }
        }
        self.copied_bytes += part.size_bytes;
        (self.progress)(self.copied_bytes, self.total_bytes);
        self.present.insert((path, part.size_bytes));
        Ok(Some(checksum.finalize() as u32))
    }
}
