//! Choosing a backup, and fetching its files into a directory.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::Digest;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use tokio::task::block_in_place;
use topics_store::offline::Directory;

use crate::index::{File, Index};
use crate::{BackupId, Location, Progress};

impl Location {
    /// The newest backup whose id starts with `wanted`, provided that all such are of one store.
    pub async fn choose(&self, wanted: &str) -> Result<BackupId> {
        let matching =
            self.backups().await?.into_iter().filter(|id| id.to_string().starts_with(wanted));
        let newest = BTreeMap::from_iter(matching.map(|id| (id.store, id)));
        match Vec::from_iter(newest.into_values())[..] {
            [] if wanted.is_empty() => bail!("there is no whole backup"),
            [] => bail!("there is no whole backup {wanted:?}"),
            [id] => Ok(id),
            // The newest may be that of a blank volume, which took the lost one's place.
            ref ids => {
                let ids = Vec::from_iter(ids.iter().map(BackupId::to_string)).join(", ");
                bail!(
                    "it holds backups of several stores; choose with --backup. The newest of each: {ids}"
                )
            }
        }
    }

    /// Fetches a backup's files, between [`Directory::begin_restore`] and
    /// [`Directory::finish_restore`]. If they `may_be_damaged`, that is left for the latter to find.
    pub async fn fetch(
        &self,
        id: BackupId,
        directory: &Directory,
        may_be_damaged: bool,
        progress: Progress<'_>,
    ) -> Result<()> {
        let Index { taken_ms, mut files, .. } = self.index(id).await?;
        let now_ms = directory.clock.now_ms();
        let behind_s = taken_ms.saturating_sub(now_ms).div_ceil(1000);
        ensure!(
            behind_s == 0,
            "the clock is {behind_s} s behind backup {id}, and new seqs are taken from it: set it first"
        );
        files.iter_mut().for_each(|file| file.crc32c = file.crc32c.filter(|_| !may_be_damaged));
        let total_bytes = files.iter().map(|file| file.size_bytes).fold(0, u64::saturating_add);
        let free_bytes = directory.disk.space()?.free_bytes;
        ensure!(
            total_bytes < free_bytes,
            "the backup has {total_bytes} bytes, and the volume has {free_bytes} free"
        );
        let mut done_bytes = 0;
        for file in &files {
            let mut progress = |offset| progress(done_bytes + offset, total_bytes);
            let fetched = self.fetch_file(id, file, directory, &mut progress).await;
            fetched
                .with_context(|| format!("cannot fetch {}", id.path_of(&file.name, file.stamp)))?;
            done_bytes += file.size_bytes;
        }
        Ok(())
    }

    async fn fetch_file(
        &self,
        id: BackupId,
        file: &File,
        directory: &Directory,
        progress: &mut impl FnMut(u64),
    ) -> Result<()> {
        let object = match self.objects.get(&id.path_of(&file.name, file.stamp)).await {
            // The check that follows names the seqs, and a repair can give them up.
            Err(object_store::Error::NotFound { .. }) if file.crc32c.is_none() => return Ok(()),
            object => object?,
        };
        let mut pieces = object.into_stream();
        let target = directory.disk.create(&file.name)?;
        let mut offset = 0;
        let mut checksum = Digest::new(Crc32Iscsi);
        while let Some(piece) = pieces.try_next().await? {
            ensure!(offset + piece.len() as u64 <= file.size_bytes, "it is longer than it was");
            target.write_at(offset, &piece)?;
            offset += piece.len() as u64;
            checksum.update(&piece);
            progress(offset);
        }
        ensure!(
            file.crc32c
                .is_none_or(|it| (it, file.size_bytes) == (checksum.finalize() as u32, offset)),
            "it is damaged; choose another with --backup, or add --repair"
        );
        Ok(block_in_place(|| target.sync())?)
    }
}
