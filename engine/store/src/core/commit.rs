//! The steps that write the log and sync it, and the clean stop.

use std::time::Instant;

use super::error::StorageError;
use super::state::State;
use super::store::Store;
use crate::log::LogWriter;

impl Store {
    /// Writes the queued frames, without syncing them.
    pub fn write_log(&self) -> Result<(), StorageError> {
        self.write_queued(&mut self.writer.lock(), |_| ())
    }

    /// Writes and syncs all that is queued, then shows it to readers and wakes those who wait.
    pub fn commit(&self) -> Result<(), StorageError> {
        let _syncing = self.syncing.lock();
        let unsynced = {
            let mut writer = self.writer.lock();
            self.write_queued(&mut writer, |_| ())?;
            writer.unsynced()
        };
        // The writer's lock is free again, so later frames are written while this sync runs.
        let began = Instant::now();
        let synced = unsynced.sync(&*self.disk).inspect_err(|error| self.fail(error))?;
        // Readers first: whoever gets an acknowledgement must find the record there.
        {
            let mut state = self.lock();
            state.publish(synced);
            state.syncs += 1;
            state.sync_time += began.elapsed();
        }
        self.progress.send_modify(|progress| progress.synced = synced);
        Ok(())
    }

    /// Writes the queued frames. `at_end` sees the state exactly as of the last of them, which is how a
    /// flush takes its checkpoint.
    pub(crate) fn write_queued<T>(
        &self,
        writer: &mut LogWriter,
        at_end: impl FnOnce(&mut State) -> T,
    ) -> Result<T, StorageError> {
        let seen = {
            let mut state = self.lock();
            state.failure.clone().map_or(Ok(()), Err)?;
            writer.take(&mut state.log);
            at_end(&mut state)
        };
        // If the volume is full, the writer gives up the spare space that is kept for that, and tries again.
        writer.write(|| self.give_up_spare()).inspect_err(|error| self.fail(error))?;
        Ok(seen)
    }

    /// Stops cleanly: refuses further writes, gives back every reservation, and flushes.
    pub fn close(&self) -> Result<(), StorageError> {
        {
            let mut state = self.lock();
            state.closed = true;
            state.catalog.ids().into_iter().for_each(|id| state.mark_clean(id));
        }
        self.commit()?;
        // The synced log already holds everything. The flush only makes the next start quicker.
        if let Err(error) = self.flush() {
            tracing::warn!(%error, "the last flush failed; the next start replays the log");
        }
        // This ends every ticket that is still waiting.
        self.fail(&StorageError::Closed);
        Ok(())
    }
}
