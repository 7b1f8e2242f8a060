use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use tokio::time::{Instant, timeout_at};
use topics_protocol::{ApiError, Seq};
use topics_store::{Append, AppendError, Appended};

use crate::keys::Scope;
use crate::reply::Outcome;
use crate::request::{Call, JsonBody, WriteRequest};

const MAX_KEY_BYTES: usize = 256;
/// How long a write waits for the disk to catch up before it is throttled.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct AppendReply<'a> {
    topic: &'a str,
    first_seq: Seq,
    last_seq: Seq,
    #[serde(skip_serializing_if = "Option::is_none")]
    seqs: Option<Seqs>,
    head_seq: Seq,
    count: u64,
    created: bool,
    deduped: bool,
}

struct Seqs(RangeInclusive<u64>);

impl Serialize for Seqs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

pub(super) async fn append(mut call: Call) -> Outcome {
    let topic = &call.topic(Scope::Write).await?;
    if call.app.settings.declared_only && !call.store.exists(topic) {
        return Err(call.missing(topic).into());
    }
    let return_seqs = call.query(&["return_seqs"])?.flag("return_seqs")?.unwrap_or(true);
    let body = call.body().await?;
    let appended = write(&mut call, topic, &body).await.map_err(|error| {
        // A missing topic is reported before anything about the body.
        let missing = !call.store.exists(topic) && forbids_creation(&body);
        if missing { call.missing(topic) } else { error }
    })?;
    drop(body);

    let Appended { first_seq, last_seq, head_seq, created, deduped, ticket, .. } = appended;
    let seqs = return_seqs.then_some(Seqs(first_seq.0..=last_seq.0));
    let count = last_seq.since(first_seq.previous());
    let reply = call.reply().created(created).after(ticket).await?;
    reply.json(&AppendReply { topic, first_seq, last_seq, seqs, head_seq, count, created, deduped })
}

fn forbids_creation(body: &JsonBody) -> bool {
    #[derive(Deserialize)]
    struct Lenient {
        create: bool,
    }
    body.parse().is_ok_and(|Lenient { create }| !create)
}

async fn write(call: &mut Call, topic: &str, body: &JsonBody) -> Result<Appended, ApiError> {
    let request = WriteRequest::parse(body, &call.app.settings.limits)?;
    let config = request.config.map(|config| call.config(topic, config)).transpose()?;
    let may_create = request.create.unwrap_or(true) && !call.app.settings.declared_only;
    let config = may_create.then(|| config.unwrap_or_default());

    let in_header = call.head.headers.get("idempotency-key").map(|key| key.as_bytes());
    let key = request.idempotency_key.as_deref().map(str::as_bytes).or(in_header);
    // An empty key is usually an unset variable, and would drop every write after the first.
    if key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
        let message = format!("an idempotency key must be 1 to {MAX_KEY_BYTES} bytes");
        return Err(ApiError::invalid(message)
            .with_limit("max_idempotency_key_bytes", MAX_KEY_BYTES as u64));
    }

    let mut append = Append::of(&request.batch);
    (append.idempotency_key, append.create_with) = (key, config.as_ref());
    let mut deadline = None;
    loop {
        let mut outcome = call.store.append(topic, append);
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
