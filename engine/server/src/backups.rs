//! Backups on a schedule, and when asked for.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use clap::Args;
use croner::Cron;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::timeout;
use topics_backup::{Done, Location};
use topics_protocol::backup::{BackupState, Run};
use topics_service::describe;
use topics_store::OsDisk;
use topics_store::offline::Image;

use crate::archive::Archive;
use crate::clock;

/// A failed backup is tried again this soon, if the schedule does not come first.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Args, Clone)]
#[command(next_help_heading = "Backups")]
pub(crate) struct BackupSettings {
    /// Where to back up: s3://bucket/path, gs://..., az://..., or a directory
    #[arg(long, env = "TOPICS_BACKUP_URL")]
    backup_url: Option<String>,

    /// When, as a cron line in UTC
    #[arg(long, env = "TOPICS_BACKUP_SCHEDULE", default_value = "0 * * * *", value_parser = schedule)]
    backup_schedule: Arc<Cron>,

    /// How many backups to keep; 0 keeps all
    #[arg(long, env = "TOPICS_BACKUP_KEEP", default_value_t = 24)]
    backup_keep: u64,

    /// A directory of files named as the AWS_, GOOGLE_ or AZURE_ variables that they stand for, read at each backup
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

    /// The schedule's first time after this one.
    pub fn due_after(&self, ts: u64) -> Option<u64> {
        // In whole seconds, or the answer would keep the fraction.
        let after = DateTime::from_timestamp((ts / 1000).try_into().ok()?, 0)?;
        self.backup_schedule
            .find_next_occurrence(&after, false)
            .ok()?
            .timestamp_millis()
            .try_into()
            .ok()
    }

    fn location(&self) -> Result<Location> {
        let url = self.backup_url.as_deref().unwrap_or_default();
        Location::open(url, true, self.backup_credentials_dir.as_deref().filter(|it| it.is_dir()))
            .map(|location| location.with_clock(clock::shared().clone()))
            .context("TOPICS_BACKUP_URL")
    }
}

/// The backups of one data directory, and how the latest went.
pub(crate) struct Backups {
    settings: BackupSettings,
    data_dir: PathBuf,
    archive: Option<Arc<Archive>>,
    pub last_taken_ms: AtomicU64,
    pub failures: AtomicU64,
    pub state: watch::Sender<BackupState>,
}

impl Backups {
    pub fn new(settings: BackupSettings, data_dir: PathBuf, archive: Option<Arc<Archive>>) -> Self {
        Backups {
            settings,
            data_dir,
            archive,
            last_taken_ms: 0.into(),
            failures: 0.into(),
            state: watch::Sender::default(),
        }
    }

    /// Why the last one failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.state.borrow().last.as_ref()?.failure.clone()
    }

    pub fn ask(&self) -> BackupState {
        let mut asked = BackupState::default();
        self.state.send_modify(|state| {
            state.asked_ts = Some(clock::now_ms());
            asked = state.clone();
        });
        asked
    }

    fn note(&self, change: impl FnOnce(&mut Run)) {
        self.state.send_modify(|state| change(state.running.get_or_insert_default()));
    }
}

/// It may be dropped at any point: a backup counts only once it is whole.
pub(crate) async fn on_schedule(backups: Arc<Backups>, is_store_used: bool) {
    let last_taken = async {
        let disk = || OsDisk::open_for_backup(&backups.data_dir);
        let store = block_in_place(|| anyhow::Ok(Image::take(&disk()?, |_| false)?.store))?;
        backups.settings.location()?.last_taken_ms(store).await
    };
    let last_taken = last_taken.await;
    // If none can be listed, none can be counted on, so one is tried soon.
    let mut is_whole = last_taken.is_ok();
    match last_taken {
        // As after a restore. The lost store's backups do not cover this one, so it does not wait for the schedule.
        Ok(None) if is_store_used => is_whole = run(&backups).await,
        Ok(last) => backups.last_taken_ms.store(last.unwrap_or(0), Relaxed),
        Err(error) => tracing::warn!(error = describe(&error), "cannot list the backups"),
    }
    let mut changes = backups.state.subscribe();
    while let Some(next_ms) = backups.settings.due_after(clock::now_ms()) {
        let wait = Duration::from_millis(next_ms.saturating_sub(clock::now_ms()));
        // A failed prune is not tried again at once: each try would add a backup, and age the rest out.
        let wait = if is_whole { wait } else { wait.min(RETRY) };
        let _ = timeout(wait, changes.wait_for(|state| state.asked_ts.is_some())).await;
        is_whole = run(&backups).await;
    }
}

/// Says whether it made a whole backup.
async fn run(backups: &Backups) -> bool {
    let Backups { settings, data_dir, archive, .. } = backups;
    let archive = archive.as_ref().map(|archive| archive.objects.clone() as _);
    backups.state.send_modify(|state| {
        let asked_ts = state.asked_ts.take().unwrap_or(0);
        state.running.insert(Run::default()).began_ts = clock::now_ms().max(asked_ts);
    });
    let outcome = async {
        let disk = OsDisk::open_for_backup(data_dir)?;
        let keep = settings.backup_keep;
        let mut progress =
            |copied, size| backups.note(|it| (it.copied_bytes, it.size_bytes) = (copied, size));
        let Done { id, taken_ms, size_bytes, copied_bytes, pruned, .. } =
            settings.location()?.with_archive(archive).back_up(&disk, keep, &mut progress).await?;
        backups.last_taken_ms.store(taken_ms, Relaxed);
        backups.note(|it| {
            (it.id, it.copied_bytes, it.size_bytes) =
                (Some(id.to_string()), copied_bytes, size_bytes)
        });
        pruned.map(|pruned| tracing::info!(%id, size_bytes, copied_bytes, pruned, "backed up"))
    };
    if let Err(error) = outcome.await {
        backups.failures.fetch_add(1, Relaxed);
        tracing::error!(error = describe(&error), "a backup failed");
        backups.note(|it| it.failure = Some(describe(&error)));
    }
    backups.state.send_modify(|state| state.last = state.running.take());
    backups.state.borrow().last.as_ref().is_some_and(|it| it.id.is_some())
}
