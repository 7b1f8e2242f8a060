//! Reading old data back slowly, so that damage is found before a reader or a restore needs it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use topics_protocol::Seq;

use super::extent::Extent;
use crate::core::Store;
use crate::format::TopicId;

/// A small store is not read over and over.
const MIN_PASS_MS: u64 = 60_000;
/// What opening one extent is counted as, so that many small ones are paced too.
const EXTENT_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(crate) struct Scrub {
    /// The pass goes on above this.
    place: (TopicId, Seq),
    /// What has been read ahead of the rate.
    owed_bytes: u64,
    read_bytes: u64,
    finished_ms: u64,
    damaged: Vec<Weak<Extent>>,
}

impl Scrub {
    /// The bytes read, when the last pass ended, and the damaged extents that are still in use.
    pub fn figures(&mut self) -> (u64, u64, u64) {
        self.damaged.retain(|extent| extent.strong_count() > 0);
        (self.read_bytes, self.finished_ms, self.damaged.len() as u64)
    }
}

impl Store {
    /// Checks one second's worth of extents.
    pub fn scrub(&self) {
        let rate = self.options.scrub_bytes_per_second;
        {
            let mut scrub = self.scrubbing.lock();
            scrub.owed_bytes = scrub.owed_bytes.saturating_sub(rate);
        }
        while let Some(extent) = self.next_to_scrub(rate) {
            if !extent.file.is_local.load(Relaxed) {
                continue;
            }
            let mut damage = None;
            let checked =
                self.reader.check(&extent, |found| damage = damage.take().or(found.err()));
            let mut scrub = self.scrubbing.lock();
            let weak = Arc::downgrade(&extent);
            let was_known = scrub.damaged.extract_if(.., |it| it.ptr_eq(&weak)).count() > 0;
            match (checked, damage) {
                (_, Some(damage)) => {
                    self.reader.note_damage(&extent);
                    scrub.damaged.push(weak);
                    if !was_known {
                        tracing::error!(error = %damage.error, "the scrub found damage; see topics-engine repair");
                    }
                }
                (Err(error), None) => tracing::warn!(%error, "the scrub could not read an extent"),
                (Ok(()), None) => extent.is_damaged.store(false, Relaxed),
            }
        }
    }

    /// Whether a pass has ended since the store was opened.
    pub fn has_scrubbed_all(&self) -> bool {
        self.scrubbing.lock().finished_ms > 0
    }

    /// The first `max` topics in which a read or the scrub has met damage that is still there.
    pub fn damaged_topics(&self, max: usize) -> Vec<String> {
        let mut names = Vec::new();
        if self.reader.has_met_damage.load(Relaxed) {
            self.for_each_topic_on_disk(|topic| {
                if names.len() < max
                    && topic.history.extents().iter().any(|it| it.is_damaged.load(Relaxed))
                {
                    names.push(topic.name.to_string());
                }
            });
        }
        names
    }

    fn next_to_scrub(&self, rate: u64) -> Option<Arc<Extent>> {
        let mut scrub = self.scrubbing.lock();
        let now_ms = self.clock.now_ms();
        if scrub.owed_bytes >= rate || now_ms.abs_diff(scrub.finished_ms) < MIN_PASS_MS {
            return None;
        }
        let state = self.lock();
        let (first, cursor) = scrub.place;
        let next = state.catalog.ids_from(first).find_map(|id| {
            let cursor = if id == first { cursor } else { Seq::ZERO };
            Some((id, state.catalog.get(id)?.history.extents().first_above(cursor)?.clone()))
        });
        let Some((id, extent)) = next else {
            scrub.place = Default::default();
            scrub.finished_ms = now_ms;
            return None;
        };
        scrub.place = (id, extent.span().last_seq);
        scrub.read_bytes += extent.placement.size_bytes;
        scrub.owed_bytes += extent.placement.size_bytes.max(EXTENT_BYTES);
        Some(extent)
    }
}
