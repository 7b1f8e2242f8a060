//! Being present on an `events` topic. The reading itself is the cursor reader's.

use topics_protocol::Seq;

use super::listeners::Listener;
use crate::core::Store;

impl Store {
    /// `None` unless the topic is of type `events`. The listener starts at the head, unless `cursor`
    /// was lately passed to [`Self::expect_back`].
    pub fn listen(&self, name: &str, cursor: Seq) -> Option<Listener> {
        let mut state = self.lock();
        let id = state.visible(name).filter(|topic| topic.is_events())?.id;
        state.catalog.update(id, |topic| topic.listen(cursor))
    }

    /// Keeps, for a moment, what a listener was present for and had no room to take.
    pub fn expect_back(&self, name: &str, listener: Listener) {
        let mut state = self.lock();
        let now_ms = self.clock.now_ms();
        if let Some(id) =
            state.visible(name).map(|topic| topic.id).filter(|id| id.0 == listener.life)
        {
            state.catalog.update(id, |topic| topic.listeners.expect(listener.cursor(), now_ms));
        }
    }
}
