//! Taking a backup: uploading what a location lacks of a data directory.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::Digest;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::task::block_in_place;
use topics_store::offline::{Image, Part};
use topics_store::{Disk, StorageError};

use crate::index::{File, Index, VERSION, folder};
use crate::upload::upload;
use crate::{BackupId, Location, Progress};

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
        let image = block_in_place(|| {
            Image::take_with_archive(disk, self.archive.as_ref(), |part| upload.lacks(part))
        })?;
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
                // A file that a flush has just removed is not in the next image either.
                let Ok(is_in_archive) = part.open(disk, self.location.archive.as_ref()) else {
                    continue;
                };
                if let Err(error) = self.put(&part).await
                    && (!is_in_archive || is_still_listed(disk, &part)?)
                {
                    return Err(error);
                }
            }
        }
        anyhow::bail!("data is being written faster than it can be copied")
    }

    /// Checks and copies a part, if it is open, and returns its checksum. The object appears whole or
    /// not at all.
    async fn put(&mut self, part: &Part) -> Result<Option<u32>> {
        let Some(file) = &part.file else { return Ok(None) };
        // A backup that cannot be restored must not count, and so push out those that can.
        block_in_place(|| part.check()).map_err(|error| match error {
            StorageError::Corrupt { .. } => anyhow::Error::from(error).context(DAMAGED),
            _ => error.into(),
        })?;
        let path = self.id.path_of(&part.name, part.stamp);
        let mut checksum = Digest::new(Crc32Iscsi);
        let on_part = |offset: u64, bytes: &[u8]| {
            (self.progress)(self.copied_bytes + offset, self.total_bytes);
            checksum.update(bytes);
        };
        let sent =
            upload(&*self.location.objects, &path, (&**file, part.size_bytes), on_part).await;
        sent.with_context(|| format!("cannot copy {}", part.name))?;
        self.copied_bytes += part.size_bytes;
        (self.progress)(self.copied_bytes, self.total_bytes);
        self.present.insert((path, part.size_bytes));
        Ok(Some(checksum.finalize() as u32))
    }
}

fn is_still_listed(disk: &dyn Disk, part: &Part) -> Result<bool> {
    let listed = block_in_place(|| Image::take(disk, |_| false))?.data;
    Ok(listed.iter().any(|listed| listed.name == part.name))
}
