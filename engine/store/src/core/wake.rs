//! When each background thread has work, and the calls that wake it.
//!
//! Nothing wakes a thread as a side effect. Code that gives a thread something to do calls one of
//! the functions here, and [`State::log_and_apply`] does so for every frame.

use parking_lot::Condvar;
use tokio::sync::Notify;

use super::state::State;
use crate::format::Position;
use crate::log::Urgency;

/// What the background threads sleep on. Each condition variable is paired with the state's lock.
#[derive(Default)]
pub(crate) struct Signals {
    pub write: Condvar,
    pub sync: Condvar,
    pub flush: Condvar,
    pub maintenance: Condvar,
    pub forward: Condvar,
    /// These two are for the tasks that ship the log and checkpoints to the archive.
    pub ship: Notify,
    pub upload: Notify,
}

impl State {
    /// Wakes the threads that a new frame may have given work to.
    pub fn wake_for_frame(&self, urgency_before: Urgency) {
        if self.log.urgency() > urgency_before {
            self.signals.sync.notify_one();
        }
        if self.log.needs_writer() {
            self.signals.write.notify_one();
        }
        if self.flush_is_pressing() {
            self.signals.flush.notify_one();
        }
        // Its ops may have made a router, or made room in one's destination.
        self.wake_routers();
    }

    /// Asks for all that is queued to be synced at once, and returns the position to wait for.
    pub fn request_sync(&mut self) -> Position {
        let position = self.log.want_sync();
        if position > self.log.synced {
            self.signals.sync.notify_one();
        }
        position
    }

    pub fn request_flush(&mut self) {
        self.maintenance.flush_requested = true;
        self.signals.flush.notify_one();
    }

    pub fn request_erasure(&mut self) {
        self.maintenance.erase_requested = true;
        self.signals.maintenance.notify_one();
    }

    /// Call it when a router's source may have grown, a router has resumed, or the log has shrunk.
    pub fn wake_routers(&self) {
        if self.forwarding_is_due() {
            self.signals.forward.notify_one();
        }
    }

    /// Whether a flush should begin now, without waiting for its timer.
    pub fn flush_is_pressing(&self) -> bool {
        self.maintenance.flush_requested || self.log.unflushed_bytes() >= self.flush_bytes
    }

    pub fn forwarding_is_due(&self) -> bool {
        self.catalog.routers.are_due() && self.has_log_room_for_routers()
    }

    /// Routers may run further ahead of the disk than writers, so that it is writers who wait.
    pub fn has_log_room_for_routers(&self) -> bool {
        self.log.unflushed_bytes() < 3 * self.flush_bytes
    }
}
