//! What a change of a topic's limits would evict.
//!
//! Working that out can mean reading many blocks, so it is done on a copy of the topic, with the lock free.

use topics_protocol::{Reason, Seq, TopicConfig, WouldDrop};

use super::gate::EvictionTurn;
use super::scan::{Access, EvictionScan, Limits, ScanEnd};
use crate::core::{StateGuard, StorageError, Store};
use crate::data::DataReader;
use crate::format::Totals;
use crate::topic::{Configure, Gap, Topic};

/// How much more a new config would evict than the present one, once the writes in flight have landed.
#[derive(Default)]
pub(crate) struct EvictionPreview {
    dropped: Totals,
    /// The records lie above the first of these, up to the second.
    seqs: (Seq, Seq),
    /// Set if an unreadable piece kept them from being counted in full.
    pub unreadable: Option<StorageError>,
}

impl Topic {
    /// A copy of what [`Self::preview`] needs, or `None` if `config` plainly evicts nothing more.
    pub fn copy_for_preview(&self, config: &TopicConfig, now_ms: u64) -> Option<Topic> {
        let may_evict = Limits::all(config, now_ms).require_evicting(
            Seq::ZERO,
            self.oldest_ts,
            self.marks.live,
        );
        (may_evict && *self.config != *config).then(|| self.copy_with_blocks())
    }

    /// Whether a preview made on `copy` still holds.
    pub fn is_unchanged_from(&self, copy: &Topic) -> bool {
        let essence = |it: &Topic| (it.id, it.marks.floor, it.marks.head, it.marks.live);
        essence(self) == essence(copy) && self.config == copy.config
    }

    /// It reads every block that a delete has touched, up to the cut, so it is for a copy. That has no
    /// groups, so `settled` says how far the declared ones have come.
    pub fn preview(
        &self,
        config: &TopicConfig,
        now_ms: u64,
        reader: &DataReader,
        settled: Option<Seq>,
    ) -> EvictionPreview {
        let cut_by = |config| {
            EvictionScan::over(
                self,
                Limits::all(config, now_ms).sparing_unread(|| settled),
                Access::Detached(reader),
            )
            .cut()
        };
        let new = cut_by(config);
        let present = cut_by(&self.config);
        let unreadable = if let ScanEnd::Unreadable(error) = new.end { Some(error) } else { None };
        // The new limits may be the looser ones, and then drop nothing.
        EvictionPreview {
            dropped: present.left.room_after(new.left),
            seqs: (present.through, new.through),
            unreadable,
        }
    }

    pub fn would_drop(&self, preview: &EvictionPreview, now_ms: u64) -> WouldDrop {
        let Totals { records, bytes } = preview.dropped;
        let (cursor, through) = preview.seqs;
        let dropped = Gap::new(cursor.next(), through, Reason::Cap, records, now_ms);
        let unread = self.groups.all().filter_map(|(name, group)| {
            Some((name.to_string(), group.loss_in(self, dropped)?.missed_estimate))
        });
        WouldDrop { records, bytes, unread: unread.collect() }
    }
}

impl Store {
    /// Locks the state, and says what the request would evict. What the old limits have already taken
    /// stays gone, however the new ones read.
    pub(crate) fn lock_with_preview(
        &self,
        name: &str,
        request: &Configure,
        now_ms: u64,
        turn: &mut EvictionTurn,
    ) -> (StateGuard<'_>, EvictionPreview) {
        let mut last: Option<(Topic, EvictionPreview)> = None;
        loop {
            let mut state = self.lock_after_eviction_in_turn(name, now_ms, turn);
            let Some(topic) = state.catalog.named(name) else {
                return (state, EvictionPreview::default());
            };
            let holds = |copy: &Topic| {
                topic.is_unchanged_from(copy) || request.dry_run && topic.id == copy.id
            };
            if let Some((_, preview)) = last.take_if(|(copy, _)| holds(copy)) {
                return (state, preview);
            }
            let Some(copy) = topic.copy_for_preview(&request.config, now_ms) else {
                return (state, EvictionPreview::default());
            };
            let settled = topic.slowest_declared().map(|(_, settled)| settled);
            // The extents remember what the first preview found, so the second is short.
            if last.is_some() {
                state.catalog.update(copy.id, |topic| turn.stop_others(topic));
            }
            drop(state);
            let preview =
                self.run_blocking(|| copy.preview(&request.config, now_ms, &self.reader, settled));
            last = Some((copy, preview));
        }
    }
}
