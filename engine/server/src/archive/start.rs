//! What an engine asks of its archive before it serves.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};
use topics_store::archive::{ArchiveError, Archiver, Expected, TakeOver, find_archived_store};
use topics_store::offline::Directory;
use topics_store::{StorageError, Store};

use super::{Archive, failure_of};

/// How long a start waits for an archive that it could do without.
const JOIN_PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

impl Archive {
    /// Readies a directory that has no store, as the flags say.
    pub async fn start_blank(&self, directory: &Directory) -> Result<()> {
        let Some(how) = self.settings.take_over() else {
            return self.check_vacant(self.settings.archive_replaces).await.map_err(|error| match error {
                ArchiveError::OtherStore(store) => anyhow::anyhow!(
                    "the data directory is empty, and the archive {} holds store {store:016x}. To continue that \
                     store, add --take-over closed, or --take-over force if its engine did not stop cleanly",
                    self.url()
                ),
                _ => anyhow::Error::from(error).context(format!("cannot use the archive {}", self.url())),
            });
        };
        self.take_over(directory, how, None, true)
            .await
            .with_context(|| format!("cannot take over the archive {}", self.url()))
    }

    /// Fails if the archive holds a store, other than the one that is being replaced. A new store would
    /// issue that one's seqs again.
    pub async fn check_vacant(&self, replaces: Option<u64>) -> Result<(), ArchiveError> {
        let found = find_archived_store(&*self.objects).await.and_then(|found| match found {
            Some(store) if Some(store) != replaces => Err(ArchiveError::OtherStore(store)),
            _ => Ok(()),
        });
        self.note_start(found)
    }

    pub async fn take_over(
        &self,
        directory: &Directory,
        how: TakeOver,
        store: Option<u64>,
        may_change_owner: bool,
    ) -> Result<(), ArchiveError> {
        let mut expected = Expected::default();
        expected.store = store;
        expected.owner = self.settings.archive_owner;
        expected.may_change_owner = may_change_owner;
        let taken = self.note_start(directory.take_over(&*self.objects, how, expected).await)?;
        tracing::info!(
            store = format!("{:016x}", taken.store),
            is_failover = taken.is_failover,
            "took over from the archive"
        );
        Ok(())
    }

    fn note_start<T>(&self, outcome: Result<T, ArchiveError>) -> Result<T, ArchiveError> {
        *self.start_failure.lock() = outcome.as_ref().err().map(failure_of);
        outcome
    }

    /// Opens the store. A damaged manifest or log is replaced from the archive, as after a failover.
    pub async fn open_store(&self, directory: &Directory) -> Result<Store> {
        let Directory { disk, clock, options } = directory;
        let open = || block_in_place(|| Store::open(disk.clone(), clock.clone(), options.clone()));
        match open() {
            Err(damage @ StorageError::Corrupt { .. }) => {
                tracing::error!(%damage, "the volume is damaged; recovering from the archive");
                match self.take_over(directory, TakeOver::Damaged, None, true).await {
                    Ok(()) => Ok(open()?),
                    Err(error) => Err(anyhow::Error::from(damage)
                        .context(format!("the archive cannot stand in ({error})"))),
                }
            }
            opened => Ok(opened?),
        }
    }

    /// Gives the archive a moment to confirm what the store started with. Until it has, awaited topics are refused.
    pub async fn let_catch_up(&self) {
        let is_catching_up = |archiver: &Archiver| {
            let status = archiver.status();
            !status.is_complete && status.failure.is_none()
        };
        let deadline = Instant::now() + JOIN_PATIENCE;
        while self.archiver.get().is_some_and(is_catching_up) && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn attach(&self, store: Arc<Store>, replaces: Option<u64>) -> Result<&Archiver> {
        let archiver =
            Archiver::attach(store, self.objects.clone(), self.settings.options(replaces))?;
        Ok(self.archiver.get_or_init(|| archiver))
    }

    /// Returns once the store may be served, and fails if another volume has continued it.
    ///
    /// An engine that restarts during an outage of its archive serves. It waits until it knows if the archive
    /// has its clean stop, or if its machine has restarted too, since it may then have been replaced.
    pub async fn join(&self, archiver: &Archiver, is_same_boot: bool) -> Result<()> {
        let may_go_on =
            archiver.may_serve_before_joining() && (is_same_boot || !archiver.was_in_use());
        let patience = if may_go_on { JOIN_PATIENCE } else { Duration::MAX };
        let mut last_cause = String::new();
        while let Ok(Err(error)) = timeout(patience, archiver.join()).await {
            ensure!(
                !matches!(error, ArchiveError::Behind),
                "{error}, {}. topics-engine export prints what it holds",
                self.url()
            );
            if may_go_on {
                break;
            } else if std::mem::replace(&mut last_cause, error.to_string()) != last_cause {
                tracing::warn!(%error, "waiting for the archive to confirm that this volume is current");
            }
            sleep(RETRY).await;
        }
        Ok(())
    }
}
