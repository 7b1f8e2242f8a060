//! Asking the worker that holds a job to stop.

use std::collections::BTreeSet;
use std::sync::Arc;

use topics_protocol::Seq;

use super::error::QueueError;
use super::pool::Pool;
use crate::core::Store;

impl Store {
    /// Asks the present holder of each job to stop, and returns the seqs that have none. Nothing is
    /// logged, and no lease changes.
    pub fn cancel<'a>(
        &self,
        pool: impl Into<Pool<'a>>,
        seqs: &[Seq],
        reason: Option<&str>,
    ) -> Result<Vec<Seq>, QueueError> {
        let pool = pool.into();
        let now_ms = self.clock.now_ms();
        let reason = reason.map(Arc::from);
        let mut state = self.lock_after_eviction(pool.topic, now_ms);
        let id = state.pool(pool)?.0.id;
        state.with_pool((id, pool), now_ms, |_, queue| {
            queue.waiters.wake();
            let mut named = BTreeSet::new();
            let mut notify =
                |seq| named.insert(seq) && queue.leases.cancel(seq, reason.clone(), now_ms);
            seqs.iter().copied().filter(|seq| !notify(*seq)).collect()
        })
    }
}
