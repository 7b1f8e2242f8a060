//! The [`Store`], with its locks, and how it stops for good after a failed write.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::error::StorageError;
use super::options::Options;
use super::progress::Progress;
use super::state::State;
use crate::data::{DataFile, DataReader, Files, Scrub};
use crate::format::StoreId;
use crate::log::LogWriter;
use crate::platform::{Clock, Disk, run_blocking};
use crate::retention::Erasure;

/// Every topic in one data directory.
// Locks are taken in the order of these fields.
pub struct Store {
    /// Held for the whole of a pass over the routers.
    pub(crate) forwarding: Mutex<()>,
    /// Held for the whole of a rewrite. It holds the erasure that is under way, if one is.
    pub(crate) rewriting: Mutex<Option<Erasure>>,
    /// The files that the manifest on disk lists. Held for the whole of a flush.
    pub(crate) manifest_files: Mutex<Vec<Arc<DataFile>>>,
    /// Held for the whole of a commit.
    pub(crate) syncing: Mutex<()>,
    pub(crate) writer: Mutex<LogWriter>,
    /// Held while the free space is measured.
    pub(crate) measuring: Mutex<()>,
    pub(crate) scrubbing: Mutex<Scrub>,
    pub(crate) state: Mutex<State>,
    pub(crate) files: Mutex<Files>,

    pub(crate) id: StoreId,
    /// Random for each start. It goes into lease ids and the stamps of data files.
    pub(crate) start_id: u64,
    pub(crate) leases_issued: AtomicU64,
    /// Whether the archive has yet to confirm what the store had at its start. It saves requests the lock.
    pub(crate) is_catching_up: AtomicBool,
    pub(crate) options: Options,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) reader: DataReader,
    pub(crate) progress: watch::Sender<Progress>,
    /// A copy of `progress`, once [`Store::wake_tickets`] runs.
    pub(crate) relayed: OnceLock<watch::Sender<Progress>>,
}

impl Store {
    pub(crate) fn run_blocking<T>(&self, work: impl FnMut() -> T) -> T {
        run_blocking(&*self.disk, work)
    }

    /// Stops all writing for good. What a failed write or sync left on disk is unknown, so it is
    /// never tried again: only recovery can find out.
    pub(crate) fn fail(&self, error: &StorageError) {
        let failure = self.lock().failure.get_or_insert_with(|| error.clone()).clone();
        self.progress.send_modify(|progress| progress.failure = Some(failure));
    }

    /// Resolves when the store has failed or closed. After a failure it must be opened again.
    pub async fn stopped(&self) -> StorageError {
        let mut progress = self.progress.subscribe();
        let stopped = progress.wait_for(|progress| progress.failure.is_some()).await;
        stopped.ok().and_then(|progress| progress.failure.clone()).unwrap_or(StorageError::Closed)
    }
}
