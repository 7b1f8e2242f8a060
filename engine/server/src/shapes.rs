//! Schemas of the replies that are written by hand, for speed. A test holds real replies to them.

#![expect(dead_code, reason = "these types exist for their schemas")]

use schemars::JsonSchema;
use serde_json::{Map, Value};
use topics_protocol::{LeaseId, Seq, Tombstone};

#[derive(JsonSchema)]
pub(crate) struct Timed {
    performance: Performance,
}

#[derive(JsonSchema)]
struct Performance {
    server_total_ms: f64,
    /// On a change: how long the reply waited for a sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    fsync_ms: Option<f64>,
}

#[derive(JsonSchema)]
struct Record {
    #[serde(flatten)]
    envelope: Envelope,
    data: Value,
}

#[derive(JsonSchema)]
struct Envelope {
    #[serde(rename = "$seq")]
    seq: Seq,
    #[serde(rename = "$ts")]
    ts: u64,
    #[serde(rename = "$node", skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(rename = "$tag", skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Map<String, Value>>,
}

#[derive(JsonSchema)]
struct Job {
    #[serde(flatten)]
    record: Record,
    lease_id: LeaseId,
    deadline: u64,
    deliveries: u64,
    /// The reason that its last nack gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(rename = "{Rest}")]
pub(crate) struct WithRecords<Rest> {
    records: Vec<Record>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(JsonSchema)]
#[schemars(rename = "{Rest}")]
pub(crate) struct WithJobs<Rest> {
    claimed: Vec<Job>,
    #[serde(flatten)]
    rest: Rest,
}

/// An event of a watch: its name, and its data read as JSON.
#[derive(JsonSchema)]
#[serde(tag = "event", content = "data", rename_all = "kebab-case")]
pub(crate) enum WatchEvent {
    Record(RecordsEvent),
    Tombstone(TombstoneEvent),
    CaughtUp(CaughtUpEvent),
    TopicDeleted(TopicDeletedEvent),
    Error(ErrorEvent),
}

/// An event of a work stream: its name, and its data read as JSON.
#[derive(JsonSchema)]
#[serde(tag = "event", content = "data", rename_all = "kebab-case")]
pub(crate) enum WorkEvent {
    Job(JobEvent),
    Tombstone(TombstoneEvent),
    Cancel(CancelEvent),
    Drained(DrainedEvent),
    Error(ErrorEvent),
}

#[derive(JsonSchema)]
pub(crate) struct RecordsEvent {
    topic: String,
    records: Vec<WatchedRecord>,
    from_seq: Seq,
    to_seq: Seq,
    head_seq: Seq,
}

#[derive(JsonSchema)]
struct WatchedRecord {
    #[serde(flatten)]
    envelope: Envelope,
    /// Absent if the watch has `include_data: false`.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
}

#[derive(JsonSchema)]
pub(crate) struct TombstoneEvent {
    topic: String,
    #[serde(flatten)]
    tombstone: Tombstone,
}

#[derive(JsonSchema)]
pub(crate) struct CaughtUpEvent {
    topic: String,
    head_seq: Seq,
}

#[derive(JsonSchema)]
pub(crate) struct TopicDeletedEvent {
    topic: String,
    head_seq: Seq,
    reason: String,
}

#[derive(JsonSchema)]
pub(crate) struct JobEvent {
    topic: String,
    #[serde(flatten)]
    job: Job,
}

#[derive(JsonSchema)]
pub(crate) struct CancelEvent {
    topic: String,
    #[serde(rename = "$seq")]
    seq: Seq,
    lease_id: LeaseId,
    reason: Option<String>,
}

#[derive(JsonSchema)]
pub(crate) struct DrainedEvent {
    topic: String,
    node: String,
}

#[derive(JsonSchema)]
pub(crate) struct ErrorEvent {
    /// An HTTP status.
    code: u16,
    error: String,
    /// The one topic that cannot be read. Without it, the stream ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
}
