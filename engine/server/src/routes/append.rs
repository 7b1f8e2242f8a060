use std::ops::RangeInclusive;
use std::time::Duration;

use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use tokio::time::{Instant, timeout_at};
use topics_protocol::relay::{ATTEMPT_HEADER, Attempt};
use topics_protocol::{ApiError, ErrorCode, Seq};
use topics_store::{Append, AppendError, Appended};

use crate::access::Scope;
use crate::caller::Caller;
use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::{Call, JsonBody, Parameter, WriteRequest};
use crate::shapes;

const MAX_KEY_BYTES: usize = 256;
/// How long a write waits for the disk to catch up before it is throttled.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(10);
const QUERY: &[Parameter] = &[Parameter::Flag("return_seqs")];

pub(super) fn operations() -> Vec<Operation> {
    let append = Operation::new(Method::POST, "/v0/topics/{topic}", append)
        .named("append", "Append records, all or none")
        .query(QUERY)
        .header("Idempotency-Key")
        .takes::<shapes::WriteRequest>()
        .gives::<AppendReply>()
        .creates();
    vec![append]
}

#[derive(Serialize, JsonSchema)]
pub(super) struct AppendReply<'a> {
    topic: &'a str,
    first_seq: Seq,
    last_seq: Seq,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Seq>>")]
    seqs: Option<Seqs>,
    head_seq: Seq,
    count: u64,
    created: bool,
    deduped: bool,
    /// On an events topic: the readers that were present.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered: Option<u64>,
}

impl<'a> AppendReply<'a> {
    pub fn new(topic: &'a str, appended: &Appended, return_seqs: Option<bool>) -> Self {
        let Appended { first_seq, last_seq, head_seq, created, deduped, delivered, .. } = *appended;
        let seqs = return_seqs.unwrap_or(true).then_some(Seqs(first_seq.0..=last_seq.0));
        let count = last_seq.since(first_seq.previous());
        AppendReply {
            topic,
            first_seq,
            last_seq,
            seqs,
            head_seq,
            count,
            created,
            deduped,
            delivered,
        }
    }
}

struct Seqs(RangeInclusive<u64>);

impl Serialize for Seqs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

async fn append(mut call: Call) -> Outcome {
    let topic = &call.topic(Scope::Write).await?;
    if !call.may_create(topic) && !call.store.exists(topic) {
        return Err(call.missing(topic).into());
    }
    let return_seqs = call.query(QUERY)?.flag("return_seqs")?;
    let attempt = call.header(ATTEMPT_HEADER)?;
    let body = call.body().await?;
    // The body may have taken a while.
    call.grant.require(Scope::Write, topic)?;
    let key = call.head.headers.get("idempotency-key").map(|key| key.as_bytes());
    let appended = write(&call, topic, Written::Body(&body, key), attempt).await?;
    drop(body);

    let fields = AppendReply::new(topic, &appended, return_seqs);
    call.reply().created(appended.created).after(appended.ticket).await?.json(&fields)
}

#[derive(Clone, Copy)]
pub(super) enum Written<'a> {
    /// With the idempotency key of its header.
    Body(&'a JsonBody, Option<&'a [u8]>),
    Message(&'a JsonBody),
}

/// Appends for a caller that may write to `topic`.
pub(super) async fn write(
    caller: &Caller,
    topic: &str,
    written: Written<'_>,
    attempt: Option<Attempt>,
) -> Result<Appended, ApiError> {
    try_write(caller, topic, written, attempt).await.map_err(|error| {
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
        let (Written::Body(body, _) | Written::Message(body)) = written;
        let forbids_creation = || body.parse().is_ok_and(|Lenient { create }| !create);
        let missing =
            !caller.store.exists(topic) && (!caller.may_create(topic) || forbids_creation());
        if missing { caller.missing(topic) } else { error }
    })
}

async fn try_write(
    caller: &Caller,
    topic: &str,
    written: Written<'_>,
    attempt: Option<Attempt>,
) -> Result<Appended, ApiError> {
    let limits = &caller.app.settings.limits;
    let (request, in_header) = match written {
        Written::Body(body, key) => (WriteRequest::parse(body, limits, false)?, key),
        Written::Message(body) => (WriteRequest::parse(body, limits, true)?, None),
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
        return Ok(outcome?);
    }
}
