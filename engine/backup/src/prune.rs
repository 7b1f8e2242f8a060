//! Removing old backups, and the files that no backup needs any more.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use anyhow::Result;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use crate::index::folder;
use crate::{BackupId, Location};

impl Location {
    /// Removes all but one store's newest backups, and what interrupted ones left. Returns how many.
    pub(crate) async fn prune(&self, store: u64, keep: u64) -> Result<u64> {
        let listed = self.objects.list(Some(&folder(store))).map_ok(|object| object.location);
        let paths: Vec<_> = listed.try_collect().await?;
        let whole = paths.iter().filter_map(BackupId::of).filter(|(_, rest)| *rest == ".json");
        let whole = Vec::from_iter(BTreeSet::from_iter(whole.map(|(id, _)| id)));
        let (old, kept) =
            whole.split_at(if keep == 0 { 0 } else { whole.len().saturating_sub(keep as usize) });
        let mut needed = BTreeSet::new();
        for &id in kept {
            needed.extend(
                self.index(id).await?.files.iter().map(|file| id.path_of(&file.name, file.stamp)),
            );
        }
        // A backup stops counting before it loses a file.
        for id in old {
            self.objects.delete(&id.index_path()).await?;
        }
        let data = format!("{}/data/", folder(store));
        let is_part = |path: &_| {
            BackupId::of(path)
                .map_or(path.as_ref().starts_with(&data), |(_, rest)| rest.starts_with('/'))
        };
        for path in paths.iter().filter(|path| is_part(path) && !needed.contains(path)) {
            self.objects.delete(path).await?;
        }
        if let Some(directory) = &self.directory {
            remove_drafts(&directory.join(folder(store).as_ref()), 2)?;
        }
        Ok(old.len() as u64)
    }
}

/// A file is written as `name#1` and then renamed. No listing shows one that a kill left behind.
fn remove_drafts(folder: &Path, depth: u8) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            if depth > 1 {
                remove_drafts(&entry.path(), depth - 1)?;
            }
        } else if name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
