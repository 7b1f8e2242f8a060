//! An append: checking that it is new, that its condition holds, and that it fits.

use topics_protocol::relay::Attempt;
use topics_protocol::{Discard, Durability, Expect, MAX_DELAY_MS, Seq, TopicConfig, TopicType};

use super::add::AppendIdentity;
use super::error::{AppendError, ConfigureError};
use super::receipts::Receipt;
use super::state::Topic;
use crate::core::{Milestone, State, StateGuard, StorageError, Store, Ticket};
use crate::format::{Batch, KeyHash, Op, TopicId, Totals};
use crate::limits::{Addition, Creator, OfCallers, check_topic_caps};
use crate::log::Urgency;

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
    /// Nothing is written unless it holds. A repeat gets its first answer all the same.
    pub expect: Option<&'a Expect>,
}

impl<'a> Append<'a> {
    pub fn of(batch: &'a Batch) -> Self {
        Append {
            batch,
            idempotency_key: None,
            attempt: None,
            create_with: None,
            creator: Creator::UNKNOWN,
            expect: None,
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

/// What else happens in the frame that is to hold a batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Frame {
    pub is_keyed: bool,
    /// Whether it removes as much from some topic as the batch adds.
    pub is_move: bool,
    /// What it adds to the batch's topic before the batch, and what it takes out of that topic.
    pub added: Totals,
    pub freed: Totals,
}

impl State {
    /// The config that the append is written under, if it can be written at all.
    pub(crate) fn config_for<'a>(
        &'a self,
        name: &str,
        append: Append<'a>,
        now_ms: u64,
    ) -> Result<&'a TopicConfig, AppendError> {
        if now_ms < self.retired_until_ms {
            return Err(StorageError::Closed.into());
        }
        self.check_changeable(name)?;
        let config = self.catalog.named(name).map(|topic| &*topic.config).or(append.create_with);
        let config = config.ok_or(AppendError::TopicNotFound)?;
        if append.batch.totals.records == 0 {
            Err(AppendError::Empty)
        } else if config.await_archive && self.archive.is_none() {
            Err(ConfigureError::NoArchive.into())
        } else {
            Ok(config)
        }
    }

    /// An append evicts first if expired records could make room in a `reject` topic, or would otherwise be
    /// reported as lost to the cap. It also does when the topic's writers have outrun its eviction, or when
    /// unread records may be all that is left to evict.
    fn must_evict_to_append(&self, name: &str, now_ms: u64) -> bool {
        self.catalog.named(name).is_some_and(|topic| {
            let expiry_matters = topic.may_have_expired(now_ms)
                && (topic.config.discard == Discard::Reject || topic.is_over_cap());
            expiry_matters || topic.writes_must_wait() || topic.config.protect_unread
        })
    }

    /// The topic of an append that has passed its checks, and whether it is new.
    pub(crate) fn find_or_create(
        &mut self,
        name: &str,
        append: Append<'_>,
        now_ms: u64,
    ) -> Option<(TopicId, bool)> {
        Some(match self.catalog.named(name) {
            Some(topic) => (topic.id, false),
            None => (self.create(name, append.create_with?.clone(), append.creator, now_ms), true),
        })
    }
}

fn check_times(config: &TopicConfig, batch: &Batch, now_ms: u64) -> Result<(), AppendError> {
    batch.timed.iter().try_for_each(|&(record, due)| {
        match due.counted_from(now_ms).saturating_sub(now_ms) {
            _ if config.kind != TopicType::Queue => Err(AppendError::TimeNeedsQueue),
            delay_ms if delay_ms > MAX_DELAY_MS => Err(AppendError::DueTooLate { record }),
            delay_ms if config.ttl_ms > 0 && delay_ms >= config.ttl_ms => {
                Err(AppendError::DueAfterTtl { record, ttl_ms: config.ttl_ms })
            }
            _ => Ok(()),
        }
    })
}

impl Store {
    /// Appends a batch, all or nothing.
    pub fn append(&self, name: &str, append: Append<'_>) -> Result<Appended, AppendError> {
        let key = append.idempotency_key.map(KeyHash::of);
        let now_ms = self.clock.now_ms();
        let mut state = match append.expect {
            Some(expect) => self.lock_knowing(name, [(name, expect)].into_iter(), now_ms)?,
            None => self.lock_for_append(name, now_ms),
        };
        self.append_with(&mut state, name, append, key, None, now_ms)
    }

    /// Carries out, under one lock, each of these appends that needs neither a read from disk nor a wait.
    /// The others, and any that is refused, give `None` and change nothing. [`Self::append`] says why.
    pub fn append_each(&self, appends: &[(&str, Append<'_>)]) -> Vec<Option<Appended>> {
        let keys = Vec::from_iter(
            appends.iter().map(|(_, append)| append.idempotency_key.map(KeyHash::of)),
        );
        let now_ms = self.clock.now_ms();
        let mut state = self.lock();
        let try_one = |(&(name, append), key): (&(&str, Append<'_>), _)| {
            let is_ready = match append.expect {
                Some(expect) => {
                    self.evict_at_once(&mut state, name, now_ms)
                        && state.search_for(name, expect).is_none()
                }
                None => {
                    !state.must_evict_to_append(name, now_ms)
                        || self.evict_at_once(&mut state, name, now_ms)
                }
            };
            is_ready.then(|| self.append_with(&mut state, name, append, key, None, now_ms).ok())?
        };
        appends.iter().zip(keys).map(try_one).collect()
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
        let config = state.config_for(name, append, now_ms)?;
        let key = key.filter(|_| config.idempotency_window_ms > 0);
        let topic = state.catalog.named(name);
        if let Some(repeated) =
            topic.zip(key).and_then(|(topic, key)| self.answer_from_key(topic, key, now_ms))
        {
            return Ok(repeated);
        }
        // With a companion, this moves a job to its dead letter, and the same frame removes the original.
        // Refusing that for the engine's total would leave the job stuck in its queue.
        let frame =
            Frame { is_keyed: key.is_some(), is_move: companion.is_some(), ..Frame::default() };
        self.check_append(state, name, append, frame, now_ms)?;
        let (id, created) =
            state.find_or_create(name, append, now_ms).ok_or(AppendError::TopicNotFound)?;
        let identity = AppendIdentity { key, attempt: append.attempt, created };
        let appended = self.add_batch(state, id, append.batch, identity, companion, now_ms);
        if let Some((attempt, owner)) = append.attempt.zip(append.creator.name.as_ref()) {
            state.catalog.receipts.note_owner(attempt.producer, owner);
        }
        appended.ok_or(AppendError::TopicNotFound)
    }

    /// Checks the append's condition, its times, and that there is room for it.
    pub(crate) fn check_append(
        &self,
        state: &mut State,
        name: &str,
        append: Append<'_>,
        frame: Frame,
        now_ms: u64,
    ) -> Result<(), AppendError> {
        if let Some(expect) = append.expect {
            self.check_expected(state, name, expect)?;
        }
        let topic = state.catalog.named(name);
        let config = topic
            .map(|topic| &*topic.config)
            .or(append.create_with)
            .ok_or(AppendError::TopicNotFound)?;
        check_times(config, append.batch, now_ms)?;
        let added = append.batch.totals + frame.added;
        topic.map_or(Ok(()), |topic| topic.check_beside_unread(added))?;
        let held = topic.map_or_else(Totals::default, |topic| topic.marks.live);
        check_topic_caps(config, held.room_after(frame.freed), added)?;
        let addition = Addition { topic, config, batch: append.batch };
        self.check_memory_and_backlog(state, addition, frame.is_keyed)?;
        if !frame.is_move {
            self.check_engine_total_bytes(state, addition)?;
        }
        let as_new = topic
            .map_or_else(|| self.check_config(state, None, config, append.creator), |_| Ok(()));
        if config.class() != Durability::Ephemeral {
            self.check_volume_space(state, addition)
                .map_err(|full| self.flush_for_space(state, full))?;
            if state.log.unflushed_bytes() >= self.max_backlog_bytes() {
                // A topic with little of the backlog may write past the limit, until this uses that up.
                state.maintenance.bytes_past_backlog_limit += append.batch.encoded.len() as u64;
            }
        }
        Ok(as_new?)
    }

    /// Locks the state, and usually leaves eviction for later.
    pub(crate) fn lock_for_append(&self, name: &str, now_ms: u64) -> StateGuard<'_> {
        let state = self.lock();
        if !state.must_evict_to_append(name, now_ms) {
            return state;
        }
        drop(state);
        self.lock_after_eviction(name, now_ms)
    }

    /// The answer to a repeated key. It waits as the first answer does.
    fn answer_from_key(&self, topic: &Topic, key: KeyHash, now_ms: u64) -> Option<Appended> {
        let first = topic.keys.find(key.short(), topic.config.idempotency_window_ms, now_ms)?;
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
    pub(crate) fn answer_from_receipt(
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
}
