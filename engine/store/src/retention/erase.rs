//! Erasure: making sure that what was deleted is in no file. A flush clears the log and memory.
//! Then the rewriter empties every older data file that might hold a copy, and a last flush lets
//! those files go.

use std::collections::{BTreeMap, BTreeSet};

use crate::core::{Catalog, During, Milestone, StorageError, Store, Ticket};
use crate::format::{DATA_FILES, DATA_HEADER_BYTES, Position, SEGMENTS};

/// The deletes whose bytes may still be in some file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unerased {
    /// None of them is older.
    pub since_ms: u64,
    pub last_at: Position,
}

impl Catalog {
    /// Notes that a delete of records, or of a whole topic, has bytes to erase.
    pub fn note_unerased(&mut self, at: Position, ts: u64) {
        self.unerased.get_or_insert(Unerased { since_ms: ts, last_at: at }).last_at = at;
    }
}

pub(crate) struct Erasure {
    /// It covers the deletes logged up to here.
    through: Position,
    began_ms: u64,
    pub files_to_erase: BTreeSet<u64>,
}

impl Store {
    /// Asks for all that has been deleted so far to be erased now.
    pub fn erase(&self) -> Ticket {
        let mut state = self.lock();
        let Some(position) = state.catalog.unerased.map(|unerased| unerased.last_at) else {
            return Ticket::DUE;
        };
        state.request_erasure();
        self.ticket(Milestone::Erased(position))
    }

    /// Starts one if it was asked for, or if half the time allowed has passed.
    pub(crate) fn begin_erasure(&self) -> Result<Option<Erasure>, StorageError> {
        let (through, began_ms) = {
            let mut state = self.lock();
            let now_ms = self.clock.now_ms();
            let requested = std::mem::take(&mut state.maintenance.erase_requested);
            let waited_ms =
                state.catalog.unerased.map(|unerased| now_ms.abs_diff(unerased.since_ms));
            if waited_ms
                .is_none_or(|waited_ms| !requested && waited_ms < self.options.erase_within_ms / 2)
            {
                return Ok(None);
            }
            (state.log.end, now_ms)
        };
        let files_to_erase = self.flush().and_then(|()| self.files_to_erase());
        self.lock().maintenance.erase_requested |= files_to_erase.is_err();
        Ok(Some(Erasure { through, began_ms, files_to_erase: files_to_erase? }))
    }

    /// Nothing says whose the unused parts of a file were, so a file is spared only if all of it is
    /// in use, by extents that hold nothing deleted.
    fn files_to_erase(&self) -> Result<BTreeSet<u64>, StorageError> {
        let mut to_erase: BTreeSet<_> = DATA_FILES.among(&self.list()?).into_iter().collect();
        // Some may be only in the archive.
        to_erase.extend(self.files.lock().numbers());
        let mut clean_bytes = BTreeMap::new();
        self.for_each_topic_on_disk(|topic| {
            for extent in topic.history.extents().iter() {
                let span = extent.span();
                if topic.removed_at.is_none() || topic.live_in(span) == span.totals.records {
                    let bytes = clean_bytes.entry(extent.file.number).or_insert(DATA_HEADER_BYTES);
                    *bytes += extent.placement.size_bytes;
                    if *bytes == extent.file.size_bytes() {
                        to_erase.remove(&extent.file.number);
                    }
                }
            }
        });
        Ok(to_erase)
    }

    /// Call it once no topic uses a file that is to be erased. False while a reader still holds one.
    pub(crate) fn finish_erasure(&self, erasure: &Erasure) -> Result<bool, StorageError> {
        if self.erasure_remains(erasure)? {
            self.flush()?;
            // Even log that is still to be shipped goes. The archive gets the checkpoint in its place.
            let flushed = self.lock().log.flushed;
            self.remove_log_before(flushed.min(self.first_segment_from(erasure.through)?));
            // Whatever an earlier removal failed on.
            let known = self.files.lock().numbers();
            let strays = erasure.files_to_erase.difference(&known);
            strays.for_each(|file| self.remove_file(&DATA_FILES.name(*file)));
            if self.erasure_remains(erasure)? {
                return Ok(false);
            }
        }
        // Or a power cut could bring the files back.
        self.disk
            .sync()
            .during("sync", "the data directory")
            .inspect_err(|error| self.fail(error))?;
        self.for_each_topic(|state, id| {
            state.catalog.update(id, |topic| topic.removed_at.take_if(|at| *at <= erasure.through));
        });
        {
            let mut state = self.lock();
            state.catalog.unerased.take_if(|unerased| unerased.last_at <= erasure.through);
            if let Some(later) = &mut state.catalog.unerased {
                later.since_ms = erasure.began_ms;
            }
        }
        self.progress.send_modify(|progress| progress.erased = Some(erasure.through));
        Ok(true)
    }

    /// Only unreadable extents are left. A new erasure follows when it is next due, so that later
    /// deletes still reach the healthy files, but none is reported as done.
    pub(crate) fn give_up_erasure(&self) {
        if let Some(unerased) = &mut self.lock().catalog.unerased {
            unerased.since_ms = self.clock.now_ms();
        }
    }

    fn erasure_remains(&self, erasure: &Erasure) -> Result<bool, StorageError> {
        let names = self.list()?;
        let known = self.files.lock().numbers();
        Ok(!known.is_disjoint(&erasure.files_to_erase)
            || SEGMENTS.among(&names).iter().any(|start| *start < erasure.through.0)
            || DATA_FILES.among(&names).iter().any(|file| erasure.files_to_erase.contains(file)))
    }

    fn first_segment_from(&self, position: Position) -> Result<Position, StorageError> {
        let start = SEGMENTS.among(&self.list()?).into_iter().find(|start| *start >= position.0);
        Ok(start.map_or(position, Position))
    }

    fn list(&self) -> Result<Vec<String>, StorageError> {
        self.disk.list().during("list", "the data directory")
    }
}
