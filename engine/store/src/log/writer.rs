//! Writing frames to the log's newest segment, and syncing it.

use std::io::ErrorKind;
use std::sync::Arc;

use super::queue::LogQueue;
use crate::core::{During, StorageError};
use crate::format::{Position, SEGMENTS, StoreId, seal_frames};
use crate::platform::{Disk, DiskFile};

/// A buffer that one large write stretched is not kept at that size.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Segment {
    pub start: Position,
    pub name: String,
    pub file: Arc<dyn DiskFile>,
}

/// Writes queued frames to the newest segment. It has a lock of its own, never held for a sync.
pub(crate) struct LogWriter {
    store: StoreId,
    segment: Segment,
    written: Position,
    /// Segments closed since the last sync began.
    closed: Vec<Segment>,
    buffer: Vec<u8>,
    attesting: Position,
}

impl LogWriter {
    pub(crate) fn resume(store: StoreId, segment: Segment, written: Position) -> Self {
        LogWriter {
            store,
            segment,
            written,
            closed: Default::default(),
            buffer: Default::default(),
            attesting: written,
        }
    }

    /// Begins a log that nothing leads up to. It counts once a manifest starts there.
    pub fn begin(disk: &dyn Disk, store: StoreId, start: Position) -> Result<Self, StorageError> {
        let name = SEGMENTS.name(start.0);
        let file = disk.create(&name).during("create", &name)?;
        Ok(LogWriter::resume(store, Segment { start, name, file }, start))
    }

    /// Takes over the queued frames. [`Self::write`] must follow, once the store's lock is free.
    pub fn take(&mut self, queue: &mut LogQueue) {
        assert!(self.buffer.is_empty(), "frames were taken and never written");
        self.attesting = queue.swap(&mut self.buffer);
    }

    /// Unlike a sync, a write that found no room can be repeated, once `make_room` has run.
    pub fn write(&mut self, make_room: impl FnOnce()) -> Result<(), StorageError> {
        seal_frames(&mut self.buffer, self.store, self.written, self.attesting);
        let Segment { start, name, file } = &self.segment;
        let write = || file.write_at(self.written.since(*start), &self.buffer);
        let outcome = write().or_else(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                make_room();
                write()
            }
            _ => Err(error),
        });
        self.written = self.written.plus(self.buffer.len());
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        outcome.during("write", name)
    }

    /// Starts a new segment where the written log ends.
    pub fn rotate(&mut self, disk: &dyn Disk) -> Result<(), StorageError> {
        if self.written > self.segment.start {
            let name = SEGMENTS.name(self.written.0);
            let file = disk.create(&name).during("create", &name)?;
            let next = Segment { start: self.written, name, file };
            self.closed.push(std::mem::replace(&mut self.segment, next));
        }
        Ok(())
    }

    /// What a sync has to do to cover all that is written.
    pub fn unsynced(&mut self) -> Unsynced {
        let closed = std::mem::take(&mut self.closed);
        Unsynced { closed, newest: self.segment.clone(), through: self.written }
    }
}

pub(crate) struct Unsynced {
    closed: Vec<Segment>,
    newest: Segment,
    through: Position,
}

impl Unsynced {
    /// Returns the position that is now synced.
    pub fn sync(self, disk: &dyn Disk) -> Result<Position, StorageError> {
        for segment in self.closed.iter().chain([&self.newest]) {
            segment.file.sync().during("sync", &segment.name)?;
        }
        if !self.closed.is_empty() {
            // A new segment's frames count only once its name is durable too.
            disk.sync().during("sync the directory for", &self.newest.name)?;
        }
        Ok(self.through)
    }
}
