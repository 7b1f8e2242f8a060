//! The step that runs every second, for the changes that come with time and not with a request.

use super::store::Store;
use crate::log::write_sync_marker;

/// How long one sweep goes on with each kind of reading ahead, since the next must not be late.
const READING_MS: u64 = 500;

impl Store {
    /// Does what time alone brings about: expiry of records, keys, receipts and sessions, evictions that no reader
    /// has prompted, and marking idle topics clean or deleting them. It also reads ahead for claims that are to come.
    pub fn sweep(&self) {
        let now_ms = self.clock.now_ms();
        let mut over_limits = Vec::new();
        let mut looking_ahead = Vec::new();
        let mut expecting = Vec::new();
        self.for_each_topic(|state, id| {
            let idle = state.catalog.update(id, |topic| {
                topic.keys.expire(topic.config.idempotency_window_ms, now_ms);
                if topic.is_over_cap() || topic.may_have_expired(now_ms) {
                    over_limits.push(topic.name.clone());
                }
                expecting.extend(topic.newest_tags.is_some().then_some(id));
                looking_ahead.extend(topic.pools_that_look_ahead());
                if topic.is_events() {
                    topic.listeners.forget_absent(now_ms);
                    topic.drop_delivered(u64::MAX);
                    return false;
                }
                topic.reservation.is_idle(topic.marks.last_ts, now_ms)
            });
            if idle == Some(true) {
                state.mark_clean(id);
            }
            state.delete_if_idle(id, now_ms);
        });
        over_limits.iter().for_each(|name| drop(self.lock_after_eviction(name, now_ms)));
        self.end_lapsed_sessions(now_ms);
        {
            let mut state = self.lock();
            // A pause for any cause but a full destination has nothing else to end it.
            state.catalog.routers.resume_all();
            state.wake_routers();
            state.catalog.forget_old_arrivals();
            if state.archive.is_none() {
                state.catalog.ending_awaits.clear();
            }
            state.catalog.receipts.forget_silent(now_ms);
        }
        self.update_sync_marker();
        self.remove_unused_files();
        self.measure_space();
        let until_ms = self.clock.now_ms() + READING_MS;
        self.look_ahead(&looking_ahead, now_ms, until_ms);
        expecting
            .into_iter()
            .take_while(|_| self.clock.now_ms() < until_ms + READING_MS)
            .for_each(|id| _ = self.fill_tag_filter(id));
    }

    /// A failure only leaves the older word standing, and the next sweep tries again.
    fn update_sync_marker(&self) {
        let synced = self.progress.borrow().synced;
        if synced > self.lock().log.marked
            && write_sync_marker(&*self.disk, self.id, synced).is_ok()
        {
            self.lock().log.marked = synced;
        }
    }
}
