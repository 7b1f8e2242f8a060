//! From a data directory in any state to a store that may be served.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use topics_service::describe;
use topics_store::offline::Directory;
use topics_store::{Store, Workers};

use crate::app::App;
use crate::archive::parse_store_id;
use crate::volume::{self, Site};

/// `None` if a stop came while it waited. `is_same_boot` is whether an engine has used the directory
/// since this machine last started.
pub(crate) async fn open_store(
    app: &App,
    directory: Directory,
    is_same_boot: bool,
) -> Result<Option<Arc<Store>>> {
    let data_dir = &app.settings.data_dir;
    if directory.is_blank()? && unless_stopped(app, fill_blank(app, &directory)).await?.is_none() {
        return Ok(None);
    }
    let cannot_open = || format!("cannot open {data_dir:?}");
    let Some(archive) = &app.archive else {
        let open = move || Store::open(directory.disk, directory.clock, directory.options);
        let store = spawn_blocking(open).await?.with_context(cannot_open)?;
        ensure!(
            store.archive_only_bytes() == 0,
            "{} bytes of {data_dir:?} are only in its archive, so set that again. If the archive is lost for \
             good, delete the file ARCHIVE there, and run topics-engine repair",
            store.archive_only_bytes()
        );
        return Ok(Some(store.into()));
    };
    let store = Arc::new(archive.open_store(&directory).await.with_context(cannot_open)?);
    let replaces = volume::replaces(data_dir).and_then(|id| parse_store_id(&id).ok());
    let archiver = archive.attach(store.clone(), replaces)?;
    let join = async {
        let joined = archive.join(archiver, is_same_boot).await;
        if let Err(error) = &joined
            && app.access.policy.is_some()
        {
            // The operator must be able to ask why, so that it can start a successor.
            tracing::error!(error = describe(error), "serving nothing");
            std::future::pending::<()>().await;
        }
        joined
    };
    if unless_stopped(app, join).await?.is_some() {
        return Ok(Some(store));
    }
    // Nothing was served, so the next start must find no unclean stop.
    let workers = Workers::start(store)?;
    spawn_blocking(|| _ = workers.stop()).await?;
    Ok(None)
}

async fn fill_blank(app: &App, directory: &Directory) -> Result<()> {
    let archive = app.archive.as_deref();
    // There is a policy only under an operator.
    match (&app.access.policy, archive) {
        (Some(policy), _) => {
            app.volume
                .await_start(policy, Site { data_dir: &app.settings.data_dir, directory, archive })
                .await
        }
        (None, Some(archive)) => archive.start_blank(directory).await,
        (None, None) => Ok(()),
    }
}

async fn unless_stopped(app: &App, work: impl Future<Output = Result<()>>) -> Result<Option<()>> {
    tokio::select! {
        biased;
        done = work => done.map(Some),
        () = app.stop.requested() => Ok(None),
    }
}
