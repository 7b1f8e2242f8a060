//! Getting a topic within its limits without ever reading from disk under the store's lock.
//!
//! A request lets go of the lock to read what it lacks, and tries again. The topic may have moved on
//! by then. So a request that is not getting anywhere closes the topic's gate, and other requests on
//! that topic wait until it is done. No other topic waits.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use super::scan::{Access, Interrupted};
use crate::core::{State, StateGuard, Store};
use crate::data::Fetched;
use crate::topic::Topic;

/// An ordinary eviction needs no more tries than this.
const QUICK_TRIES: usize = 6;
/// After this many tries in a row that left the topic no smaller, its writers have to wait.
const FRUITLESS_TRIES: usize = 12;

#[derive(Default)]
pub(crate) struct Gate {
    opened: OnceLock<()>,
    /// Otherwise only those wait who would do the same work.
    stops_writes: AtomicBool,
}

impl Topic {
    pub(crate) fn writes_must_wait(&self) -> bool {
        self.gate.upgrade().is_some_and(|gate| gate.stops_writes.load(Relaxed))
    }
}

/// One request's tries on one topic. Dropping it opens the gate.
#[derive(Default)]
pub(crate) struct EvictionTurn {
    gate: Option<Arc<Gate>>,
    fetched: Fetched,
    fewest_records: Option<u64>,
    fruitless_tries: usize,
}

impl EvictionTurn {
    /// Makes all other requests on the topic wait. Call it with the lock from [`Store::lock_after_eviction_in_turn`].
    pub fn stop_others(&mut self, topic: &mut Topic) {
        self.close_gate(topic).stops_writes.store(true, Relaxed);
    }

    fn close_gate(&mut self, topic: &mut Topic) -> &Gate {
        let gate = self.gate.get_or_insert_default();
        topic.gate = Arc::downgrade(gate);
        gate
    }

    fn gate_of_another(&self, topic: &Topic) -> Option<Arc<Gate>> {
        let is_own = |gate| self.gate.as_ref().is_some_and(|own| Arc::ptr_eq(own, gate));
        let gate = Weak::upgrade(&topic.gate)?;
        (gate.opened.get().is_none() && !is_own(&gate)).then_some(gate.clone())
    }

    fn note_interruption(&mut self, topic: &mut Topic, is_long: bool) {
        let records = topic.marks.live.records;
        if self.fewest_records.is_none_or(|fewest| records < fewest) {
            self.fewest_records = Some(records);
            self.fruitless_tries = 0;
        }
        self.fruitless_tries += 1;
        if self.fruitless_tries > FRUITLESS_TRIES {
            self.stop_others(topic);
        } else if is_long {
            self.close_gate(topic);
        }
    }
}

impl Drop for EvictionTurn {
    fn drop(&mut self) {
        self.gate.iter().for_each(|gate| _ = gate.opened.set(()));
    }
}

impl Store {
    /// Locks the state, with the named topic within its limits.
    pub(crate) fn lock_after_eviction(&self, name: &str, now_ms: u64) -> StateGuard<'_> {
        self.lock_after_eviction_in_turn(name, now_ms, &mut EvictionTurn::default())
    }

    /// As [`Self::lock_after_eviction`], for a request that locks more than once.
    pub(crate) fn lock_after_eviction_in_turn(
        &self,
        name: &str,
        now_ms: u64,
        turn: &mut EvictionTurn,
    ) -> StateGuard<'_> {
        let quickly = (0..QUICK_TRIES).find_map(|_| self.try_to_evict(name, now_ms, turn, false));
        quickly.unwrap_or_else(|| {
            self.run_blocking(|| {
                loop {
                    if let Some(state) = self.try_to_evict(name, now_ms, turn, true) {
                        break state;
                    }
                }
            })
        })
    }

    /// Gets the named topic within its limits if that needs neither a read nor a wait, and says whether it did.
    pub(crate) fn evict_at_once(&self, state: &mut State, name: &str, now_ms: u64) -> bool {
        let Some(topic) = state.catalog.named(name) else { return true };
        let (id, is_open) = (topic.id, topic.gate.strong_count() == 0);
        is_open
            && state
                .evict_due(id, now_ms, Access::UnderLock(&self.reader, &Fetched::default()))
                .is_ok()
    }

    fn try_to_evict(
        &self,
        name: &str,
        now_ms: u64,
        turn: &mut EvictionTurn,
        is_long: bool,
    ) -> Option<StateGuard<'_>> {
        let mut state = self.lock();
        let Some(topic) = state.catalog.named(name) else { return Some(state) };
        if let Some(gate) = turn.gate_of_another(topic) {
            drop(state);
            // The topic may be a later one of this name, and nobody is to wait for this turn meanwhile.
            *turn = EvictionTurn::default();
            self.run_blocking(|| gate.opened.wait());
            return None;
        }
        let id = topic.id;
        let access = Access::UnderLock(&self.reader, &turn.fetched);
        let Err(Interrupted(part)) = state.evict_due(id, now_ms, access) else {
            return Some(state);
        };
        state.catalog.update(id, |topic| turn.note_interruption(topic, is_long));
        drop(state);
        part.iter().for_each(|part| turn.fetched.fetch(&self.reader, part));
        None
    }
}
