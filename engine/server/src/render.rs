//! Records as JSON, copied span by span.

use topics_protocol::Seq;
use topics_store::{Delivery, Record};

use crate::budget::SMALL_BYTES;

/// Room for a record's seq and time, with their keys.
const STAMP_BYTES: usize = 56;
/// A page that has come this far is likely to fill, so its room is taken in one step.
const LIKELY_TO_FILL_BYTES: usize = 8 << 10;

/// Opens a record's object with its seq and time, and returns where the seq ends.
fn put_stamp(body: &mut Vec<u8>, seq: Seq, ts: u64) -> usize {
    let mut digits = itoa::Buffer::new();
    body.extend_from_slice(br#"{"$seq":"#);
    body.extend_from_slice(digits.format(seq.0).as_bytes());
    let seq_end = body.len();
    body.extend_from_slice(br#","$ts":"#);
    body.extend_from_slice(digits.format(ts).as_bytes());
    seq_end
}

#[inline(always)]
fn put_content(body: &mut Vec<u8>, record: Record<'_>) {
    if let Some(node) = record.node {
        put_text(body, br#","$node":"#, node);
    }
    if let Some(tag) = record.tag {
        put_text(body, br#","$tag":"#, tag);
    }
    if !record.data.is_empty() {
        body.extend_from_slice(br#","data":"#);
        body.extend_from_slice(record.data);
    }
    if !record.meta.is_empty() {
        body.extend_from_slice(br#","meta":"#);
        body.extend_from_slice(record.meta);
    }
}

/// Writes a whole record as one object.
pub(crate) fn put_record(body: &mut Vec<u8>, seq: Seq, ts: u64, record: Record<'_>) {
    put_stamp(body, seq, ts);
    put_content(body, record);
    body.push(b'}');
}

/// The parts of a record that a reader asked for.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    pub data: bool,
    pub meta: bool,
    pub tag: bool,
}

/// An object that opens with a list of records.
pub(crate) struct RecordList {
    body: Vec<u8>,
    parts: Parts,
    stamp: Stamp,
}

/// The text of a stamp, which serves for all ten seqs that differ only in their last digit.
struct Stamp {
    tens_and_ts: Option<(u64, u64)>,
    text: [u8; STAMP_BYTES],
    length: usize,
    last_digit_at: usize,
}

impl RecordList {
    pub fn new(parts: Parts) -> Self {
        let stamp =
            Stamp { tens_and_ts: None, text: [0; STAMP_BYTES], length: 0, last_digit_at: 0 };
        RecordList { body: br#"{"records":["#.to_vec(), parts, stamp }
    }

    #[inline(always)]
    pub fn push(&mut self, seq: Seq, ts: u64, record: Record<'_>) {
        let start = self.body.len();
        if self.stamp.tens_and_ts == Some((seq.0 / 10, ts)) {
            // A copy of fixed size needs no call.
            self.body.extend_from_slice(&self.stamp.text);
            self.body.truncate(start + self.stamp.length);
            self.body[start + self.stamp.last_digit_at] = b'0' + (seq.0 % 10) as u8;
        } else {
            self.put_new_stamp(seq, ts);
        }
        let RecordList { body, parts, .. } = self;
        let data = if parts.data { record.data } else { &[] };
        let meta = if parts.meta { record.meta } else { &[] };
        put_content(body, Record { data, meta, tag: record.tag.filter(|_| parts.tag), ..record });
        body.extend_from_slice(b"},");
    }

    fn put_new_stamp(&mut self, seq: Seq, ts: u64) {
        let RecordList { body, stamp, .. } = self;
        let start = body.len();
        if start >= LIKELY_TO_FILL_BYTES {
            body.reserve_exact(SMALL_BYTES.saturating_sub(start));
        }
        stamp.last_digit_at = put_stamp(body, seq, ts) - start - 1;
        stamp.tens_and_ts = Some((seq.0 / 10, ts));
        stamp.length = body.len() - start;
        stamp.text[..stamp.length].copy_from_slice(&body[start..]);
    }

    pub fn size_bytes(&self) -> usize {
        self.body.len()
    }

    /// The object, which is left open after the list.
    pub fn close(mut self) -> Vec<u8> {
        close_list(&mut self.body);
        // It is charged to the memory budget by its length.
        self.body.shrink_to(2 * self.body.len().max(LIKELY_TO_FILL_BYTES));
        self.body
    }
}

/// Writes a claimed job's object, and leaves it open.
pub(crate) fn open_job(
    body: &mut Vec<u8>,
    delivery: Delivery,
    record: Record<'_>,
    last_error: Option<&str>,
) {
    let Delivery { seq, ts, lease_id, deadline_ms, deliveries, .. } = delivery;
    put_stamp(body, seq, ts);
    put_content(body, record);
    if let Some(reason) = last_error {
        put_text(body, br#","last_error":"#, reason.as_bytes());
    }
    // By hand, since this is done for every job, and `write!` is slow.
    let mut digits = itoa::Buffer::new();
    body.extend_from_slice(br#","lease_id":"lease_"#);
    body.extend(
        lease_id
            .0
            .to_be_bytes()
            .into_iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .map(|digit| b"0123456789abcdef"[usize::from(digit)]),
    );
    body.extend_from_slice(br#"","deadline":"#);
    body.extend_from_slice(digits.format(deadline_ms).as_bytes());
    body.extend_from_slice(br#","deliveries":"#);
    body.extend_from_slice(digits.format(deliveries).as_bytes());
}

/// Ends a list whose items each have a comma after them.
pub(crate) fn close_list(body: &mut Vec<u8>) {
    body.pop_if(|last| *last == b',');
    body.push(b']');
}

fn put_text(body: &mut Vec<u8>, key: &[u8], text: &[u8]) {
    body.extend_from_slice(key);
    let _ = serde_json::to_writer(body, &String::from_utf8_lossy(text));
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_record_has_its_own_seq_and_time_whatever_came_before() {
        let seqs = (1..=25).chain([27, 99, 100, 109, 119, u64::MAX - 1, u64::MAX]);
        let stamps = Vec::from_iter(seqs.map(|seq| (seq, seq / 14 * 14)));
        let mut list = RecordList::new(Parts { data: true, meta: true, tag: true });
        for &(seq, ts) in &stamps {
            list.push(Seq(seq), ts, Record { data: b"1", ..Record::default() });
        }
        let got: Value = serde_json::from_slice(&[&list.close()[..], b"}"].concat()).unwrap();
        let wanted = stamps.iter().map(|(seq, ts)| json!({"$seq": seq, "$ts": ts, "data": 1}));
        assert_eq!(got["records"], Value::from_iter(wanted));
    }
}
