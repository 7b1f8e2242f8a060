//! When each of the archiver's steps runs.
//!
//! Each loop has a thread of its own, since its steps also read and sync files. A step may be dropped
//! at any point, which is how the loops are stopped.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use topics_protocol::archive::{Failure, FailureKind};
use topics_store::archive::{ArchiveError, Archiver};

use super::{Archive, failure_of};

/// How often an engine with nothing to ship looks whether it has been superseded.
const CHECK_EVERY: Duration = Duration::from_secs(3);
/// How often files are looked at, to be offloaded or fetched.
const FILES_EVERY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);
/// The writers that a shipment has just answered come back at once. Waiting a small part of a round trip
/// for them saves each a whole one.
const LINGER_PART: u32 = 6;
const MAX_LINGER: Duration = Duration::from_millis(5);
/// How long a stop waits for the archive. Kubernetes allows the whole stop a minute.
const CLOSE_LIMIT: Duration = Duration::from_secs(40);
/// An archive that lacks much of the store will not get it during a stop.
const CLOSE_LIMIT_IF_INCOMPLETE: Duration = Duration::from_secs(5);
const CLOSE_TRIES: usize = 3;

/// The running loops.
pub(crate) struct Shipping {
    archive: Arc<Archive>,
    /// Dropping it ends them.
    running: watch::Sender<()>,
    threads: Vec<JoinHandle<()>>,
}

impl Shipping {
    /// Call it once the store's own threads run.
    pub fn start(archive: Arc<Archive>) -> Result<Self> {
        let mut shipping =
            Shipping { archive, running: watch::Sender::default(), threads: Vec::new() };
        shipping.spawn("ship", ship_log)?;
        shipping.spawn("upload", ship_checkpoints)?;
        shipping.spawn("fill", fill)?;
        shipping.spawn("clean", clean)?;
        Ok(shipping)
    }

    fn spawn(
        &mut self,
        name: &str,
        work: impl AsyncFn(&Archive, &Archiver) + Send + 'static,
    ) -> Result<()> {
        let archive = self.archive.clone();
        let mut running = self.running.subscribe();
        let run = move || {
            let Some(archiver) = archive.archiver.get() else { return };
            archive.runtime.block_on(async {
                tokio::select! {
                    () = work(&archive, archiver) => {}
                    _ = running.changed() => {}
                }
            });
        };
        self.threads.push(
            thread::Builder::new()
                .name(name.into())
                .spawn(run)
                .context("cannot start the archive's threads")?,
        );
        Ok(())
    }

    /// Ends the loops. If the store has closed cleanly, it then ships the rest and says so in the archive.
    pub fn stop(self, has_closed: bool) {
        let Shipping { archive, running, threads } = self;
        drop(running);
        threads.into_iter().for_each(|thread| _ = thread.join());
        let Some(archiver) = archive.archiver.get().filter(|_| has_closed) else { return };
        let limit =
            if archiver.status().is_complete { CLOSE_LIMIT } else { CLOSE_LIMIT_IF_INCOMPLETE };
        let close = async {
            for _ in 1..CLOSE_TRIES {
                match archiver.close().await {
                    Err(ArchiveError::Unreachable(_)) => {}
                    outcome => return outcome,
                }
            }
            archiver.close().await
        };
        let late = |_| Err(ArchiveError::Unreachable(format!("it took over {limit:?}")));
        match archive.runtime.block_on(async { timeout(limit, close).await }).unwrap_or_else(late) {
            Ok(()) => tracing::info!("the archive has everything"),
            Err(error) => {
                tracing::warn!(%error, "the archive has no clean stop, so only this volume can continue without a gap")
            }
        }
    }
}

/// Logs when one kind of step begins to fail and when it mends, and not each try.
struct Trouble {
    step: &'static str,
    cause: Option<String>,
}

impl Trouble {
    fn of(step: &'static str) -> Self {
        Trouble { step, cause: None }
    }

    fn note<T>(&mut self, outcome: &Result<T, ArchiveError>) {
        let cause = outcome.as_ref().err().map(ToString::to_string);
        match &cause {
            _ if cause == self.cause => {}
            Some(error) => tracing::warn!(step = self.step, error, "the archive fails"),
            None => tracing::info!(step = self.step, "the archive works again"),
        }
        self.cause = cause;
    }
}

async fn ship_log(archive: &Archive, archiver: &Archiver) {
    let every = archive.settings.ship_every();
    let mut trouble = Trouble::of("ship the log");
    let mut ship_at = Instant::now();
    let mut check_at = Instant::now();
    loop {
        let is_wanted = timeout_at(ship_at.min(check_at), archiver.log_is_wanted()).await.is_ok();
        let began = Instant::now();
        let is_time = began >= ship_at;
        let step = async {
            if is_time {
                ship_at = began + every;
                archiver.sync().await?;
            }
            let has_shipped = (is_time || is_wanted) && archiver.ship_log().await?;
            if has_shipped || began >= check_at {
                if !has_shipped {
                    archiver.check().await?;
                }
                check_at = began + CHECK_EVERY;
            }
            Ok(has_shipped)
        };
        let outcome = step.await;
        trouble.note(&outcome);
        match outcome {
            Ok(false) => {}
            // More than one piece had gathered.
            Ok(true) if archiver.status().lag_ms >= every.as_millis() as u64 => {
                ship_at = Instant::now()
            }
            Ok(true) => sleep(MAX_LINGER.min(began.elapsed() / LINGER_PART)).await,
            Err(_) => {
                sleep(RETRY).await;
                ship_at = Instant::now();
                check_at = Instant::now();
            }
        }
    }
}

async fn ship_checkpoints(_: &Archive, archiver: &Archiver) {
    let mut trouble = Trouble::of("ship a checkpoint");
    loop {
        let outcome = archiver.ship_checkpoint().await;
        trouble.note(&outcome);
        block_in_place(|| archiver.offload());
        match outcome {
            Ok(true) => {}
            Ok(false) => _ = timeout(FILES_EVERY, archiver.checkpoint_is_wanted()).await,
            Err(_) => sleep(RETRY).await,
        }
    }
}

async fn fill(archive: &Archive, archiver: &Archiver) {
    let mut trouble = Trouble::of("fetch data files");
    loop {
        let outcome = archiver.fill().await;
        trouble.note(&outcome);
        *archive.filled.lock() = Some(match outcome {
            Ok(true) => Ok(()),
            Ok(false) => Err(Failure::new(
                FailureKind::VolumeTooSmall,
                "the volume has no room for the records that are only in the archive".into(),
            )),
            Err(error) => Err(failure_of(&error)),
        });
        sleep(FILES_EVERY).await;
    }
}

async fn clean(archive: &Archive, archiver: &Archiver) {
    let mut trouble = Trouble::of("delete old objects");
    let every = archive.settings.clean_every();
    // The first time comes early, or an engine that restarts often would never clean.
    sleep(every.min(Duration::from_secs(60))).await;
    loop {
        trouble.note(&archiver.clean().await);
        sleep(every).await;
    }
}
