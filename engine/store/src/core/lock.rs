//! The one lock over all of the store's state, and the three rules that hold under it.
//!
//! Every request takes this lock, so whatever is slow under it is slow for every topic.
//!
//! 1. **No I/O.** A request notes what it needs, lets go, and reads. The tests' disk panics if it is
//!    used by a thread that holds the lock.
//! 2. **No work that grows with a topic's size.** Work may grow only with what a request changes, or
//!    with something that the engine has a limit on. A topic's list of extents is copied in constant
//!    time, and in a debug build, going through that list under the lock panics.
//! 3. **Stored state changes only by applying an op,** through [`State::log_and_apply`]. The
//!    simulation checks that replaying the log gives the live state.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use parking_lot::MutexGuard;

use super::state::State;
use super::store::Store;
use crate::format::TopicId;
use crate::topic::Topic;

/// How many topics a pass over all of them visits before it lets requests in.
pub(crate) const TOPICS_PER_LOCK: usize = 256;

thread_local! {
    static IS_HELD: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread holds a store's lock. It is for tests to enforce the first rule with.
#[doc(hidden)]
pub fn holds_store_lock() -> bool {
    IS_HELD.get()
}

/// The locked state. Dropping it releases the lock, and does nothing else.
pub(crate) struct StateGuard<'a>(MutexGuard<'a, State>);

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for StateGuard<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        IS_HELD.set(false);
    }
}

impl Store {
    pub(crate) fn lock(&self) -> StateGuard<'_> {
        let state = self.state.lock();
        IS_HELD.set(true);
        StateGuard(state)
    }

    /// Visits every topic under the lock, which it releases after each batch of topics.
    pub(crate) fn for_each_topic(&self, mut visit: impl FnMut(&mut State, TopicId)) {
        let mut next = TopicId::default();
        while let Some((mut state, ids)) = self.lock_next_batch(&mut next) {
            ids.into_iter().for_each(|id| visit(&mut state, id));
        }
    }

    /// Visits a copy of each topic that has extents, with the lock free. See [`Topic::copy_on_disk`].
    pub(crate) fn for_each_topic_on_disk(&self, mut visit: impl FnMut(&Topic)) {
        let mut next = TopicId::default();
        while let Some((state, ids)) = self.lock_next_batch(&mut next) {
            let topics = ids.into_iter().filter_map(|id| state.catalog.get(id));
            let on_disk = topics.filter(|topic| !topic.history.extents().is_empty());
            let copies = Vec::from_iter(on_disk.map(Topic::copy_on_disk));
            drop(state);
            copies.iter().for_each(&mut visit);
        }
    }

    fn lock_next_batch(&self, next: &mut TopicId) -> Option<(StateGuard<'_>, Vec<TopicId>)> {
        let state = self.lock();
        let ids = Vec::from_iter(state.catalog.ids_from(*next).take(TOPICS_PER_LOCK));
        *next = ids.last()?.next();
        Some((state, ids))
    }
}
