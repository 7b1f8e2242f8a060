//! Adding batches that have passed their checks: logging them, and saying when they may be acknowledged.
//!
//! It has three parts, so that several batches can share a frame. Each is *staged*, which gives it its
//! seqs. All are logged together. Then each is published.

use topics_protocol::relay::Attempt;
use topics_protocol::{Durability, Seq};

use super::append::Appended;
use super::visibility::Safety;
use crate::core::{Milestone, State, Store};
use crate::data::Fetched;
use crate::format::{Batch, KeyHash, Op, SeqSet, StoredReceipt, TopicId};
use crate::limits::Resource;
use crate::log::Urgency;
use crate::retention::Access;

/// What an `events` topic holds for a slow reader, beside the latest write.
const EVENT_BUFFER_BYTES: u64 = 4 << 20;

/// What a batch is logged with, so that a repeat of it is known.
#[derive(Default)]
pub(crate) struct AppendIdentity {
    pub key: Option<KeyHash>,
    pub attempt: Option<Attempt>,
    pub created: bool,
}

/// A batch that has its seqs. It must be logged before the lock is released.
pub(crate) struct Staged<'a> {
    topic: TopicId,
    batch: &'a Batch,
    identity: AppendIdentity,
    pub first_seq: Seq,
    pub last_seq: Seq,
    ts: u64,
    class: Durability,
    /// The time and seq of each job that is not due yet.
    scheduled: Vec<(u64, Seq)>,
    /// How many closed blocks the topic had.
    closed_blocks: usize,
    /// On an `events` topic: the readers that are present.
    delivered: Option<u64>,
}

impl<'a> Staged<'a> {
    fn put_ops(&self, ops: &mut Vec<Op<'a>>) {
        let Staged { topic, batch, first_seq, last_seq, ts, .. } = *self;
        let AppendIdentity { key, attempt, created } = self.identity;
        ops.push(Op::Append {
            topic,
            first_seq,
            ts,
            totals: batch.totals,
            key,
            encoded: &batch.encoded,
        });
        if !self.scheduled.is_empty() {
            let seqs = SeqSet::of(self.scheduled.iter().map(|(_, seq)| *seq));
            ops.push(Op::Schedule { topic, head: last_seq, seqs });
        }
        ops.extend(attempt.map(|Attempt { producer, number, answered_below, .. }| {
            Op::Receipt(StoredReceipt {
                producer,
                number,
                answered_below,
                topic,
                first_seq,
                last_seq,
                created,
            })
        }));
    }
}

impl Store {
    /// Adds one batch, in a frame with `companion` if there is one. `None` if the topic does not exist.
    pub(crate) fn add_batch(
        &self,
        state: &mut State,
        id: TopicId,
        batch: &Batch,
        identity: AppendIdentity,
        companion: Option<(Op<'_>, Urgency)>,
        now_ms: u64,
    ) -> Option<Appended> {
        let staged = [self.stage(state, id, batch, identity, &[], now_ms)?];
        let visible_at = self.add_staged(state, &staged, companion, Safety::OfItsClass, now_ms);
        let [
            Staged {
                first_seq, last_seq, delivered, identity: AppendIdentity { created, .. }, ..
            },
        ] = staged;
        // Nothing has been written yet. If the batch must wait for a sync, `Store::commit` will show it
        // to readers, and then make this ticket due.
        let ticket = self.ticket_at(visible_at);
        Some(Appended {
            first_seq,
            last_seq,
            head_seq: last_seq,
            created,
            deduped: false,
            delivered,
            ticket,
        })
    }

    /// `earlier` are the batches that come before it in the frame.
    pub(crate) fn stage<'a>(
        &self,
        state: &mut State,
        id: TopicId,
        batch: &'a Batch,
        identity: AppendIdentity,
        earlier: &[Staged<'_>],
        now_ms: u64,
    ) -> Option<Staged<'a>> {
        let topic = state.catalog.get(id)?;
        let head =
            earlier.iter().rfind(|it| it.topic == id).map_or(topic.marks.head, |it| it.last_seq);
        let class = topic.config.class();
        let totals = batch.totals;
        let first_seq = head.next();
        let last_seq = head.plus(totals.records);
        let ts = now_ms.max(topic.marks.last_ts);
        let closed_blocks = topic.history.closed_blocks();
        let times =
            batch.timed.iter().map(|(place, due)| (due.counted_from(ts), first_seq.plus(*place)));
        let scheduled = times.filter(|(due_ms, _)| *due_ms > now_ms).collect();
        if class != Durability::Fsync {
            state.reserve_ahead(id, last_seq, now_ms);
        }

        // Short of memory, a slow listener loses sooner, so that it holds up no writer.
        let is_short_of_memory =
            state.catalog.footprint()[Resource::EventBytes] > self.options.event_bytes / 2;
        let buffer_bytes =
            if is_short_of_memory { self.options.block_bytes as u64 } else { EVENT_BUFFER_BYTES };
        let flushes = state.maintenance.flushes;
        let delivered = state.catalog.update(id, |topic| {
            if class != Durability::Ephemeral {
                topic.logged.add(batch.encoded.len() as u64, flushes);
            }
            topic.write_rate.add(totals, ts);
            topic.counters.appended_records += totals.records;
            topic.is_events().then(|| {
                topic.drop_delivered(buffer_bytes);
                topic.listeners.count()
            })
        })?;
        Some(Staged {
            topic: id,
            batch,
            identity,
            first_seq,
            last_seq,
            ts,
            class,
            scheduled,
            closed_blocks,
            delivered,
        })
    }

    /// Logs `companion` and then the batches as one frame. It returns what the last of them that readers
    /// cannot see yet waits for.
    pub(crate) fn add_staged(
        &self,
        state: &mut State,
        staged: &[Staged<'_>],
        companion: Option<(Op<'_>, Urgency)>,
        safety: Safety,
        now_ms: u64,
    ) -> Option<Milestone> {
        let mut urgency = companion.as_ref().map_or(Urgency::Never, |(_, urgency)| *urgency);
        let mut logged = Vec::from_iter(companion.map(|(op, _)| op));
        let mut in_memory = Vec::new();
        for batch in staged {
            batch.put_ops(if batch.class == Durability::Ephemeral {
                &mut in_memory
            } else {
                &mut logged
            });
            urgency = urgency.max(Urgency::of(batch.class));
            self.note_times(state, batch.topic, &batch.scheduled);
        }
        if !logged.is_empty() {
            state.log_and_apply(&logged, urgency);
        }
        in_memory.iter().for_each(|op| state.apply_unlogged(op));

        let publish = |it: &Staged<'_>| {
            state.publish_when_safe(it.topic, it.first_seq, it.batch.totals, safety)
        };
        let visible_at = staged.iter().filter_map(publish).fold(None, |_, last| Some(last));
        staged.iter().for_each(|batch| self.bound_memory(state, batch, now_ms));
        visible_at
    }

    fn bound_memory(&self, state: &mut State, added: &Staged<'_>, now_ms: u64) {
        let id = added.topic;
        if state.catalog.footprint()[Resource::RememberedTags] > self.options.remembered_tags / 2 {
            self.bound_newest_tags(state, id);
        }
        let grew_in_ram = added.class == Durability::Ephemeral
            && state
                .catalog
                .get(id)
                .is_some_and(|topic| topic.history.closed_blocks() > added.closed_blocks);
        if added.delivered == Some(0) {
            // Nobody is listening to this `events` topic, so its records go at once.
            state.catalog.update(id, |topic| topic.drop_delivered(u64::MAX));
        } else if grew_in_ram {
            // An `ephemeral` topic evicts whenever it fills a block, so that its memory stays bounded. If
            // that would need a read from disk, it is left for the sweep.
            let _ =
                state.evict_due(id, now_ms, Access::UnderLock(&self.reader, &Fetched::default()));
        }
    }
}
