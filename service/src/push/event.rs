//! A record or a tombstone as a CloudEvent 1.0, in the binary mode of its HTTP binding.

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use topics_protocol::push::Format;
use topics_protocol::{Seq, Tombstone};

/// With all that is not ASCII, this is what the binding has escaped in a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// A record as a claim or a diff gives it. It is written out as a diff would have it.
#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    #[serde(rename = "$seq")]
    pub seq: Seq,
    #[serde(rename = "$ts")]
    ts: u64,
    #[serde(rename = "$node", skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(rename = "$tag", skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    data: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// A record of an `events` topic has neither of these.
    #[serde(skip_serializing)]
    pub lease_id: Option<String>,
    #[serde(skip_serializing)]
    deliveries: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Event {
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

fn headers(kind: &str, source: &str, id: String) -> Vec<(&'static str, String)> {
    vec![
        ("content-type", "application/json".into()),
        ("ce-specversion", "1.0".into()),
        ("ce-type", kind.into()),
        ("ce-source", source.into()),
        ("ce-id", id),
    ]
}

impl Event {
    pub fn of_job(job: Job, source: &str, format: Format) -> Event {
        let mut headers = headers("dev.topics.record", source, job.seq.to_string());
        headers.push(("ce-deliveries", job.deliveries.unwrap_or(1).to_string()));
        let time = i64::try_from(job.ts).ok().and_then(DateTime::from_timestamp_millis);
        headers.extend(
            time.map(|time| ("ce-time", time.to_rfc3339_opts(SecondsFormat::Millis, true))),
        );
        let subject = job.tag.as_ref().filter(|tag| !tag.is_empty());
        headers.extend(
            subject.map(|tag| ("ce-subject", utf8_percent_encode(tag, ESCAPED).to_string())),
        );
        headers.extend(job.meta.as_deref().and_then(trace_in).map(|trace| ("traceparent", trace)));
        let body = match format {
            Format::Record => serde_json::to_string(&job).unwrap_or_default(),
            _ => Box::<str>::from(job.data).into(),
        };
        Event { headers, body: body.into() }
    }

    pub fn of_gap(tombstone: Tombstone, source: &str) -> Event {
        let id = format!("gap-{}-{}", tombstone.gap_from, tombstone.gap_to);
        Event {
            headers: headers("dev.topics.gap", source, id),
            body: serde_json::to_vec(&tombstone).unwrap_or_default().into(),
        }
    }
}

/// The `traceparent` of a record's meta, if it is valid by W3C Trace Context.
fn trace_in(meta: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct Meta {
        traceparent: String,
    }
    let Meta { traceparent } = serde_json::from_str(meta.get()).ok()?;
    let [version, trace, parent, flags] = Vec::from_iter(traceparent.splitn(5, '-'))[..] else {
        return None;
    };
    let is_hex = |(part, length): (&str, usize)| {
        part.len() == length && part.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_valid = [(version, 2), (trace, 32), (parent, 16), (flags, 2)].into_iter().all(is_hex)
        && version != "ff"
        && [trace, parent].iter().all(|id| id.bytes().any(|digit| digit != b'0'));
    is_valid.then_some(traceparent)
}
