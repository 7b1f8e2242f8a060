//! Deleting records. The seqs are found outside the store's lock, so that appends go on, and are
//! then removed all at once.

use roaring::RoaringTreemap;
use topics_protocol::{Seq, TagMatch, TopicState, TopicType};

use super::gate::EvictionTurn;
use crate::core::{Catalog, LoggedAt, StorageError, Store, Ticket};
use crate::data::Chunk;
use crate::format::{Block, Op, SeqSet, Span, TopicId, Totals};
use crate::log::Urgency;
use crate::topic::{Chunks, LiveFilter, ReadError, Topic};

/// The records to remove: those in the range that have the tag.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Remove {
    pub above: Seq,
    pub below: Option<Seq>,
    pub tag: Option<TagMatch>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Removed {
    pub records: u64,
    /// The topic just after.
    pub state: TopicState,
    pub ticket: Ticket,
}

/// The live records that a delete has chosen.
struct Chosen {
    topic: TopicId,
    chunks: Chunks,
    seqs: SeqSet,
    totals: Totals,
}

impl Store {
    /// Removes records that exist now, silently. It may read from disk for a while.
    pub fn remove(&self, name: &str, remove: &Remove) -> Result<Removed, ReadError> {
        if let Some(state) = self.topic(name).filter(|state| state.kind == TopicType::Events) {
            return Ok(Removed { records: 0, state, ticket: Ticket::DUE });
        }
        let mut chosen = self.choose(name, remove)?;
        let mut turn = EvictionTurn::default();
        let now_ms = self.clock.now_ms();
        let mut is_first = true;
        let mut state = loop {
            let mut state = self.lock_after_eviction_in_turn(name, now_ms, &mut turn);
            let topic = state.catalog.get(chosen.topic).ok_or(ReadError::TopicNotFound)?;
            // These went some other way meanwhile, and must not be counted twice.
            let already_gone = chosen.seqs.take_dead(topic.marks.floor, &topic.removed);
            if already_gone.is_empty() {
                break state;
            }
            if !std::mem::take(&mut is_first) {
                state.catalog.update(chosen.topic, |topic| turn.stop_others(topic));
            }
            drop(state);
            chosen.totals = chosen.totals - self.measure(&chosen.chunks, &already_gone)?;
        };
        state.check_changeable(name)?;

        let Chosen { topic, seqs, totals, .. } = chosen;
        let before = state.catalog.get(topic).ok_or(ReadError::TopicNotFound)?;
        // Logged even if it removes nothing: what it names may be evicted or acked, yet in a file.
        let head = before.marks.head;
        let left = before.live_without(totals);
        let ts = self.clock.now_ms();
        state.log_and_apply(&[Op::Remove { topic, head, seqs, left, ts }], Urgency::Now);
        state.maintenance.freed_bytes += totals.bytes;
        let after = state.catalog.get(topic).ok_or(ReadError::TopicNotFound)?.describe();
        Ok(Removed {
            records: totals.records,
            state: after,
            ticket: self.ticket_for(&mut state, name),
        })
    }

    fn choose(&self, name: &str, remove: &Remove) -> Result<Chosen, ReadError> {
        let state = self.lock_after_eviction(name, self.clock.now_ms());
        let topic = state.visible(name).ok_or(ReadError::TopicNotFound)?;
        let id = topic.id;
        let mut live_filter = topic.live_filter();
        live_filter.floor = live_filter.floor.max(remove.above);
        let floor = live_filter.floor;
        let head = topic.visible_head();
        let through = remove.below.map_or(head, |below| below.previous().min(head));
        let chunks = topic.history.chunks(floor, through);
        let (seqs, totals) = match &remove.tag {
            Some(tag) => {
                drop(state);
                self.find_tagged(&chunks, tag, &live_filter, through)?
            }
            None => {
                let seqs = topic.live_seqs(floor, through);
                drop(state);
                let totals = self.measure(&chunks, &seqs)?;
                (seqs, totals)
            }
        };
        Ok(Chosen { topic: id, chunks, seqs, totals })
    }

    /// Reads the tag tables of extents, and no block of theirs.
    fn find_tagged(
        &self,
        chunks: &Chunks,
        tag: &TagMatch,
        live_filter: &LiveFilter,
        through: Seq,
    ) -> Result<(SeqSet, Totals), StorageError> {
        let mut seqs = RoaringTreemap::new();
        let mut totals = Totals::default();
        let mut found = |seq: Seq, size_bytes| {
            if seq <= through && live_filter.keeps(seq) && seqs.insert(seq.0) {
                totals = totals + Totals::one(size_bytes);
            }
        };
        for chunk in chunks.iter() {
            self.reader.find_tagged(&chunk, tag, &mut found)?;
        }
        Ok((seqs.into(), totals))
    }

    /// Adds up the records with these seqs.
    fn measure(&self, chunks: &Chunks, seqs: &SeqSet) -> Result<Totals, StorageError> {
        // What a span contributes, if that is none or all of it.
        let outright = |span: Span| match seqs.count(span.first_seq.previous(), span.last_seq) {
            0 => Some(Totals::default()),
            chosen => (chosen == span.totals.records).then_some(span.totals),
        };
        let within = |block: &Block| -> Totals {
            let records = block.records_above(Seq::ZERO).filter(|it| seqs.contains(it.seq));
            records.map(|stamped| stamped.span().totals).sum()
        };
        let of_chunk = |chunk: Chunk| match (&chunk, outright(chunk.span())) {
            (_, Some(totals)) => Ok(totals),
            (Chunk::Block(block), None) => Ok(within(block)),
            (Chunk::Extent(extent), None) => (self.reader.index(extent)?.blocks.iter())
                .map(|&(span, piece)| match outright(span) {
                    Some(totals) => Ok(totals),
                    None => Ok(within(&self.reader.block(extent, span, piece)?)),
                })
                .sum(),
        };
        chunks.iter().map(of_chunk).sum()
    }
}

impl Topic {
    /// Takes records out on purpose, which leaves no gap. The live ones then add up to `left`.
    pub fn remove(&mut self, seqs: &SeqSet, left: Totals) {
        self.removed.add(seqs);
        self.marks.live = left;
        self.queue.leases.forget_all(seqs);
        self.groups.forget_jobs(seqs);
        self.raise_floor(self.marks.floor);
        self.drop_dead_chunks(seqs);
    }
}

impl Catalog {
    /// Applies a delete. `left` is what the topic's live records add up to afterwards.
    pub fn delete_records(
        &mut self,
        id: TopicId,
        seqs: &SeqSet,
        left: Totals,
        at: LoggedAt,
        ts: u64,
    ) -> Option<()> {
        self.note_unerased(at.end, ts);
        self.make_room_in(id, |topic| {
            topic.remove(seqs, left);
            topic.removed_at = Some(at.end);
        })
    }
}
