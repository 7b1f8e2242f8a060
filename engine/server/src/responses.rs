//! A count of the responses sent, for the metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::http::StatusCode;

/// Responses by status code.
pub(crate) struct Responses(pub [AtomicU64; 600]);

impl Default for Responses {
    fn default() -> Self {
        Responses([const { AtomicU64::new(0) }; 600])
    }
}

impl Responses {
    pub fn count(&self, status: StatusCode) {
        if let Some(counter) = self.0.get(usize::from(status.as_u16())) {
            counter.fetch_add(1, Relaxed);
        }
    }
}
