//! How many responses were sent, and how long they took, for the metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use axum::http::{Method, StatusCode};
use topics_service::metrics::{Histogram, durations};

/// Requests whose times are alike enough to be looked at together.
#[derive(Clone, Copy)]
pub(crate) enum RequestKind {
    Append,
    Read,
    Claim,
    Settle,
    Other,
}

/// In the order of [`RequestKind`].
const LABELS: [&str; 5] = ["append", "read", "claim", "settle", "other"];

impl RequestKind {
    pub fn of(method: &Method, path: &str) -> Self {
        let Some(rest) = path.strip_prefix("/v0/topics/").filter(|_| method == Method::POST) else {
            return RequestKind::Other;
        };
        match rest.rsplit_once('/').map(|(_, verb)| verb) {
            None => RequestKind::Append,
            Some("diff") => RequestKind::Read,
            Some("claim") => RequestKind::Claim,
            Some("ack" | "nack" | "extend" | "commit") => RequestKind::Settle,
            Some(_) => RequestKind::Other,
        }
    }
}

pub(crate) struct Responses {
    pub by_status: [AtomicU64; 600],
    durations: Vec<Histogram>,
}

impl Responses {
    pub fn new() -> Result<Self> {
        let durations = LABELS.iter().map(|_| durations()).collect::<Result<_, _>>()?;
        Ok(Responses { by_status: [const { AtomicU64::new(0) }; 600], durations })
    }

    pub fn count(&self, status: StatusCode) {
        if let Some(counter) = self.by_status.get(usize::from(status.as_u16())) {
            counter.fetch_add(1, Relaxed);
        }
    }

    pub fn time(&self, kind: RequestKind, took: Duration) {
        self.durations[kind as usize].observe(took.as_secs_f64());
    }

    pub fn durations(&self) -> impl Iterator<Item = (&'static str, &Histogram)> {
        LABELS.into_iter().zip(&self.durations)
    }
}
