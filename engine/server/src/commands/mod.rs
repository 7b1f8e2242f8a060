//! What `topics-engine` does besides serving.

mod export;
mod places;
mod restore;
mod words;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use topics_backup::Done;
use topics_store::OsDisk;

use self::export::Export;
use self::places::{Credentials, Place};
use self::restore::Restore;
use self::words::{mib, print_findings, print_repairs, progress, say, topics};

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

        /// s3://bucket/path, gs://..., az://..., or a directory
        #[arg(long, visible_alias = "to", env = "TOPICS_BACKUP_URL")]
        url: String,

        #[command(flatten)]
        credentials: Credentials,

        /// How many backups to keep; 0 keeps all
        // Not the schedule's default: the engine that shares this location may keep more.
        #[arg(long, env = "TOPICS_BACKUP_KEEP", default_value_t = 0)]
        keep: u64,
    },

    /// Fill an empty data directory from a backup or an archive
    Restore(Restore),

    /// Print a stopped engine's records, as JSON Lines
    Export(Export),

    /// Delete the files that repairs have set aside in a stopped engine's directory
    DeleteSetAside(Place),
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
                if report.archive_only_bytes > 0 {
                    say!(
                        "Not checked: {} that are only in the archive.",
                        mib(report.archive_only_bytes)
                    );
                }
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
            Command::DeleteSetAside(place) => {
                let deleted = place
                    .existing()?
                    .open()?
                    .delete_set_aside()
                    .with_context(|| place.cannot("clean"))?;
                deleted.iter().for_each(|name| say!("Deleted {name}"));
                say!("Nothing is set aside now.");
            }
            Command::Backup { place, url, credentials, keep } => {
                let disk = OsDisk::open_for_backup(&place.existing()?.data_dir)
                    .with_context(|| place.cannot("back up"))?;
                let done = credentials
                    .open(&url, true)?
                    .with_archive(credentials.archive())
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
            Command::Export(export) => export.run()?,
        }
        Ok(())
    }
}
