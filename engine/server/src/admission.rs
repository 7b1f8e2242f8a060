//! Counts what one key or pod has open at once, against a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use topics_protocol::{ApiError, ErrorCode, sharing};

/// Long-polls and other requests share the limit as two holders, so that idle readers cannot keep
/// their own pod from writing.
#[derive(Debug, Default)]
pub(crate) struct Count(Arc<Open>);

#[derive(Debug, Default)]
struct Open {
    all: AtomicU64,
    long_polls: AtomicU64,
}

/// One place in a count, until dropped.
pub(crate) struct Counted {
    open: Arc<Open>,
    limit: &'static str,
    max: u64,
    is_long_poll: bool,
}

impl Count {
    /// A `max` of zero is no limit.
    pub fn enter(&self, limit: &'static str, max: u64) -> Result<Counted, ApiError> {
        let others = self.0.all.fetch_add(1, Relaxed);
        let counted = Counted { open: self.0.clone(), limit, max, is_long_poll: false };
        counted
            .check(others, others.saturating_sub(self.0.long_polls.load(Relaxed)))
            .map(|()| counted)
    }
}

impl Counted {
    /// Call it once, for a request that may wait for records or jobs.
    pub fn become_long_poll(&mut self) -> Result<(), ApiError> {
        self.is_long_poll = true;
        let alike = self.open.long_polls.fetch_add(1, Relaxed);
        self.check(self.open.all.load(Relaxed) - 1, alike)
    }

    pub fn is_long_poll(&self) -> bool {
        self.is_long_poll
    }

    fn check(&self, others: u64, alike: u64) -> Result<(), ApiError> {
        let Counted { limit, max, .. } = *self;
        if max == 0 || sharing::room(max, others, alike) > 0 {
            return Ok(());
        }
        let mut message = format!("as many are open as {limit} allows: {max}");
        if let long_polls @ 1.. = self.open.long_polls.load(Relaxed) - u64::from(self.is_long_poll)
        {
            message += &format!("; this caller's long-polls hold {long_polls}");
        }
        Err(ApiError::new(ErrorCode::Throttled, message).with_limit(limit, max))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.open.all.fetch_sub(1, Relaxed);
        if self.is_long_poll {
            self.open.long_polls.fetch_sub(1, Relaxed);
        }
    }
}
