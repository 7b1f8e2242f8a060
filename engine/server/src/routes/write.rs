//! An append, whether it came through the router, round it, or over a WebSocket.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use topics_protocol::relay::Attempt;
use topics_protocol::{ApiError, ErrorCode};
use topics_store::{Append, AppendError, Appended};

use crate::caller::Caller;
use crate::request::{JsonBody, WriteRequest};

const MAX_KEY_BYTES: usize = 256;
/// How long a write waits for the disk to catch up before it is throttled.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Sent<'a> {
    /// With the idempotency key of its header.
    Body(&'a JsonBody, Option<&'a [u8]>),
    Message(&'a JsonBody),
}

/// Appends for a caller that may write to `topic`.
pub(super) async fn write(
    caller: &Caller,
    topic: &str,
    sent: Sent<'_>,
    attempt: Option<Attempt>,
) -> Result<Appended, ApiError> {
    try_write(caller, topic, sent, attempt).await.map_err(|error| {
        #[derive(Deserialize)]
        struct Lenient {
            create: bool,
        }
        if matches!(
            error.code,
            ErrorCode::TopicFull | ErrorCode::Throttled | ErrorCode::StorageFull
        ) {
            caller.store.count_refusal(topic);
        }
        // A missing topic is reported before anything about the body.
        let (Sent::Body(body, _) | Sent::Message(body)) = sent;
        let forbids_creation = || body.parse().is_ok_and(|Lenient { create }| !create);
        let missing =
            !caller.store.exists(topic) && (!caller.may_create(topic) || forbids_creation());
        if missing { caller.missing(topic) } else { error }
    })
}

async fn try_write(
    caller: &Caller,
    topic: &str,
    sent: Sent<'_>,
    attempt: Option<Attempt>,
) -> Result<Appended, ApiError> {
    let limits = &caller.app.settings.limits;
    let (request, in_header) = match sent {
        Sent::Body(body, key) => (WriteRequest::parse(body, limits, false)?, key),
        Sent::Message(body) => (WriteRequest::parse(body, limits, true)?, None),
    };
    let config = request.config.map(|config| caller.config(topic, config)).transpose()?;
    let may_create = request.create.unwrap_or(true) && caller.may_create(topic);
    let config = may_create.then(|| config.unwrap_or_default());

    let key = request.idempotency_key.as_deref().map(str::as_bytes).or(in_header);
    // An empty key is usually an unset variable, and would drop every write after the first.
    if key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
        let message = format!("an idempotency key must be 1 to {MAX_KEY_BYTES} bytes");
        return Err(ApiError::invalid(message)
            .with_limit("max_idempotency_key_bytes", MAX_KEY_BYTES as u64));
    }

    let mut append = Append::of(&request.batch);
    (append.idempotency_key, append.attempt, append.create_with) = (key, attempt, config.as_ref());
    append.creator = &caller.grant.creator;
    let mut deadline = None;
    loop {
        let mut outcome = caller.store.append(topic, append);
        if let Err(AppendError::Backlog { flushed, .. }) = &mut outcome {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + BACKLOG_TIMEOUT);
            if Instant::now() < deadline {
                // The next attempt reports whatever ended the wait.
                let _ = timeout_at(deadline, flushed.due()).await;
                continue;
            }
        }
        return outcome.map_err(|error| caller.with_holder(error));
    }
}
