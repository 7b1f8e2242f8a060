//! What makes a backup whole, and how backups are named and found.

use std::fmt;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, NaiveDateTime};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::Location;

pub(crate) const VERSION: u32 = 1;
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%3fZ";
/// Room for a million data files.
const MAX_INDEX_BYTES: u64 = 128 << 20;

/// It reads as `<store>/<time>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct BackupId {
    pub taken_ms: u64,
    pub store: u64,
}

impl fmt::Display for BackupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_millis(self.taken_ms as i64).unwrap_or_default();
        write!(formatter, "{}/{}", folder(self.store), time.format(TIME_FORMAT))
    }
}

pub(crate) fn folder(store: u64) -> Path {
    format!("{store:016x}").into()
}

impl BackupId {
    /// The backup that an object belongs to, and what follows the id in its path.
    pub(crate) fn of(path: &Path) -> Option<(BackupId, &str)> {
        let (store, rest) = path.as_ref().split_once('/')?;
        let (time, rest) = NaiveDateTime::parse_and_remainder(rest, TIME_FORMAT).ok()?;
        let taken_ms = time.and_utc().timestamp_millis().try_into().ok()?;
        Some((BackupId { taken_ms, store: u64::from_str_radix(store, 16).ok()? }, rest))
    }

    pub(crate) fn index_path(self) -> Path {
        format!("{self}.json").into()
    }

    pub(crate) fn path_of(self, name: &str, stamp: Option<u64>) -> Path {
        match stamp {
            Some(stamp) => format!("{}/data/{name}-{stamp:016x}", folder(self.store)).into(),
            None => format!("{self}/{name}").into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Index {
    pub version: u32,
    /// By the clock, which the time in an id runs ahead of if the clock has ever stepped back.
    pub taken_ms: u64,
    pub files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct File {
    pub name: String,
    pub size_bytes: u64,
    /// For a data file, which is covered by checksums that the manifest leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<u64>,
    /// For the manifest and the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crc32c: Option<u32>,
}

impl Location {
    /// The whole backups, oldest first.
    pub async fn backups(&self) -> Result<Vec<BackupId>> {
        let mut ids = Vec::new();
        let folders = self.objects.list_with_delimiter(None).await?.common_prefixes;
        // Others, such as lost+found, may not be readable.
        for store in folders.into_iter().filter(|it| u64::from_str_radix(it.as_ref(), 16).is_ok()) {
            for object in self.objects.list_with_delimiter(Some(&store)).await?.objects {
                ids.extend(
                    BackupId::of(&object.location).filter(|it| it.1 == ".json").map(|it| it.0),
                );
            }
        }
        ids.sort();
        Ok(ids)
    }

    /// When a store's newest whole backup was taken.
    pub async fn last_taken_ms(&self, store: u64) -> Result<Option<u64>> {
        let Some(id) = self.backups().await?.into_iter().rfind(|id| id.store == store) else {
            return Ok(None);
        };
        Ok(Some(self.index(id).await?.taken_ms))
    }

    pub(crate) async fn index(&self, id: BackupId) -> Result<Index> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = id.index_path();
        let object = self.objects.get(&id.index_path()).await?;
        ensure!(object.meta.size <= MAX_INDEX_BYTES, "{path} is too large to be a backup's index");
        let bytes = object.bytes().await?;
        let damaged = || format!("{path} is damaged");
        let Versioned { version } = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(
            version <= VERSION,
            "backup {id} is in format {version}, and this version reads up to {VERSION}: upgrade it"
        );
        let index: Index = serde_json::from_slice(&bytes).with_context(damaged)?;
        // They become paths in the data directory.
        let is_plain = |name: &str| {
            name.starts_with(|it: char| it.is_ascii_alphanumeric())
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.')
        };
        ensure!(
            index.files.iter().all(|file| is_plain(&file.name)),
            "{path} names a file that no store has"
        );
        Ok(index)
    }
}
