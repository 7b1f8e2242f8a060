//! Records as JSON, copied span by span.

use std::io::Write;

use topics_protocol::Seq;
use topics_store::{Delivery, Record};

/// Writes a record's object, and leaves it open.
fn open_record(body: &mut Vec<u8>, seq: Seq, ts: u64, record: Record<'_>) {
    let mut digits = itoa::Buffer::new();
    body.extend_from_slice(br#"{"$seq":"#);
    body.extend_from_slice(digits.format(seq.0).as_bytes());
    body.extend_from_slice(br#","$ts":"#);
    body.extend_from_slice(digits.format(ts).as_bytes());
    put_text(body, br#","$node":"#, record.node);
    put_text(body, br#","$tag":"#, record.tag);
    if !record.data.is_empty() {
        body.extend_from_slice(br#","data":"#);
        body.extend_from_slice(record.data);
    }
    if !record.meta.is_empty() {
        body.extend_from_slice(br#","meta":"#);
        body.extend_from_slice(record.meta);
    }
}

/// The parts of a record that a reader asked for.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    pub data: bool,
    pub meta: bool,
    pub tag: bool,
}

/// Writes a record as an item of a list.
#[inline]
pub(crate) fn put_record(body: &mut Vec<u8>, parts: Parts, seq: Seq, ts: u64, record: Record<'_>) {
    let data = if parts.data { record.data } else { &[] };
    let meta = if parts.meta { record.meta } else { &[] };
    open_record(
        body,
        seq,
        ts,
        Record { data, meta, tag: record.tag.filter(|_| parts.tag), ..record },
    );
    body.extend_from_slice(b"},");
}

/// Writes a claimed job's object, and leaves it open.
pub(crate) fn open_job(body: &mut Vec<u8>, delivery: Delivery, record: Record<'_>) {
    let Delivery { seq, ts, lease_id, deadline_ms, deliveries, .. } = delivery;
    open_record(body, seq, ts, record);
    // Writing into memory cannot fail.
    let _ = write!(
        body,
        r#","lease_id":"{lease_id}","deadline":{deadline_ms},"deliveries":{deliveries}"#
    );
}

/// Ends a list whose items each have a comma after them.
pub(crate) fn close_list(body: &mut Vec<u8>) {
    body.pop_if(|last| *last == b',');
    body.push(b']');
}

fn put_text(body: &mut Vec<u8>, key: &[u8], text: Option<&[u8]>) {
    if let Some(text) = text {
        body.extend_from_slice(key);
        let _ = serde_json::to_writer(body, &String::from_utf8_lossy(text));
    }
}
