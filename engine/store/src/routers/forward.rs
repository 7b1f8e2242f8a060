//! Forwarding. A page of the source is read outside the lock. Its copies and the router's new
//! cursor then share one frame, so a crash keeps both or neither.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringTreemap;
use topics_protocol::{Durability, Reason, Seq, TagMatch, Tombstone};

use super::graph::Router;
use crate::core::{State, Store};
use crate::format::{
    Batch, Ending, Op, Origins, Position, Record, StampedRecord, TopicId, Totals, Trail,
};
use crate::limits::Addition;
use crate::log::Urgency;
use crate::topic::{Read, Safety, Topic};

const PAGE_RECORDS: u64 = 4096;

/// What one page comes to.
struct Copies {
    router: Router,
    room: Totals,
    /// What the destination has lately taken, if it checks for repeats.
    arrived: Option<Vec<Origins>>,
    /// The source's last delete when the page was planned.
    removed_at: Option<Position>,
    trail: Trail,
    batch: Batch,
    origins: BTreeMap<TopicId, RoaringTreemap>,
    /// The size of the record that found no room.
    blocked: Option<Totals>,
}

impl Copies {
    /// False if the record is to be copied, and there is no room.
    fn take(&mut self, stamped: &StampedRecord<'_>) -> bool {
        let config = &self.router.config;
        let record = stamped.record;
        let passes = |filter: &TagMatch| record.tag.is_some_and(|tag| filter.matches(tag));
        if !config.filter.as_ref().is_none_or(passes) {
            return true;
        }
        self.trail.leave(self.router.source, stamped);
        let origin = self.arrived.as_ref().and_then(|_| self.trail.origin());
        if origin
            .is_some_and(|it| self.trail.passes_through(self.router.dest) || self.has_arrived(it))
        {
            return true;
        }
        let size = Totals::one(record.size_bytes());
        if !(self.batch.totals + size).fits_in(self.room) {
            self.blocked = Some(size);
            return false;
        }
        let tag = record.tag.filter(|_| config.preserve_tag);
        let node = record.node.filter(|_| config.preserve_node);
        self.batch
            .push_with_ending(Record { tag, node, ..record }, Ending::Trail(self.trail.bytes()));
        if let Some((seq, topic)) = origin {
            self.origins.entry(topic).or_default().insert(seq.0);
        }
        true
    }

    fn has_arrived(&self, (seq, topic): (Seq, TopicId)) -> bool {
        let mut earlier = self.arrived.iter().flatten().filter_map(|origins| origins.get(&topic));
        earlier.any(|seqs| seqs.contains(seq))
            || self.origins.get(&topic).is_some_and(|seqs| seqs.contains(seq.0))
    }
}

impl Store {
    /// Moves each router that has work on by one page, and says whether there is more to do.
    pub fn forward(&self) -> bool {
        let _forwarding = self.forwarding.lock();
        let due = self.lock().catalog.routers.take_due();
        for name in due {
            let Some(mut copies) = self.plan_copies(&name) else { continue };
            let router = copies.router.clone();
            let mut read = Read::above(router.cursor);
            read.limit = PAGE_RECORDS;
            read.quiet = true;
            let page = self.read_while(&router.config.source, read, |it| copies.take(it));

            let mut state = self.lock();
            if state.check_open().is_err() {
                return false;
            }
            if !is_current(&state, &copies) {
                state.catalog.routers.mark_dirty(router.source);
                continue;
            }
            let outcome = page.map_err(|error| error.to_string()).and_then(|page| {
                self.append_copies(&mut state, copies, page.tombstone, page.next_cursor)?;
                Ok(!page.caught_up())
            });
            if outcome == Ok(true) {
                state.catalog.routers.mark_dirty(router.source);
            }
            state.catalog.routers.set_paused(&name, outcome.err());
        }
        self.lock().forwarding_is_due()
    }

    fn plan_copies(&self, name: &str) -> Option<Copies> {
        let config = self.lock().catalog.routers.get(name)?.config.clone();
        let mut state = self.lock_for_append(&config.dest, self.clock.now_ms());
        let router = state.catalog.routers.get(name)?.clone();
        let source = state.catalog.get(router.source)?;
        let removed_at = source.removed_at;
        let behind = router.cursor < source.visible_head();
        if !state.has_log_room_for_routers() {
            state.catalog.routers.mark_dirty(router.source);
            return None;
        }
        let room = state.catalog.get(router.dest).filter(|_| behind)?.room();
        let arrived = state.catalog.routers.arrived_in(router.dest);
        Some(Copies {
            router,
            room,
            arrived,
            removed_at,
            trail: Default::default(),
            batch: Default::default(),
            origins: Default::default(),
            blocked: None,
        })
    }

    /// Logs the page. An error is the reason to pause.
    fn append_copies(
        &self,
        state: &mut State,
        copies: Copies,
        lost: Option<Tombstone>,
        cursor: Seq,
    ) -> Result<(), String> {
        let Copies { router, batch, origins, blocked, arrived, .. } = copies;
        // Held any longer, it would make each set that grows below a copy.
        drop(arrived);
        let records = batch.totals.records;
        let now_ms = self.clock.now_ms();
        let full = || {
            let dest = &router.config.dest;
            let bytes = blocked.map_or(0, |size| size.bytes);
            format!(
                "{dest} may not evict, and its caps leave no room for seq {} of {bytes} bytes",
                cursor.next()
            )
        };
        state.check_free(0).map_err(|error| error.to_string())?;
        if records > 0 {
            state.check_changeable(&router.config.dest).map_err(|error| error.to_string())?;
            let topic = state.catalog.get(router.dest).ok_or("its destination has gone")?;
            let addition = Addition { topic: Some(topic), config: &topic.config, batch: &batch };
            let fits =
                self.check_ram(state, addition).and(self.check_engine_total_bytes(state, addition));
            fits.map_err(|error| error.to_string())?;
            if !topic.is_ephemeral() {
                self.check_volume_space(state, addition).map_err(|error| error.to_string())?;
            }
        } else if blocked.is_some() && (lost.is_some() || cursor == router.cursor) {
            // The loss waits too, so that a long pause ends in one tombstone and not in many.
            return Err(full());
        }

        if let Some(lost) = lost {
            state.trim(&router, lost, now_ms);
        }
        let origins = origins.into_iter().map(|(topic, seqs)| (topic, seqs.into())).collect();
        let moved = Op::Forward { router: &router.name, cursor, records, origins };
        if records > 0 {
            self.add_batch(
                state,
                router.dest,
                &batch,
                Default::default(),
                Some((moved, Urgency::Never)),
                now_ms,
            );
        } else {
            state.log_and_apply(&[moved], Urgency::Never);
        }
        Ok(())
    }
}

/// Whether what the page was planned on still holds. If not, it is read again.
fn is_current(state: &State, copies: &Copies) -> bool {
    let catalog = &state.catalog;
    let planned = &copies.router;
    let room = catalog.get(planned.dest).map(|dest| dest.room()).unwrap_or_default();
    let stays_blocked = |size: Totals| !size.fits_in(room);
    catalog.routers.get(&planned.name).is_some_and(|it| Arc::ptr_eq(&it.config, &planned.config))
        // No copy may land after the delete of its record has been answered.
        && catalog.get(planned.source).is_some_and(|source| source.removed_at == copies.removed_at)
        && copies.batch.totals.fits_in(room)
        && (copies.batch.totals.records > 0 || copies.blocked.is_none_or(stays_blocked))
}

impl State {
    /// Gives up one seq of the destination, to stand for what the source lost.
    fn trim(&mut self, router: &Router, lost: Tombstone, ts: u64) {
        let Some(losses) = self.catalog.unreported_losses(router, lost) else { return };
        let Some(dest) = self.catalog.get(router.dest) else { return };
        let topic = dest.id;
        let seq = dest.marks.head.next();
        let class = dest.config.class();
        if class != Durability::Fsync {
            self.reserve_ahead(topic, seq, ts);
        }
        // What a filter would have passed is not known.
        let missed = if router.config.filter.is_some() { 0 } else { lost.missed_estimate };
        let cursor = lost.gap_to;
        let origins = Origins::new();
        let moved = Op::Forward { router: &router.name, cursor, records: 0, origins };
        self.log_and_apply(
            &[Op::Trim { topic, seq, missed, losses, ts }, moved],
            Urgency::of(class),
        );
        self.publish_when_safe(topic, seq, Totals::default(), Safety::OfItsClass);
    }
}

impl Topic {
    /// Gives up `seq`, to stand for records that a router's source lost.
    pub fn add_source_trim(&mut self, seq: Seq, missed: u64, ts: u64) {
        self.jump(seq, Reason::SourceTrim, missed, ts);
        let aged = self.gaps.age_trims(self.marks.floor);
        self.removed.add(&aged);
    }
}
