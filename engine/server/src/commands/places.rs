//! The flags by which the commands find a data directory and its backups.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::runtime::Handle;
use topics_backup::{Archive, Location};
use topics_store::archive::Objects;
use topics_store::offline::Directory;
use topics_store::{Options, OsDisk, SystemClock};

use crate::archive::ArchivePlace;

const MEMORY_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub struct Place {
    /// The data directory
    #[arg(long, env = "TOPICS_DATA_DIR", default_value = "./topics-data")]
    pub(super) data_dir: PathBuf,
}

#[derive(Args)]
pub struct Credentials {
    /// A directory of files named as the AWS_, GOOGLE_ or AZURE_ variables that they stand for
    #[arg(long, env = "TOPICS_BACKUP_CREDENTIALS_DIR")]
    pub(super) credentials_dir: Option<PathBuf>,

    #[command(flatten)]
    archive: ArchivePlace,
}

impl Place {
    pub(super) fn open(&self) -> Result<Directory> {
        let disk = OsDisk::open(&self.data_dir).with_context(|| self.cannot("use"))?;
        Ok(Directory {
            disk: Arc::new(disk),
            clock: Arc::new(SystemClock),
            options: Options::for_memory(MEMORY_BYTES),
        })
    }

    /// So that a mistyped path is not made into a data directory.
    pub(super) fn existing(&self) -> Result<&Self> {
        let has = |name| Path::exists(&self.data_dir.join(name));
        ensure!(has("LOCK") || has("MANIFEST"), "{:?} is not a data directory", self.data_dir);
        Ok(self)
    }

    pub(super) fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the data directory {:?}", self.data_dir)
    }
}

impl Credentials {
    /// The engine's own archive, from which a backup reads the files that have left the volume.
    pub(super) fn archive(&self) -> Option<Arc<dyn Objects>> {
        let credentials = self.archive.archive_credentials_dir.clone();
        Some(Arc::new(Archive::new(self.archive.url()?, false, credentials, Handle::current())))
    }

    pub(super) fn open(&self, url: &str, create: bool) -> Result<Location> {
        Location::open(url, create, self.credentials_dir.as_deref())
    }
}
