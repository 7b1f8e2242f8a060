//! Figures about the whole store, for its metrics.

use std::time::Duration;

use super::store::Store;
use crate::limits::Resource;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Statistics {
    pub topics: u64,
    pub routers: u64,
    pub watch_sessions: u64,
    /// The appends that are remembered in case a sidecar sends them again.
    pub receipts: u64,
    pub syncs: u64,
    pub sync_time: Duration,
    pub log_bytes: u64,
    pub data_bytes: u64,
    pub ephemeral_bytes: u64,
    pub event_bytes: u64,
    pub groups: u64,
    pub volume_bytes: u64,
    pub free_bytes: u64,
    /// Whether the largest topic's records are being refused for lack of space.
    pub is_full: bool,
    pub scrubbed_bytes: u64,
    /// When the scrub last got through all the data, or 0.
    pub scrubbed_ts: u64,
    pub corrupt_extents: u64,
}

impl Store {
    pub fn statistics(&self) -> Statistics {
        let (scrubbed_bytes, scrubbed_ts, corrupt_extents) = self.scrubbing.lock().figures();
        let state = self.lock();
        Statistics {
            volume_bytes: state.volume.space.total_bytes,
            free_bytes: state.free_bytes(),
            is_full: self.lacks_space_for(&state, self.options.block_bytes as u64),
            scrubbed_bytes,
            scrubbed_ts,
            corrupt_extents,
            topics: state.catalog.count(),
            routers: state.catalog.routers.count(),
            watch_sessions: state.catalog.sessions.count(),
            receipts: state.catalog.receipts.count(),
            syncs: state.syncs,
            sync_time: state.sync_time,
            log_bytes: state.log.unflushed_bytes(),
            data_bytes: self.files.lock().size_bytes(),
            ephemeral_bytes: state.catalog.footprint()[Resource::EphemeralBytes],
            event_bytes: state.catalog.footprint()[Resource::EventBytes],
            groups: state.catalog.footprint()[Resource::Groups],
        }
    }
}
