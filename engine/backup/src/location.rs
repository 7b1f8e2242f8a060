//! A place for backups, in a directory or in S3.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use topics_store::{Clock, SystemClock};

/// Where backups are kept.
#[derive(Clone)]
pub struct Location {
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// Unless it is in S3.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) clock: Arc<dyn Clock>,
}

impl Location {
    /// `url` is `s3://bucket/path`, `file:///path` or a path. It makes no request, and creates a
    /// missing directory only if `create`.
    ///
    /// Each file in `credentials` stands for the `AWS_` variable of its name, as in a mounted Secret.
    pub fn open(url: &str, create: bool, credentials: Option<&std::path::Path>) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
        let objects: Arc<dyn ObjectStore> = match (scheme, rest) {
            ("s3", rest) => {
                let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
                ensure!(!bucket.is_empty() && !bucket.contains('@'), "expected s3://bucket/path");
                Arc::new(PrefixStore::new(
                    crate::s3::configure(bucket, credentials)?.build()?,
                    Path::parse(path)?,
                ))
            }
            ("file", path) => {
                ensure!(!path.is_empty(), "the backup location is empty");
                let made = if create {
                    std::fs::create_dir_all(path)
                } else {
                    std::fs::read_dir(path).map(drop)
                };
                made.with_context(|| format!("cannot use the directory {path:?}"))?;
                let files = LocalFileSystem::new_with_prefix(path)?;
                Arc::new(files.with_fsync(true).with_automatic_cleanup(true))
            }
            (scheme, _) => {
                bail!("a backup goes to s3://bucket/path or a directory, not to {scheme:?}")
            }
        };
        let directory = (scheme == "file").then(|| rest.into());
        Ok(Location { objects, directory, clock: Arc::new(SystemClock) })
    }

    /// Backups are then named for this clock's time, in place of the machine's.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Location { clock, ..self }
    }
}
