//! Making a store on a blank volume, as the operator orders.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::sleep;
use topics_backup::Location;
use topics_protocol::archive;
use topics_protocol::volume::{Source, StartOrder};
use topics_service::describe;
use topics_store::archive::TakeOver;
use topics_store::offline::Directory;

use crate::access::PolicyFile;
use crate::archive::{Archive, parse_store_id};
use crate::files;

/// Holds the id of the store that this one replaces, so that an operator who missed the start can tell.
const REPLACES: &str = "REPLACES";
const RETRY: Duration = Duration::from_secs(1);
/// A restore may download much before it fails.
const RETRY_RESTORE: Duration = Duration::from_secs(30);

/// Where the store is to be made.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub data_dir: &'a Path,
    pub directory: &'a Directory,
    pub archive: Option<&'a Archive>,
}

#[derive(Default)]
pub(crate) struct Volume {
    pub is_blank: AtomicBool,
    pub order: watch::Sender<Option<StartOrder>>,
    pub failure: Mutex<Option<String>>,
}

pub(crate) fn replaces(data_dir: &Path) -> Option<String> {
    fs::read_to_string(data_dir.join(REPLACES)).ok().filter(|id| !id.is_empty())
}

impl Volume {
    /// Returns once the blank directory may be opened. It may be dropped at any point.
    pub async fn await_start(&self, policy: &PolicyFile, site: Site<'_>) -> Result<()> {
        policy.withdraw()?;
        let mut orders = self.order.subscribe();
        self.is_blank.store(true, Relaxed);
        tracing::info!("the volume is blank; waiting for the operator to say how to start");
        loop {
            let order = orders.borrow_and_update().clone();
            *self.failure.lock() = None;
            let carry_out = async {
                let Some(order) = order else { return std::future::pending().await };
                while let Err(error) = start(site, &order).await {
                    let failure = Some(describe(&error));
                    if std::mem::replace(&mut *self.failure.lock(), failure.clone()) != failure {
                        tracing::error!(error = failure, "cannot start as ordered");
                    }
                    sleep(if order.sources.is_empty() { RETRY } else { RETRY_RESTORE }).await;
                }
            };
            tokio::select! {
                () = carry_out => break,
                _ = orders.changed() => {}
            }
        }
        self.is_blank.store(false, Relaxed);
        Ok(())
    }
}

async fn start(Site { data_dir, directory, archive }: Site<'_>, order: &StartOrder) -> Result<()> {
    let replaces = order
        .replaces
        .as_deref()
        .map(parse_store_id)
        .transpose()
        .context("replaces is not a store's id")?;
    if let Some(condition) = order.take_over {
        let archive = archive.context("the engine has no archive to continue")?;
        let how = match condition {
            archive::TakeOver::Force | archive::TakeOver::Seize => TakeOver::Force,
            archive::TakeOver::Salvage => TakeOver::Salvage,
            _ => TakeOver::Closed,
        };
        let taken = archive
            .take_over(directory, how, replaces, condition >= archive::TakeOver::Seize)
            .await;
        return taken.with_context(|| format!("cannot take over the archive {}", archive.url()));
    }
    if let Some(archive) = archive {
        archive
            .check_vacant(replaces)
            .await
            .with_context(|| format!("cannot use the archive {}", archive.url()))?;
    }
    files::replace(data_dir, REPLACES, order.replaces.as_deref().unwrap_or_default().as_bytes())?;
    if order.sources.is_empty() {
        if order.was_used || directory.is_being_restored()? {
            block_in_place(|| directory.restore_nothing())?;
        }
        return Ok(());
    }
    for source in &order.sources {
        if restore(directory, source)
            .await
            .with_context(|| format!("cannot restore from {}", source.url))?
        {
            return Ok(());
        }
    }
    let places =
        order.sources.iter().map(|it| format!("{}/{}", it.url.trim_end_matches('/'), it.backup));
    bail!("there is no whole backup under {}", Vec::from_iter(places).join(" or "))
}

/// False if the source has no such backup, and no archive that could stand in.
async fn restore(directory: &Directory, source: &Source) -> Result<bool> {
    let credentials = Some(Path::new(&source.credentials_dir)).filter(|it| it.is_dir());
    let location = Location::open(&source.url, false, credentials)?;
    let has_backup = source.time_ms.is_none()
        && location.backups().await?.iter().any(|id| id.to_string().starts_with(&source.backup));
    let fetched = if has_backup {
        let id = location.choose(&source.backup).await?;
        tracing::info!(%id, "restoring");
        directory.begin_restore()?;
        location.fetch(id, directory, false, &mut |_, _| {}).await?;
        format!("backup {id}")
    } else if source.backup.is_empty() {
        let archive = topics_backup::Archive::new(
            &source.url,
            false,
            credentials.map(Into::into),
            Handle::current(),
        );
        directory.begin_restore()?;
        let Some(fetched) = archive.fetch(directory, source.time_ms, &mut |_, _| {}).await? else {
            return Ok(false);
        };
        fetched
    } else {
        return Ok(false);
    };
    let report = block_in_place(|| directory.finish_restore(false, &mut |_, _| {}))?;
    if let Some(found) = report.findings.first() {
        bail!("{fetched} is damaged, so choose another: {}", found.error);
    }
    Ok(true)
}
