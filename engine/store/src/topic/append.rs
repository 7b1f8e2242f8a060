//! An append: checking that it is new and that it fits, logging it, and saying when it may be
//! acknowledged.

use topics_protocol::relay::Attempt;
use topics_protocol::{Discard, Durability, Seq, TopicConfig};

use super::error::{AppendError, ConfigureError};
use super::receipts::Receipt;
use super::state::Topic;
use crate::core::{Milestone, State, StateGuard, StorageError, Store, Ticket};
use crate::data::Fetched;
use crate::format::{Batch, KeyHash, Op, StoredReceipt, TopicId, Totals};
use crate::limits::{Addition, Creator, OfCallers, Resource, check_topic_caps};
use crate::log::Urgency;
use crate::retention::Access;

/// What an `events` topic holds for a slow reader, beside the latest write.
const EVENT_BUFFER_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Append<'a> {
    pub batch: &'a Batch,
    pub idempotency_key: Option<&'a [u8]>,
    /// A second try at one append is answered as the first was.
    pub attempt: Option<Attempt>,
    /// The config to create a missing topic with. Without one, a missing topic is an error.
    pub create_with: Option<&'a TopicConfig>,
    pub creator: &'a Creator,
}

impl<'a> Append<'a> {
    pub fn of(batch: &'a Batch) -> Self {
        Append {
            batch,
            idempotency_key: None,
            attempt: None,
            create_with: None,
            creator: Creator::UNKNOWN,
        }
    }
}

/// None of this may be told to anyone until `ticket` is due.
#[derive(Debug)]
#[non_exhaustive]
pub struct Appended {
    pub first_seq: Seq,
    pub last_seq: Seq,
    pub head_seq: Seq,
    pub created: bool,
    pub deduped: bool,
    /// On an `events` topic: the readers that were present.
    pub delivered: Option<u64>,
    pub ticket: Ticket,
}

/// What a batch is logged with, so that a repeat of it is known.
#[derive(Default)]
pub(crate) struct AppendIdentity {
    key: Option<KeyHash>,
    attempt: Option<Attempt>,
    created: bool,
}

enum Destination {
    Existing(TopicId),
    New(TopicConfig),
}

impl Store {
    /// Appends a batch, all or nothing.
    pub fn append(&self, name: &str, append: Append<'_>) -> Result<Appended, AppendError> {
        let key = append.idempotency_key.map(KeyHash::of);
        let now_ms = self.clock.now_ms();
        self.append_with(&mut self.lock_for_append(name, now_ms), name, append, key, None, now_ms)
    }

    /// Counts a write that its sender was refused for lack of room.
    pub fn count_refusal(&self, name: &str) {
        let mut state = self.lock();
        if let Some(id) = state.visible(name).map(|topic| topic.id) {
            state.catalog.update(id, |topic| {
                topic.counters.refused_writes += 1;
                topic.counters.last_refusal_ts = Some(self.clock.now_ms());
            });
        }
    }

    /// Checks an append and carries it out. Its frame also holds `companion`, if there is one, so that
    /// both happen or neither does. That is how a job moves to its dead letter.
    pub(crate) fn append_with(
        &self,
        state: &mut State,
        name: &str,
        append: Append<'_>,
        key: Option<KeyHash>,
        companion: Option<(Op<'_>, Urgency)>,
        now_ms: u64,
    ) -> Result<Appended, AppendError> {
        state.check_readable(name)?;
        if let Some(attempt) = append.attempt
            && let Some(answer) = self.answer_from_receipt(state, name, attempt, append.creator)?
        {
            return Ok(answer);
        }
        if now_ms < state.retired_until_ms {
            return Err(StorageError::Closed.into());
        }
        state.check_changeable(name)?;
        let topic = state.catalog.named(name);
        let config = topic.map(|topic| &*topic.config).or(append.create_with);
        let config = config.ok_or(AppendError::TopicNotFound)?;
        if append.batch.totals.records == 0 {
            return Err(AppendError::Empty);
        }
        if config.await_archive && state.archive.is_none() {
            return Err(ConfigureError::NoArchive.into());
        }
        let key = key.filter(|_| config.idempotency_window_ms > 0);
        if let Some(repeated) =
            topic.zip(key).and_then(|(topic, key)| self.answer_from_key(topic, key, now_ms))
        {
            return Ok(repeated);
        }
        let held = topic.map_or_else(Totals::default, |topic| topic.marks.live);
        check_topic_caps(config, held, append.batch.totals)?;
        let addition = Addition { topic, config, batch: append.batch };
        self.check_memory_and_backlog(state, addition, key.is_some())?;
        let needs_disk = config.class() != Durability::Ephemeral;
        // With a companion, this moves a job to its dead letter, and the same frame removes the original.
        // Refusing that for the engine's total would leave the job stuck in its queue.
        if companion.is_none() {
            self.check_engine_total_bytes(state, addition)?;
        }

        // The config is cloned, since it may borrow the state, which the next steps change.
        let destination = topic.map_or_else(
            || Destination::New(config.clone()),
            |topic| Destination::Existing(topic.id),
        );
        if needs_disk {
            let bytes = append.batch.encoded.len() as u64;
            self.check_volume_space(state, addition)
                .map_err(|full| self.flush_for_space(state, full))?;
            if state.log.unflushed_bytes() >= self.max_backlog_bytes() {
                // A topic with little of the backlog may write past the limit, until this uses that up.
                state.maintenance.bytes_past_backlog_limit += bytes;
            }
        }
        let (id, created) = match destination {
            Destination::Existing(id) => (id, false),
            Destination::New(config) => {
                self.check_config(state, None, &config, append.creator)?;
                (state.create(name, config, append.creator, now_ms), true)
            }
        };
        let identity = AppendIdentity { key, attempt: append.attempt, created };
        let appended = self.add_batch(state, id, append.batch, identity, companion, now_ms);
        if let Some((attempt, owner)) = append.attempt.zip(append.creator.name.as_ref()) {
            state.catalog.receipts.note_owner(attempt.producer, owner);
        }
        appended.ok_or(AppendError::TopicNotFound)
    }

    /// Locks the state, and usually leaves eviction for later. It evicts first if expired records could
    /// make room in a `reject` topic, or would otherwise be reported as lost to the cap. It also does
    /// when the topic's writers have outrun its eviction.
    pub(crate) fn lock_for_append(&self, name: &str, now_ms: u64) -> StateGuard<'_> {
        let state = self.lock();
        let must_evict = state.catalog.named(name).is_some_and(|topic| {
            let expiry_matters = topic.may_have_expired(now_ms)
                && (topic.config.discard == Discard::Reject || topic.is_over_cap());
            expiry_matters || topic.writes_must_wait()
        });
        if !must_evict {
            return state;
        }
        drop(state);
        self.lock_after_eviction(name, now_ms)
    }

    /// The answer to a repeated key. It waits as the first answer does.
    fn answer_from_key(&self, topic: &Topic, key: KeyHash, now_ms: u64) -> Option<Appended> {
        let first = topic.keys.find(key, topic.config.idempotency_window_ms, now_ms)?;
        Some(Appended {
            first_seq: first.first_seq,
            last_seq: first.first_seq.plus(first.count).previous(),
            head_seq: topic.marks.head,
            created: false,
            deduped: true,
            delivered: topic.is_events().then_some(0),
            ticket: self.ticket_at(topic.pending_until()),
        })
    }

    /// The answer that an earlier try got or would have got, or `None` if this one may append.
    fn answer_from_receipt(
        &self,
        state: &State,
        name: &str,
        Attempt { producer, number, answered_below, is_resend }: Attempt,
        caller: &Creator,
    ) -> Result<Option<Appended>, AppendError> {
        state.check_open()?;
        let receipts = &state.catalog.receipts;
        let Some(&Receipt { topic, first_seq, last_seq, created, .. }) =
            receipts.find(producer, number)
        else {
            // With no receipt, the request is stale if the sidecar has stopped waiting for it, and a resent
            // event may have been delivered already. Any other goes ahead if there is room for its receipt.
            return if receipts.is_answered(producer, number) {
                Err(AppendError::Abandoned)
            } else if is_resend && state.catalog.named(name).is_some_and(Topic::is_events) {
                Err(AppendError::MaybeDelivered)
            } else if receipts.replaces_a_receipt(producer, answered_below) {
                Ok(None)
            } else {
                Ok(self.check_caller_share(state, caller, OfCallers::Receipts, 1).map(|()| None)?)
            };
        };
        let topic = state.catalog.get(topic);
        // A failover could bring a deleted topic back, without this append.
        let deleted_at = state.catalog.ending_awaits.get(name).filter(|_| state.archive.is_some());
        let deletion =
            deleted_at.map_or(Milestone::Synced(state.log.end), |at| Milestone::Archived(*at));
        Ok(Some(Appended {
            first_seq,
            last_seq,
            head_seq: topic.map_or(last_seq, |topic| topic.marks.head),
            created,
            deduped: false,
            delivered: topic.is_some_and(Topic::is_events).then_some(0),
            ticket: self.ticket_at(topic.map_or(Some(deletion), Topic::pending_until)),
        }))
    }

    /// Logs and applies a batch that has passed all checks. `None` if the topic does not exist.
    pub(crate) fn add_batch(
        &self,
        state: &mut State,
        id: TopicId,
        batch: &Batch,
        AppendIdentity { key, attempt, created }: AppendIdentity,
        companion: Option<(Op<'_>, Urgency)>,
        now_ms: u64,
    ) -> Option<Appended> {
        let topic = state.catalog.get(id)?;
        let head = topic.marks.head;
        let durability = topic.config.class();
        let totals = batch.totals;
        let first_seq = head.next();
        let last_seq = head.plus(totals.records);
        let ts = now_ms.max(topic.marks.last_ts);
        let closed_blocks = topic.history.closed_blocks();
        if durability != Durability::Fsync {
            state.reserve_ahead(id, last_seq, now_ms);
        }

        // Short of memory, a slow listener loses sooner, so that it holds up no writer.
        let is_short_of_memory =
            state.catalog.footprint()[Resource::EventBytes] > self.options.event_bytes / 2;
        let buffer_bytes =
            if is_short_of_memory { self.options.block_bytes as u64 } else { EVENT_BUFFER_BYTES };
        let flushes = state.maintenance.flushes;
        let delivered = state.catalog.update(id, |topic| {
            if durability != Durability::Ephemeral {
                topic.logged.add(batch.encoded.len() as u64, flushes);
            }
            topic.write_rate.add(totals, ts);
            topic.counters.appended_records += totals.records;
            topic.is_events().then(|| {
                topic.drop_delivered(buffer_bytes);
                topic.listeners.count()
            })
        })?;

        let op = Op::Append { topic: id, first_seq, ts, totals, key, encoded: &batch.encoded };
        let urgency = Urgency::of(durability);
        let receipt = attempt.map(|Attempt { producer, number, answered_below, .. }| {
            Op::Receipt(StoredReceipt {
                producer,
                number,
                answered_below,
                topic: id,
                first_seq,
                last_seq,
                created,
            })
        });
        match (companion, receipt) {
            (companion, receipt) if durability == Durability::Ephemeral => {
                state.apply_unlogged(&op);
                if let Some(receipt) = receipt {
                    state.apply_unlogged(&receipt);
                }
                if let Some((companion, its_urgency)) = companion {
                    state.log_and_apply(&[companion], its_urgency);
                }
            }
            // Only the store's own appends have a companion, and those are never tried twice.
            (Some((companion, its_urgency)), _) => {
                _ = state.log_and_apply(&[op, companion], urgency.max(its_urgency))
            }
            (None, Some(receipt)) => _ = state.log_and_apply(&[op, receipt], urgency),
            (None, None) => _ = state.log_and_apply(&[op], urgency),
        }

        let visible_at = state.publish_when_safe(id, first_seq, totals);
        let grew_in_ram = durability == Durability::Ephemeral
            && state.catalog.get(id)?.history.closed_blocks() > closed_blocks;
        if delivered == Some(0) {
            // Nobody is listening to this `events` topic, so its records go at once.
            state.catalog.update(id, |topic| topic.drop_delivered(u64::MAX));
        } else if grew_in_ram {
            // An `ephemeral` topic evicts whenever it fills a block, so that its memory stays bounded. If
            // that would need a read from disk, it is left for the sweep.
            let _ =
                state.evict_due(id, now_ms, Access::UnderLock(&self.reader, &Fetched::default()));
        }
        // Nothing has been written yet. If the batch must wait for a sync, `Store::commit` will show it
        // to readers, and then make this ticket due.
        let head_seq = last_seq;
        let ticket = self.ticket_at(visible_at);
        Some(Appended { first_seq, last_seq, head_seq, created, deduped: false, delivered, ticket })
    }
}
