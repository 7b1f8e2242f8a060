//! What an engine's refusal means for a request that the sidecar may send more than once.
//!
//! Requests and WebSocket messages both follow these rules. The engine's receipts make a second try
//! safe, so what is left to get right is never to tell an app that a change failed when an earlier
//! try may have made it.

use std::time::Duration;

use axum::http::StatusCode;
use topics_protocol::{ApiError, ErrorCode};

/// The pause before a stream is opened again, when its topic is waiting for the archive.
pub const ARCHIVE_PAUSE: Duration = Duration::from_secs(1);

/// What has happened to a request so far.
#[derive(Clone, Copy, Default)]
pub struct Tries {
    /// Whether it has had to wait for an engine that was away.
    pub has_waited: bool,
    /// Whether it changes something, and an earlier try may have been carried out.
    pub may_be_done: bool,
}

/// What to do with an engine's answer.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// Give it to the app.
    PassOn,
    /// The engine is busy. Try again if the order of requests allows it.
    TryLater,
    /// The refusal says nothing of what became of an earlier try, and the app must be told so.
    OutcomeUnknown,
}

/// Whether the engine is starting or stopping, so that the request waits for it like one that found
/// no engine. `engine_unavailable` is not that: it is the engine's last word on a resent event. Nor is
/// `archive_unavailable`, which concerns one topic and must not hold up the requests for others.
pub fn is_engine_away(status: StatusCode, code: ErrorCode) -> bool {
    status == StatusCode::SERVICE_UNAVAILABLE
        && !matches!(code, ErrorCode::EngineUnavailable | ErrorCode::ArchiveUnavailable)
}

impl Tries {
    pub fn next_after(self, status: StatusCode, code: impl Fn() -> ErrorCode) -> Next {
        match status.as_u16() {
            // All who waited come back at once, which is not the app's doing.
            429 if self.has_waited => Next::TryLater,
            // The engine gives these before it looks for a receipt, except for a conflict.
            401 | 403 | 404 | 409 if self.may_be_done && code() != ErrorCode::Conflict => {
                Next::OutcomeUnknown
            }
            _ => Next::PassOn,
        }
    }
}

/// The error for a request that the sidecar has given up on.
pub fn given_up(cause: &str, may_have_arrived: bool) -> ApiError {
    let outcome = if may_have_arrived {
        "it may have got the request, so retry a write with the same idempotency key"
    } else {
        "the request was not carried out"
    };
    ApiError::new(ErrorCode::EngineUnavailable, format!("{cause}; {outcome}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_passed_on_only_if_it_speaks_for_every_try() {
        let first = Tries::default();
        let waited = Tries { has_waited: true, may_be_done: false };
        let resent = Tries { has_waited: true, may_be_done: true };
        for (code, expected) in [
            (ErrorCode::InvalidRequest, [Next::PassOn, Next::PassOn, Next::PassOn]),
            (ErrorCode::Conflict, [Next::PassOn, Next::PassOn, Next::PassOn]),
            (ErrorCode::Throttled, [Next::PassOn, Next::TryLater, Next::TryLater]),
            (ErrorCode::Forbidden, [Next::PassOn, Next::PassOn, Next::OutcomeUnknown]),
            (ErrorCode::TopicNotFound, [Next::PassOn, Next::PassOn, Next::OutcomeUnknown]),
        ] {
            assert_eq!(
                [first, waited, resent].map(|tries| tries.next_after(code.status(), || code)),
                expected
            );
        }
    }
}
