//! `restore`: fills an empty data directory from a backup, or from an archive as it was at some moment.

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use clap::Args;
use tokio::runtime::Handle;
use topics_backup::Archive;
use topics_store::offline::Directory;

use super::places::{Credentials, Place};
use super::words::{print_findings, print_repairs, progress, say, topics};

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    place: Place,

    /// s3://bucket/path, gs://..., az://..., or a directory
    #[arg(
        long,
        visible_alias = "from",
        env = "TOPICS_BACKUP_URL",
        required_unless_present = "empty"
    )]
    url: Option<String>,

    #[command(flatten)]
    credentials: Credentials,

    /// A backup's id, or the start of one [default: the newest]
    #[arg(long, value_name = "ID")]
    backup: Option<String>,

    /// Restore the archive at that URL as it was then, such as 2027-01-05T09:30:00Z
    #[arg(long, conflicts_with_all = ["backup", "list", "empty"])]
    time: Option<DateTime<Utc>>,

    /// Only list the whole backups, oldest first
    #[arg(long)]
    list: bool,

    /// Give up what is damaged in the backup, as corrupt gaps
    #[arg(long)]
    repair: bool,

    /// There is no backup: start empty, above every seq of the lost volume
    #[arg(long, conflicts_with_all = ["backup", "list", "repair"])]
    empty: bool,
}

impl Restore {
    pub(super) async fn run(self) -> Result<()> {
        let cannot = || self.place.cannot("restore into");
        let Some(url) = self.url.as_ref().filter(|_| !self.empty) else {
            self.place.open()?.restore_nothing().with_context(cannot)?;
            say!("Started empty. Readers of the lost volume will get restored tombstones.");
            return Ok(());
        };

        if self.list {
            let ids = self
                .credentials
                .open(url, false)?
                .backups()
                .await
                .with_context(|| unreadable(url))?;
            ids.iter().for_each(|id| say!("{id}"));
            return Ok(());
        }
        // First, so that no engine starts afresh on this directory if anything below fails.
        let directory = self.place.open()?;
        directory.begin_restore().with_context(cannot)?;
        let fetched = self.fetch(url, &directory).await?;
        let report =
            directory.finish_restore(self.repair, &mut progress("checked")).with_context(cannot)?;
        print_findings(&report);
        ensure!(
            self.repair || report.findings.is_empty(),
            "{fetched} is damaged: choose another with --backup, or add --repair"
        );
        print_repairs(&report);
        say!("Restored {} from {fetched}. Each goes on above a restored gap.", topics(&report));
        Ok(())
    }

    /// Returns words for what it fetched. A location with no backups may hold an archive.
    async fn fetch(&self, url: &str, directory: &Directory) -> Result<String> {
        let location = self.credentials.open(url, false)?;
        let has_backups = async || {
            location.backups().await.map(|ids| !ids.is_empty()).with_context(|| unreadable(url))
        };
        if self.time.is_some() || self.backup.is_none() && !has_backups().await? {
            let archive = Archive::new(
                url,
                false,
                self.credentials.credentials_dir.clone(),
                Handle::current(),
            );
            let ts = self.time.map(|time| time.timestamp_millis().try_into().unwrap_or(0));
            let fetched = archive.fetch(directory, ts, &mut progress("fetched")).await;
            if let Some(fetched) = fetched.with_context(|| unreadable(url))? {
                return Ok(fetched);
            }
        }
        let id = location
            .choose(self.backup.as_deref().unwrap_or_default())
            .await
            .with_context(|| unreadable(url))?;
        let fetched = location.fetch(id, directory, self.repair, &mut progress("fetched")).await;
        fetched.with_context(|| self.place.cannot("restore into"))?;
        Ok(format!("backup {id}"))
    }
}

fn unreadable(url: &str) -> String {
    format!("cannot restore from {url:?}")
}
