//! Backups on a schedule.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::Utc;
use clap::Args;
use croner::Cron;
use tokio::task::block_in_place;
use tokio::time::sleep;
use topics_backup::{Done, Location};
use topics_service::describe;
use topics_store::OsDisk;
use topics_store::offline::Image;

use crate::app::App;

/// A failed backup is tried again this soon, if the schedule does not come first.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Args, Clone)]
#[command(next_help_heading = "Backups")]
pub(crate) struct BackupSettings {
    /// Where to back up: s3://bucket/path, or a directory
    #[arg(long, env = "TOPICS_BACKUP_URL")]
    backup_url: Option<String>,

    /// When, as a cron line in UTC
    #[arg(long, env = "TOPICS_BACKUP_SCHEDULE", default_value = "0 * * * *", value_parser = schedule)]
    backup_schedule: Arc<Cron>,

    /// How many backups to keep; 0 keeps all
    #[arg(long, env = "TOPICS_BACKUP_KEEP", default_value_t = 24)]
    backup_keep: u64,

    /// A directory of files named as the AWS_ variables that they stand for, read at each backup
    #[arg(long, env = "TOPICS_BACKUP_CREDENTIALS_DIR")]
    backup_credentials_dir: Option<PathBuf>,
}

fn schedule(line: &str) -> Result<Arc<Cron>> {
    let cron: Cron = line.parse()?;
    cron.find_next_occurrence(&Utc::now(), false).context("that time never comes")?;
    Ok(cron.into())
}

impl BackupSettings {
    pub fn are_on(&self) -> bool {
        self.backup_url.as_ref().is_some_and(|url| !url.is_empty())
    }

    /// Credentials that may yet be mounted are no reason not to serve.
    pub fn check(&self) -> Result<()> {
        if self.are_on() && self.backup_credentials_dir.is_none() {
            self.location()?;
        }
        Ok(())
    }

    fn location(&self) -> Result<Location> {
        let url = self.backup_url.as_deref().unwrap_or_default();
        Location::open_with(
            url,
            true,
            self.backup_credentials_dir.as_deref().filter(|it| it.is_dir()),
        )
        .context("TOPICS_BACKUP_URL")
    }
}

#[derive(Default)]
pub(crate) struct BackupFigures {
    pub last_taken_ms: AtomicU64,
    pub failures: AtomicU64,
    pub has_failed: AtomicBool,
}

/// It may be dropped at any point: a backup counts only once it is whole.
pub(crate) async fn on_schedule(app: Arc<App>) {
    let (BackupSettings { backup_schedule, backup_keep, .. }, figures) =
        (&app.settings.backup, &app.backups);
    let open = || OsDisk::open_for_backup(&app.settings.data_dir);
    let location = || app.settings.backup.location();
    let last_taken = async {
        let store = block_in_place(|| anyhow::Ok(Image::take(&open()?, |_| false)?.store))?;
        location()?.last_taken_ms(store).await
    };
    let mut has_failed = false;
    match last_taken.await {
        Ok(last) => figures.last_taken_ms.store(last.unwrap_or(0), Relaxed),
        Err(error) => tracing::warn!(error = describe(&error), "cannot list the backups"),
    }
    while let Ok(next) = backup_schedule.find_next_occurrence(&Utc::now(), false) {
        let wait = (next - Utc::now()).to_std().unwrap_or_default();
        sleep(if has_failed { wait.min(RETRY) } else { wait }).await;
        let done =
            async { location()?.back_up(&open()?, *backup_keep, &mut |_, _| {}).await }.await;
        has_failed = done.is_err();
        // A failed prune is not tried again at once: each try would add a backup, and age the rest out.
        let pruned =
            done.and_then(|Done { id, taken_ms, size_bytes, copied_bytes, pruned, .. }| {
                figures.last_taken_ms.store(taken_ms, Relaxed);
                pruned.map(
                    |pruned| tracing::info!(%id, size_bytes, copied_bytes, pruned, "backed up"),
                )
            });
        figures.has_failed.store(pruned.is_err(), Relaxed);
        if let Err(error) = pruned {
            figures.failures.fetch_add(1, Relaxed);
            tracing::error!(error = describe(&error), "a backup failed");
        }
    }
}
