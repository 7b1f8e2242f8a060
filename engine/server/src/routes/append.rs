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

    /// Writes what serde would, several times as fast, and leaves the object open. A name needs no escapes.
    pub fn open(&self, json: &mut Vec<u8>) {
        let put_number = |json: &mut Vec<u8>, before: &[u8], number: u64| {
            json.extend_from_slice(before);
            json.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        };
        json.extend_from_slice(br#"{"topic":""#);
        json.extend_from_slice(self.topic.as_bytes());
        put_number(json, br#"","first_seq":"#, self.first_seq.0);
        put_number(json, br#","last_seq":"#, self.last_seq.0);
        if let Some(Seqs(seqs)) = &self.seqs {
            put_number(json, br#","seqs":["#, *seqs.start());
            seqs.clone().skip(1).for_each(|seq| put_number(json, b",", seq));
            json.push(b']');
        }
        put_number(json, br#","head_seq":"#, self.head_seq.0);
        put_number(json, br#","count":"#, self.count);
        json.extend_from_slice(if self.created {
            br#","created":true"#
        } else {
            br#","created":false"#
        });
        json.extend_from_slice(if self.deduped {
            br#","deduped":true"#
        } else {
            br#","deduped":false"#
        });
        self.delivered
            .into_iter()
            .for_each(|readers| put_number(json, br#","delivered":"#, readers));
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

#[test]
fn a_reply_that_is_written_by_hand_is_the_one_that_serde_writes() {
    for bits in 0..32_u64 {
        let [has_seqs, created, deduped, is_events, is_batch] =
            [1, 2, 4, 8, 16].map(|bit| bits & bit > 0);
        let last = 9 + 2 * u64::from(is_batch);
        let reply = AppendReply {
            topic: "a:b",
            first_seq: Seq(9),
            last_seq: Seq(last),
            seqs: has_seqs.then_some(Seqs(9..=last)),
            head_seq: Seq(u64::MAX),
            count: last - 8,
            created,
            deduped,
            delivered: is_events.then_some(bits),
        };
        let mut json = Vec::new();
        reply.open(&mut json);
        assert_eq!(String::from_utf8(json).unwrap() + "}", serde_json::to_string(&reply).unwrap());
    }
}
