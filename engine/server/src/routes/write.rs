//! An append, whether it came through axum's routing, round it, over a WebSocket or on a sidecar's channel.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use topics_protocol::relay::Attempt;
use topics_protocol::{ApiError, ErrorCode, Expect, TopicConfig};
use topics_store::{Append, AppendError, Appended, Batch, Conflict, Ticket};

use crate::caller::Caller;
use crate::reply::wait_for_disk;
use crate::request::{AppendBody, JsonBody, Transport};

const MAX_KEY_BYTES: usize = 256;
/// How long a write waits for the disk to catch up before it is throttled.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(10);

/// An append as it arrived.
#[derive(Clone, Copy)]
pub(super) struct Sent<'a> {
    pub body: &'a JsonBody,
    pub transport: Transport,
    /// The `Idempotency-Key` header. A key in the body comes first.
    pub header_key: Option<&'a [u8]>,
    pub attempt: Option<Attempt>,
}

/// Appends for a caller that may write to `topic`. The reply must wait for the returned ticket.
pub(super) async fn write(
    caller: &Caller,
    topic: &str,
    sent: Sent<'_>,
) -> Result<Appended, ApiError> {
    let parsed = AppendBody::parse(sent.body, &caller.app.settings.limits, sent.transport);
    // Even an invalid body may say `create: false`, which decides below what the caller is told.
    let create = parsed.as_ref().map_or_else(|bad| bad.create, |fields| fields.create);
    let may_create = create.unwrap_or(true) && caller.may_create(topic);
    let outcome = async {
        let checked =
            Checked::new(caller, topic, sent, parsed.map_err(|bad| bad.error)?, may_create)?;
        append_with_retry(caller, topic, checked.by(caller)).await
    };
    outcome.await.map_err(|error| {
        count_refusal(caller, topic, &error);
        // A topic that is missing and will not be made is reported before anything else.
        if !may_create && !caller.store.exists(topic) { caller.missing(topic) } else { error }
    })
}

/// An append that has passed every check that needs no lock.
pub(super) struct Checked {
    batch: Batch,
    key: Option<Vec<u8>>,
    attempt: Option<Attempt>,
    expect: Option<Expect>,
    config: Option<TopicConfig>,
}

impl Checked {
    pub fn new(
        caller: &Caller,
        topic: &str,
        sent: Sent<'_>,
        fields: AppendBody<'_>,
        may_create: bool,
    ) -> Result<Self, ApiError> {
        let batch = fields.encode(sent.body, &caller.app.settings.limits)?;
        let AppendBody { config, idempotency_key, expect, .. } = fields;
        let expect = caller.expectation(expect)?;
        let config = config.map(|config| caller.config(topic, config.0)).transpose()?;
        let config = may_create.then(|| config.unwrap_or_default());

        let key = idempotency_key.as_ref().map(|key| key.0.as_bytes()).or(sent.header_key);
        // An empty key is usually an unset variable, and would drop every write after the first.
        if key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            let message = format!("an idempotency key must be 1 to {MAX_KEY_BYTES} bytes");
            return Err(ApiError::invalid(message)
                .with_limit("max_idempotency_key_bytes", MAX_KEY_BYTES as u64));
        }
        Ok(Checked { batch, key: key.map(Vec::from), attempt: sent.attempt, expect, config })
    }

    pub fn by<'a>(&'a self, caller: &'a Caller) -> Append<'a> {
        let mut append = Append::of(&self.batch);
        append.idempotency_key = self.key.as_deref();
        append.attempt = self.attempt;
        append.expect = self.expect.as_ref();
        append.create_with = self.config.as_ref();
        append.creator = &caller.grant.creator;
        append
    }
}

/// While the log is ahead of the disk, it waits and tries again.
async fn append_with_retry(
    caller: &Caller,
    topic: &str,
    append: Append<'_>,
) -> Result<Appended, ApiError> {
    let mut deadline = None;
    loop {
        match caller.store.append(topic, append) {
            Ok(appended) => {
                if appended.created
                    && let Some(hook) = caller.app.on_created_by_write.get()
                {
                    hook(topic);
                }
                return Ok(appended);
            }
            Err(mut error) => {
                if !wait_after(&mut error, &mut deadline).await? {
                    return Err(caller.with_holder(error));
                }
            }
        }
    }
}

/// Waits as a refusal asks, and says whether to try again. `deadline` starts as `None`.
pub(super) async fn wait_after(
    error: &mut AppendError,
    deadline: &mut Option<Instant>,
) -> Result<bool, ApiError> {
    match error {
        AppendError::Backlog { flushed, .. } => {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + BACKLOG_TIMEOUT);
            let is_in_time = Instant::now() < deadline;
            // The next attempt reports whatever ended the wait.
            let _ = timeout_at(deadline, flushed.due()).await;
            Ok(is_in_time)
        }
        AppendError::Conflict(conflict) => wait_to_tell(conflict).await.map(|()| false),
        _ => Ok(false),
    }
}

pub(super) async fn wait_to_tell(conflict: &mut Conflict) -> Result<(), ApiError> {
    wait_for_disk(std::mem::replace(&mut conflict.ticket, Ticket::DUE)).await.map(drop)
}

pub(super) fn count_refusal(caller: &Caller, topic: &str, error: &ApiError) {
    if matches!(error.code, ErrorCode::TopicFull | ErrorCode::Throttled | ErrorCode::StorageFull) {
        caller.store.count_refusal(topic);
    }
}
