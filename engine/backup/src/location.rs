//! A place for backups or an archive, in a directory or in an object store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use topics_store::archive::Objects;
use topics_store::{Clock, SystemClock};

use crate::cloud::{self, Access};

/// With the pauses between them, about half a minute.
const MAX_RETRIES: usize = 10;

/// Where backups are kept.
#[derive(Clone)]
pub struct Location {
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// Unless it is in an object store.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) clock: Arc<dyn Clock>,
    /// Where the data files are that have left the directory which is backed up.
    pub(crate) archive: Option<Arc<dyn Objects>>,
}

impl Location {
    /// `url` is `s3://bucket/path`, the like with `gs` or `az`, `file:///path` or a path. It makes no
    /// request, and creates a missing directory only if `create`.
    ///
    /// Each file in `credentials` stands for the `AWS_`, `GOOGLE_` or `AZURE_` variable of its name, as
    /// in a mounted Secret.
    pub fn open(url: &str, create: bool, credentials: Option<&Path>) -> Result<Self> {
        Location::open_with(url, create, Access { credentials, max_retries: MAX_RETRIES })
    }

    pub(crate) fn open_with(url: &str, create: bool, access: Access<'_>) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
        let objects = match scheme {
            "file" => open_directory(rest, create)?,
            _ => cloud::connect(scheme, rest, access)?,
        };
        let directory = (scheme == "file").then(|| rest.into());
        Ok(Location { objects, directory, clock: Arc::new(SystemClock), archive: None })
    }

    /// Backups are then named for this clock's time, in place of the machine's.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Location { clock, ..self }
    }

    /// A backup then reads from this archive the data files that are not in the directory.
    pub fn with_archive(self, archive: Option<Arc<dyn Objects>>) -> Self {
        Location { archive, ..self }
    }
}

fn open_directory(path: &str, create: bool) -> Result<Arc<dyn ObjectStore>> {
    ensure!(!path.is_empty(), "the backup location is empty");
    let made =
        if create { std::fs::create_dir_all(path) } else { std::fs::read_dir(path).map(drop) };
    made.with_context(|| format!("cannot use the directory {path:?}"))?;
    let files = LocalFileSystem::new_with_prefix(path)?;
    Ok(Arc::new(files.with_fsync(true).with_automatic_cleanup(true)))
}
