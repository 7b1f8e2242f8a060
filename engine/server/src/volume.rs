//! Making a store on a blank volume, as the operator orders.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::sleep;
use topics_backup::Location;
use topics_protocol::volume::{Source, StartOrder};
use topics_service::describe;
use topics_store::offline::Directory;

use crate::access::PolicyFile;
use crate::files;

/// Holds the id of the store that this one replaces, so that an operator who missed the start can tell.
const REPLACES: &str = "REPLACES";
const RETRY: Duration = Duration::from_secs(30);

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
    /// Returns once the directory may be opened. It may be dropped at any point. There is a
    /// `policy` only under an operator.
    pub async fn await_start(
        &self,
        policy: Option<&PolicyFile>,
        data_dir: &Path,
        directory: &Directory,
    ) -> Result<()> {
        let Some(policy) = policy else { return Ok(()) };
        if !directory.is_blank()? {
            return Ok(());
        }
        policy.withdraw()?;
        let mut orders = self.order.subscribe();
        self.is_blank.store(true, Relaxed);
        tracing::info!("the volume is blank; waiting for the operator to say how to start");
        loop {
            let order = orders.borrow_and_update().clone();
            *self.failure.lock() = None;
            let carry_out = async {
                let Some(order) = order else { return std::future::pending().await };
                while let Err(error) = start(data_dir, directory, &order).await {
                    tracing::error!(error = describe(&error), "cannot start as ordered");
                    *self.failure.lock() = Some(describe(&error));
                    sleep(RETRY).await;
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

async fn start(data_dir: &Path, directory: &Directory, order: &StartOrder) -> Result<()> {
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

/// False if the source has no such backup.
async fn restore(directory: &Directory, source: &Source) -> Result<bool> {
    let credentials = Some(Path::new(&source.credentials_dir)).filter(|it| it.is_dir());
    let location = Location::open(&source.url, false, credentials)?;
    if !location.backups().await?.iter().any(|id| id.to_string().starts_with(&source.backup)) {
        return Ok(false);
    }
    let id = location.choose(&source.backup).await?;
    tracing::info!(%id, "restoring");
    directory.begin_restore()?;
    location.fetch(id, directory, false, &mut |_, _| {}).await?;
    let report = block_in_place(|| directory.finish_restore(false, &mut |_, _| {}))?;
    if let Some(found) = report.findings.first() {
        bail!("backup {id} is damaged, so choose another: {}", found.error);
    }
    Ok(true)
}
