//! What `topics-engine` does besides serving.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use topics_backup::{Done, Location};
use topics_store::offline::{Directory, Finding, Report};
use topics_store::{Options, OsDisk, SystemClock};

const MEMORY_BYTES: u64 = 256 << 20;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Place {
    /// The data directory
    #[arg(long, env = "TOPICS_DATA_DIR", default_value = "./topics-data")]
    data_dir: PathBuf,
}

#[derive(Args)]
pub struct Credentials {
    /// A directory of files named as the AWS_ variables that they stand for
    #[arg(long, env = "TOPICS_BACKUP_CREDENTIALS_DIR")]
    credentials_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
#[non_exhaustive]
pub enum Command {
    /// Check every stored byte of a stopped engine, and change nothing
    Verify(Place),

    /// Turn what a stopped engine cannot read into corrupt gaps, and set it aside
    Repair(Place),

    /// Take a backup now, whether or not the engine is running
    Backup {
        #[command(flatten)]
        place: Place,

        /// s3://bucket/path, or a directory
        #[arg(long, visible_alias = "to", env = "TOPICS_BACKUP_URL")]
        url: String,

        #[command(flatten)]
        credentials: Credentials,

        /// How many backups to keep; 0 keeps all
        // Not the schedule's default: the engine that shares this location may keep more.
        #[arg(long, env = "TOPICS_BACKUP_KEEP", default_value_t = 0)]
        keep: u64,
    },

    /// Fill an empty data directory from a backup
    Restore(Restore),
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    place: Place,

    /// s3://bucket/path, or a directory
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

/// A closed pipe is no reason to stop.
macro_rules! say {
    ($($words:tt)*) => { _ = writeln!(std::io::stdout(), $($words)*) };
}

fn topics(report: &Report) -> String {
    format!("{} topic{}", report.topics, if report.topics == 1 { "" } else { "s" })
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// Prints a line at the start, and then every second.
fn progress(verb: &'static str) -> impl FnMut(u64, u64) + Send {
    let mut next = Instant::now();
    move |done_bytes, total_bytes| {
        if Instant::now() >= next {
            let _ =
                writeln!(std::io::stderr(), "{verb} {} of {}", mib(done_bytes), mib(total_bytes));
            next = Instant::now() + PROGRESS_EVERY;
        }
    }
}

impl Place {
    fn open(&self) -> Result<Directory> {
        let disk = OsDisk::open(&self.data_dir).with_context(|| self.cannot("use"))?;
        Ok(Directory {
            disk: Arc::new(disk),
            clock: Arc::new(SystemClock),
            options: Options::for_memory(MEMORY_BYTES),
        })
    }

    /// So that a mistyped path is not made into a data directory.
    fn existing(&self) -> Result<&Self> {
        let has = |name| Path::exists(&self.data_dir.join(name));
        ensure!(has("LOCK") || has("MANIFEST"), "{:?} is not a data directory", self.data_dir);
        Ok(self)
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the data directory {:?}", self.data_dir)
    }
}

impl Credentials {
    fn open(&self, url: &str, create: bool) -> Result<Location> {
        Location::open(url, create, self.credentials_dir.as_deref())
    }
}

fn print_findings(report: &Report) {
    for Finding { topic, error, records, .. } in &report.findings {
        match topic {
            Some(topic) => say!("topic {topic}: {error}; {records} live records are unreadable"),
            None => say!("{error}"),
        }
    }
}

fn print_repairs(report: &Report) {
    if !report.findings.is_empty() {
        say!("Repaired. Readers are told of what was unreadable by corrupt tombstones.");
    }
    if report.findings.iter().any(|finding| finding.topic.is_none()) {
        say!(
            "A delete or a config change in the damaged part of the log is undone: repeat the recent ones."
        );
    }
    if !report.set_aside.is_empty() {
        say!(
            "What was removed is set aside in the data directory. Erasure does not reach these files, so delete them when you are done:"
        );
        report.set_aside.iter().for_each(|name| say!("  {name}"));
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Command::Verify(place) => {
                let report = place.existing()?.open()?.verify(&mut progress("checked"));
                let report = report.with_context(|| place.cannot("verify"))?;
                print_findings(&report);
                ensure!(
                    report.findings.is_empty(),
                    "it is damaged: restore a backup, or run topics-engine repair"
                );
                say!(
                    "Sound: {}, the log, and {} of data.",
                    topics(&report),
                    mib(report.checked_bytes)
                );
            }
            Command::Repair(place) => {
                let report = place.existing()?.open()?.repair(&mut progress("checked"));
                let report = report.with_context(|| place.cannot("repair"))?;
                print_findings(&report);
                print_repairs(&report);
                if report.findings.is_empty() {
                    say!("There is nothing to repair.");
                }
            }
            Command::Backup { place, url, credentials, keep } => {
                let disk = OsDisk::open_for_backup(&place.existing()?.data_dir)
                    .with_context(|| place.cannot("back up"))?;
                let done = credentials
                    .open(&url, true)?
                    .back_up(&disk, keep, &mut progress("copied"))
                    .await;
                let Done { id, size_bytes, copied_bytes, pruned, .. } =
                    done.with_context(|| format!("cannot back up to {url:?}"))?;
                let pruned = pruned?;
                say!(
                    "Backup {id}: {}, of which {} were copied. Pruned {pruned}.",
                    mib(size_bytes),
                    mib(copied_bytes)
                );
            }
            Command::Restore(restore) => restore.run().await?,
        }
        Ok(())
    }
}

impl Restore {
    async fn run(self) -> Result<()> {
        let cannot = || self.place.cannot("restore into");
        let Some(url) = self.url.as_ref().filter(|_| !self.empty) else {
            self.place.open()?.restore_nothing().with_context(cannot)?;
            say!("Started empty. Readers of the lost volume will get restored tombstones.");
            return Ok(());
        };
        let unreadable = || format!("cannot restore from {url:?}");
        if self.list {
            let ids =
                self.credentials.open(url, false)?.backups().await.with_context(unreadable)?;
            ids.iter().for_each(|id| say!("{id}"));
            return Ok(());
        }
        // First, so that no engine starts afresh on this directory if anything below fails.
        let directory = self.place.open()?;
        directory.begin_restore().with_context(cannot)?;
        let location = self.credentials.open(url, false)?;
        let id = location
            .choose(self.backup.as_deref().unwrap_or_default())
            .await
            .with_context(unreadable)?;
        location
            .fetch(id, &directory, self.repair, &mut progress("fetched"))
            .await
            .with_context(cannot)?;
        let report =
            directory.finish_restore(self.repair, &mut progress("checked")).with_context(cannot)?;
        print_findings(&report);
        ensure!(
            self.repair || report.findings.is_empty(),
            "backup {id} is damaged: choose another with --backup, or add --repair"
        );
        print_repairs(&report);
        say!("Restored {} from backup {id}. Each goes on above a restored gap.", topics(&report));
        Ok(())
    }
}
