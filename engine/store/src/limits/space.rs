//! Keeping the volume from filling. Records are refused first, while a reserve is still free for
//! acks, deletes, a flush and a rewrite, which are what makes room again. In case something else
//! takes that reserve, a smaller spare is allocated, and given up only then.
//!
//! Topics share the volume by the rule for all limits, except that nothing lies beyond a volume's end.
//! So unless a topic is alone, it leaves an eighth of what it holds free for the others.

use topics_protocol::sharing::RESERVE_PART;

use super::admission::Addition;
use super::footprint::{Footprint, Resource};
use crate::core::{Milestone, Options, State, StorageError, Store};
use crate::format::Position;
use crate::platform::Space;
use crate::topic::AppendError;

/// A flush is at most this part of the volume, and the reserve holds four.
const FLUSHES_PER_VOLUME: u64 = 32;
const FLUSHES_IN_RESERVE: u64 = 4;
const MAX_SPARE_BYTES: u64 = 8 << 20;
/// With less, nothing at all is accepted, so that the engine can still stop and start.
const LAST_PART_OF_SPARE: u64 = 8;
/// A flush can take this many times the log that it replaces, since tags are written twice.
const FLUSH_GROWTH: u64 = 2;
/// About what a lease takes in the manifest.
const LEASE_BYTES: u64 = 64;

impl Options {
    /// Claims go on when writes are refused, so their leases must fit in the reserve.
    pub(crate) fn fit_to_volume(&mut self, total_bytes: u64) {
        self.flush_bytes = self.flush_bytes.min(total_bytes / FLUSHES_PER_VOLUME);
        self.max_leases = self.max_leases.min(total_bytes / FLUSHES_PER_VOLUME / LEASE_BYTES);
    }
}

/// The last look at the volume.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VolumeState {
    pub space: Space,
    /// The log below this was on the volume by then.
    counted_through: Position,
    has_spare: bool,
    pub manifest_bytes: u64,
}

impl VolumeState {
    fn spare_bytes(&self) -> u64 {
        (self.space.total_bytes / FLUSHES_PER_VOLUME).min(MAX_SPARE_BYTES)
    }
}

impl State {
    pub fn free_bytes(&self) -> u64 {
        self.volume.space.free_bytes.saturating_sub(self.log.end.since(self.volume.counted_through))
    }

    /// Checks that `bytes` can be written, and still leave the last of the space.
    pub fn check_free(&self, bytes: u64) -> Result<(), StorageError> {
        let free_bytes = self.free_bytes();
        let needed_bytes = bytes + self.volume.spare_bytes() / LAST_PART_OF_SPARE;
        if free_bytes < needed_bytes {
            Err(StorageError::Full { free_bytes, needed_bytes })
        } else {
            Ok(())
        }
    }

    /// The most that the next flush will write.
    pub fn flush_needs_bytes(&self) -> u64 {
        let records_bytes =
            self.log.unflushed_bytes().min(self.catalog.footprint()[Resource::UnflushedBytes]);
        FLUSH_GROWTH * records_bytes + self.volume.manifest_bytes
    }
}

impl Store {
    fn reserve_bytes(&self, state: &State) -> u64 {
        FLUSHES_IN_RESERVE * self.options.flush_bytes + state.volume.manifest_bytes
    }

    /// Whether `bytes` of records fit, in the log now and in a data file later. `own_bytes` is what
    /// their topic holds, or `None` if it is alone.
    fn check_space(
        &self,
        state: &State,
        bytes: u64,
        own_bytes: Option<u64>,
    ) -> Result<(), StorageError> {
        let reserve = self.reserve_bytes(state);
        // A topic that was alone has left only the reserve, so a newcomer may have a part of that.
        // A topic can be larger than its volume, when most of it is only in the archive.
        let offloads = state.archive.as_ref().is_some_and(|archive| archive.offloads);
        let own_bytes = own_bytes
            .map(|own| own.min(state.volume.space.total_bytes / if offloads { 4 } else { 1 }));
        let left =
            own_bytes.map_or(reserve, |own| reserve - reserve / RESERVE_PART + own / RESERVE_PART);
        state.check_free(left + state.flush_needs_bytes() + (1 + FLUSH_GROWTH) * bytes)
    }

    pub(crate) fn check_volume_space(
        &self,
        state: &State,
        addition: Addition<'_>,
    ) -> Result<(), StorageError> {
        let own = addition.topic.map(Footprint::of).unwrap_or_default();
        let is_alone =
            state.catalog.footprint()[Resource::TopicsOnVolume] == own[Resource::TopicsOnVolume];
        // A topic at its cap takes no more than it gives back, however large it is.
        let grows =
            !addition.topic.is_some_and(|topic| topic.would_evict_for(addition.batch.totals));
        let own_bytes = (!is_alone).then_some(if grows { own[Resource::VolumeBytes] } else { 0 });
        self.check_space(state, addition.batch.encoded.len() as u64, own_bytes)
    }

    /// Whether the topic that is refused first has no room for `bytes`.
    pub(crate) fn lacks_space_for(&self, state: &State, bytes: u64) -> bool {
        let largest = state.catalog.largest(Resource::VolumeBytes).map_or(0, |(_, bytes)| bytes);
        let is_shared = state.catalog.footprint()[Resource::TopicsOnVolume] > 1;
        self.check_space(state, bytes, is_shared.then_some(largest)).is_err()
    }

    /// Whether even a little space is now worth a flush or a rewrite.
    pub(crate) fn is_short_of_space(&self, state: &State) -> bool {
        self.lacks_space_for(state, self.options.flush_bytes)
    }

    /// For a write that found no space: it waits for a flush, or for offloading, if that may make room.
    pub(crate) fn flush_for_space(&self, state: &mut State, full: StorageError) -> AppendError {
        let worth_flushing = state.log.unflushed_bytes() > self.options.flush_bytes / 16;
        let may_offload = state.archive.as_ref().is_some_and(|archive| {
            archive.offloads && archive.has_files_to_offload && archive.failure.is_none()
        });
        if may_offload && !worth_flushing {
            state.signals.upload.notify_one();
            let flushed = self.ticket(Milestone::Offloads(self.progress.borrow().offloads + 1));
            return AppendError::Backlog { flushed, max: self.max_backlog_bytes() };
        }
        if !worth_flushing || state.maintenance.flush_error.is_some() {
            return full.into();
        }
        state.request_flush();
        self.backlog(state)
    }

    /// Looks at the volume, and takes or gives up the spare.
    pub(crate) fn measure_space(&self) {
        let _measuring = self.measuring.lock();
        let (mut volume, synced, reserve_bytes) = {
            let state = self.lock();
            (state.volume, state.log.synced, self.reserve_bytes(&state))
        };
        let Ok(space) = self.disk.space() else { return };
        volume.space = space;
        let spare_bytes = volume.spare_bytes();
        if space.free_bytes < spare_bytes {
            // An earlier run may have left one.
            volume.has_spare = self.disk.keep_spare(0).is_err() && volume.has_spare;
        } else if !volume.has_spare && space.free_bytes > reserve_bytes + 2 * spare_bytes {
            volume.has_spare = self.disk.keep_spare(spare_bytes).is_ok();
        }
        let space = self.disk.space().unwrap_or(space);
        let mut state = self.lock();
        state.volume = VolumeState {
            space,
            counted_through: synced,
            has_spare: volume.has_spare,
            ..state.volume
        };
    }

    /// For a write that has just found the volume full.
    pub(crate) fn give_up_spare(&self) {
        let _ = self.disk.keep_spare(0);
        self.lock().volume.has_spare = false;
        self.measure_space();
    }
}
