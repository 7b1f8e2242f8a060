//! The frames that wait to be written, and how far the log has been synced and flushed.

use topics_protocol::Durability;

use crate::format::{Op, Position, put_frame};

/// How soon the log should be synced for a frame's sake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Never,
    Soon,
    Now,
}

impl Urgency {
    pub fn of(class: Durability) -> Self {
        match class {
            Durability::Ephemeral | Durability::Memory => Urgency::Never,
            Durability::Disk => Urgency::Soon,
            Durability::Fsync => Urgency::Now,
        }
    }
}

/// The frames not yet written, and how far the log has come. It lives under the store's lock.
#[derive(Debug, Default)]
pub(crate) struct LogQueue {
    buffer: Vec<u8>,
    pub end: Position,
    pub synced: Position,
    /// Where the manifest takes over: the log below is no longer needed.
    pub flushed: Position,
    /// What the sync marker says.
    pub marked: Position,
    wanted_soon: Position,
    wanted_now: Position,
    /// Whether a queued frame would otherwise wait in memory for somebody else's sync.
    needs_writer: bool,
}

impl LogQueue {
    /// A queue for a log that is synced to its end.
    pub fn resume(flushed: Position, end: Position) -> Self {
        LogQueue { end, synced: end, flushed, marked: flushed, ..Self::default() }
    }

    /// Queues one frame and returns its end.
    pub fn push(&mut self, ops: &[Op<'_>], urgency: Urgency) -> Position {
        let before = self.buffer.len();
        put_frame(&mut self.buffer, ops);
        self.end = self.end.plus(self.buffer.len() - before);
        self.needs_writer |= urgency != Urgency::Now;
        match urgency {
            Urgency::Never => {}
            Urgency::Soon => self.wanted_soon = self.end,
            Urgency::Now => self.wanted_now = self.end,
        }
        self.end
    }

    /// Asks for all that is queued to be synced at once, and returns the position to wait for.
    pub fn want_sync(&mut self) -> Position {
        self.wanted_now = self.wanted_now.max(self.end);
        self.end
    }

    pub fn urgency(&self) -> Urgency {
        if self.wanted_now > self.synced {
            Urgency::Now
        } else if self.wanted_soon > self.synced {
            Urgency::Soon
        } else {
            Urgency::Never
        }
    }

    pub fn needs_writer(&self) -> bool {
        self.needs_writer
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.end.since(self.synced)
    }

    pub fn unflushed_bytes(&self) -> u64 {
        self.end.since(self.flushed)
    }

    /// Swaps the queued frames for an empty buffer, and returns the position they vouch for.
    pub(crate) fn swap(&mut self, empty: &mut Vec<u8>) -> Position {
        self.needs_writer = false;
        std::mem::swap(&mut self.buffer, empty);
        self.synced
    }
}
