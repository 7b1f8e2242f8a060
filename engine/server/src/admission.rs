//! Counts what is open at once, against a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use topics_protocol::{ApiError, ErrorCode};

#[derive(Debug, Default)]
pub(crate) struct Count(Arc<AtomicU64>);

/// One place in a count, until dropped.
pub(crate) struct Counted(Arc<AtomicU64>);

impl Count {
    pub fn open(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// A `max` of zero is no limit.
    pub fn enter(&self, limit: &str, max: u64) -> Result<Counted, ApiError> {
        let (open, counted) = (self.0.fetch_add(1, Relaxed), Counted(self.0.clone()));
        if max > 0 && open >= max {
            let message = format!("as many are open as {limit} allows: {max}");
            return Err(ApiError::new(ErrorCode::Throttled, message).with_limit(limit, max));
        }
        Ok(counted)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
