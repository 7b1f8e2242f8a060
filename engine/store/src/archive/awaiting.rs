//! The archive's part of the state under the lock: how far it has come, and who waits for it.
//!
//! A topic with `await_archive` shows and acknowledges nothing until the archive has it. So its seqs
//! can go on after a failover, where every other topic has to jump past the seqs that it may have issued.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::archive::AWAIT_LIMIT_MS;

use super::error::ArchiveError;
use crate::core::{Milestone, State, StorageError, Store, Ticket};
use crate::format::{Position, TopicId};
use crate::platform::Clock;

/// How often the time is noted while the log grows, and how many such notes are kept.
const SAMPLE_EVERY_MS: u64 = 50;
const MAX_SAMPLES: usize = 2000;
/// A shipment that takes longer is not worth holding up other topics for.
const STUCK_AFTER_MS: u64 = 1000;
/// With this much waiting, the log is shipped before its time, so that pieces stay small.
const SHIP_EARLY_BYTES: u64 = 4 << 20;

pub(crate) struct ArchiveState {
    pub clock: Arc<dyn Clock>,
    /// A successor would have the log up to here. It is zero until the chain has been read.
    pub archived: Position,
    /// Where the log ended at the start. Which of that was archived is not known until it all is.
    pub end_at_start: Position,
    pub has_caught_up: bool,
    /// Whether somebody has deleted objects that a successor would need, which are yet to be shipped again.
    pub has_lost_objects: bool,
    /// The log from here on is still to be shipped, so a flush leaves it if it can.
    pub keep_log_from: Position,
    /// The topics whose records become visible once the archive has a position, in log order.
    pub awaiting: VecDeque<(Position, TopicId)>,
    /// The highest position that somebody waits for, and since when the archive has not moved towards it.
    wanted: Position,
    stuck_since_ms: Option<u64>,
    /// For each of these times: where the log that was synced by then ends.
    samples: VecDeque<(u64, Position)>,
    /// After this time the store takes no writes, unless it hears that it has not been replaced.
    pub writes_until_ms: Option<u64>,
    /// Whether files leave the volume, so that a full one is worth waiting for.
    pub offloads: bool,
    /// Whether the volume may have a data file left to give up.
    pub has_files_to_offload: bool,
    /// Why the last request to the archive failed, until one succeeds.
    pub failure: Option<ArchiveError>,
}

impl ArchiveState {
    pub fn new(clock: Arc<dyn Clock>, log_end: Position) -> Self {
        ArchiveState {
            samples: [(clock.now_ms(), log_end)].into(),
            clock,
            archived: Position::default(),
            end_at_start: log_end,
            has_caught_up: false,
            has_lost_objects: false,
            keep_log_from: Position::default(),
            awaiting: VecDeque::new(),
            wanted: Position::default(),
            stuck_since_ms: None,
            writes_until_ms: None,
            offloads: false,
            has_files_to_offload: true,
            failure: None,
        }
    }

    /// The age of the oldest synced log that the archive lacks.
    pub fn lag_ms(&self) -> u64 {
        self.samples.front().map_or(0, |(ts, _)| self.clock.now_ms().saturating_sub(*ts))
    }

    fn unavailable(&self, what: &str) -> StorageError {
        let cause = self.failure.as_ref().map_or("it is behind".into(), ToString::to_string);
        StorageError::ArchiveUnavailable(format!("{what}: {cause}"))
    }
}

impl State {
    /// Whether the topic's records must be in the archive before anybody learns of them. A topic that
    /// has just stopped awaiting it still must, since a successor would not know, and would not jump.
    pub fn awaits_archive(&self, name: &str) -> bool {
        self.archive.is_some()
            && (self.catalog.ending_awaits.contains_key(name)
                || self.catalog.named(name).is_some_and(|topic| topic.config.await_archive))
    }

    /// Fails while the engine has been out of touch for so long that it may have been replaced.
    pub fn check_in_touch(&self) -> Result<(), StorageError> {
        match &self.archive {
            Some(ArchiveState { writes_until_ms: Some(until_ms), clock, .. })
                if clock.now_ms() > *until_ms =>
            {
                Err(StorageError::OutOfTouch)
            }
            _ => Ok(()),
        }
    }

    /// As [`Self::check_writable`]. It also refuses a change that would only wait for the archive in vain.
    pub fn check_changeable(&self, name: &str) -> Result<(), StorageError> {
        self.check_writable()?;
        let Some(archive) = &self.archive else { return Ok(()) };
        let is_stuck = archive
            .stuck_since_ms
            .is_some_and(|since_ms| archive.clock.now_ms() >= since_ms + AWAIT_LIMIT_MS);
        if is_stuck && self.awaits_archive(name) {
            return Err(archive.unavailable("this topic awaits the archive, so nothing was done"));
        }
        Ok(())
    }

    /// After a start, an awaited topic may hold records that the archive lacks, and nothing says which.
    pub fn check_readable(&self, name: &str) -> Result<(), StorageError> {
        match &self.archive {
            Some(archive) if !archive.has_caught_up && self.awaits_archive(name) => Err(archive
                .unavailable("since the engine's start, the archive has not confirmed this topic")),
            _ => Ok(()),
        }
    }

    /// A topic that began to await an archive which lacks the store could not be read until it had it all.
    pub fn check_may_begin_awaiting(&self) -> Result<(), StorageError> {
        let behind = self.archive.as_ref().filter(|archive| !archive.has_caught_up);
        behind.map_or(Ok(()), |archive| {
            Err(archive
                .unavailable("no topic can begin to await the archive until that is complete"))
        })
    }

    /// Whether records that await the archive are not about to show.
    pub fn is_archive_stuck(&self) -> bool {
        self.archive.as_ref().is_some_and(|archive| {
            archive
                .stuck_since_ms
                .is_some_and(|since_ms| archive.clock.now_ms() > since_ms + STUCK_AFTER_MS)
        })
    }

    /// Asks for the log up to `position` to be synced and shipped at once. False if it is there already.
    pub fn request_archiving(&mut self, position: Position) -> bool {
        let Some(archive) = self.archive.as_mut().filter(|archive| archive.archived < position)
        else {
            return false;
        };
        archive.wanted = archive.wanted.max(position);
        archive.stuck_since_ms.get_or_insert_with(|| archive.clock.now_ms());
        if self.request_sync() <= self.log.synced {
            self.signals.ship.notify_one();
        }
        true
    }

    /// Call it after each sync.
    pub fn note_sync_for_archive(&mut self) {
        let synced = self.log.synced;
        let Some(archive) = self.archive.as_mut().filter(|archive| archive.archived < synced)
        else {
            return;
        };
        let now_ms = archive.clock.now_ms();
        let is_full = archive.samples.len() >= MAX_SAMPLES;
        match archive.samples.back_mut() {
            Some((ts, end)) if is_full || now_ms < *ts + SAMPLE_EVERY_MS || *end == synced => {
                *end = synced
            }
            _ => archive.samples.push_back((now_ms, synced)),
        }
        if archive.wanted > archive.archived || synced.since(archive.archived) >= SHIP_EARLY_BYTES {
            self.signals.ship.notify_one();
        }
    }

    /// Shows readers what the archive now has.
    pub fn publish_archived(&mut self, archived: Position) {
        let Some(archive) = &mut self.archive else { return };
        assert!(
            (archive.archived..=self.log.synced).contains(&archived),
            "only synced log is archived"
        );
        if archived > archive.archived {
            archive.stuck_since_ms = (archive.wanted > archived).then(|| archive.clock.now_ms());
            // A piece ends where a segment does, so what is waited for may need another.
            if archived < archive.wanted.max(archive.end_at_start).min(self.log.synced) {
                self.signals.ship.notify_one();
            }
        }
        archive.archived = archived;
        archive.keep_log_from = archive.keep_log_from.max(archived);
        while archive.samples.pop_front_if(|(_, end)| *end <= archived).is_some() {}
        while let Some((_, id)) = archive.awaiting.pop_front_if(|(at, _)| *at <= archived) {
            self.catalog.update(id, |topic| topic.publish(self.log.synced, archived));
            self.catalog.routers.mark_dirty(id);
        }
        if !archive.has_caught_up && archived >= archive.end_at_start {
            archive.has_caught_up = true;
            self.catalog.routers.resume_all();
        }
        if archive.has_caught_up {
            self.catalog.ending_awaits.retain(|_, ended_at| *ended_at > archived);
        }
        self.wake_routers();
    }
}

impl Store {
    /// A ticket for all that has been logged so far: synced, and archived too if this topic awaits that.
    pub(crate) fn ticket_for(&self, state: &mut State, name: &str) -> Ticket {
        let end = state.log.end;
        if state.awaits_archive(name) && state.request_archiving(end) {
            self.ticket(Milestone::Archived(end))
        } else {
            self.sync_ticket(state)
        }
    }

    /// Due when no crash or failover can take back what has happened to this topic, even if that is its deletion.
    pub fn settled(&self, name: &str) -> Ticket {
        self.ticket_for(&mut self.lock(), name)
    }

    /// Fails while nothing may be said of this topic, not even where its head is.
    pub fn check_readable(&self, name: &str) -> Result<(), StorageError> {
        if self.is_catching_up.load(Relaxed) { self.lock().check_readable(name) } else { Ok(()) }
    }
}
