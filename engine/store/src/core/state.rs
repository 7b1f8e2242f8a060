//! Everything that lies under the store's lock, and the one way to change what is stored of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::apply::LoggedAt;
use super::catalog::Catalog;
use super::error::StorageError;
use super::wake::Signals;
use crate::archive::ArchiveState;
use crate::format::{Op, Position, TopicId};
use crate::limits::VolumeState;
use crate::log::{LogQueue, Urgency};
use crate::topic::Topic;

#[derive(Default)]
pub(crate) struct State {
    pub log: LogQueue,
    pub catalog: Catalog,
    /// The topics whose records become visible once the log is synced to a position, in log order.
    pub awaiting_sync: VecDeque<(Position, TopicId)>,
    /// `None` for a store with no archive.
    pub archive: Option<ArchiveState>,
    pub signals: Arc<Signals>,
    /// How much log makes a flush due, as in [`Options`](crate::Options).
    pub flush_bytes: u64,
    pub maintenance: Maintenance,
    pub volume: VolumeState,
    pub syncs: u64,
    pub sync_time: Duration,
    /// Set for good when the log can no longer be trusted to take a write.
    pub failure: Option<StorageError>,
    /// Set by a clean stop, after which no request may change anything.
    pub closed: bool,
    /// Appends are refused until then, so that the store stays unused while it is being replaced.
    pub retired_until_ms: u64,
}

/// What the background steps have to do.
#[derive(Default)]
pub(crate) struct Maintenance {
    pub flush_requested: bool,
    /// How many have been finished since the start.
    pub flushes: u64,
    /// What writers have logged since the last of them, while the log was past their limit.
    pub bytes_past_backlog_limit: u64,
    pub last_flush_ms: u64,
    pub flush_error: Option<StorageError>,
    /// Bytes evicted, deleted or rewritten since the last flush, which only a flush can free.
    pub freed_bytes: u64,
    pub rewrite_wanted: bool,
    pub erase_requested: bool,
}

impl State {
    /// Whether a request may log anything at all.
    pub fn check_writable(&self) -> Result<(), StorageError> {
        self.check_open()?;
        self.check_in_touch()?;
        self.check_free(0)
    }

    pub fn check_open(&self) -> Result<(), StorageError> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None if self.closed => Err(StorageError::Closed),
            None => Ok(()),
        }
    }

    /// Logs `ops` as one frame and applies them. Returns the frame's end.
    pub fn log_and_apply(&mut self, ops: &[Op<'_>], urgency: Urgency) -> Position {
        let urgency_before = self.log.urgency();
        let end = self.log.push(ops, urgency);
        ops.iter().for_each(|op| self.apply(op));
        self.wake_for_frame(urgency_before);
        end
    }

    /// Only for records that never reach the disk, as in an `ephemeral` topic.
    pub fn apply_unlogged(&mut self, op: &Op<'_>) {
        self.apply(op);
    }

    /// Applies an op, and checks the invariants of its topic.
    fn apply(&mut self, op: &Op<'_>) {
        let applied =
            self.catalog.apply(op, LoggedAt { end: self.log.end, synced: self.log.synced });
        assert_eq!(applied, Ok(()), "an op made from the state applies to it");
        // An append checks its own seq, and no other op changes which records are live.
        if let Op::Evict { topic, .. }
        | Op::Remove { topic, .. }
        | Op::Finish { topic, .. }
        | Op::Jump { topic, .. }
        | Op::Trim { topic, .. } = *op
        {
            assert_eq!(self.catalog.get(topic).map_or(Ok(()), Topic::check), Ok(()));
        }
    }
}
