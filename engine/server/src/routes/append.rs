//! `POST /v0/topics/{topic}`: an append that came through axum's routing. `write.rs` does the
//! appending.

use std::ops::RangeInclusive;

use axum::http::Method;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use topics_protocol::Seq;
use topics_protocol::relay::ATTEMPT_HEADER;
use topics_store::Appended;

use super::write::{Sent, write};
use crate::access::Scope;
use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::{AppendBody, Call, Parameter, Transport};

const QUERY: &[Parameter] = &[Parameter::Flag("return_seqs")];

pub(super) fn operations() -> Vec<Operation> {
    let append = Operation::new(Method::POST, "/v0/topics/{topic}", append)
        .named("append", "Append records, all or none")
        .query(QUERY)
        .header("Idempotency-Key")
        .takes::<AppendBody<'_>>()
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
    // The grant may have been taken back while the body was arriving.
    call.grant.require(Scope::Write, topic)?;
    let header_key = call.head.headers.get("idempotency-key").map(|key| key.as_bytes());
    let sent = Sent { body: &body, transport: Transport::Http, header_key, attempt };
    let appended = write(&call, topic, sent).await?;
    // This returns its memory to the budget before the wait for the disk.
    drop(body);

    let fields = AppendReply::new(topic, &appended, return_seqs);
    call.reply().created(appended.created).after(appended.ticket).await?.json(&fields)
}
