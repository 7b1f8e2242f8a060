//! Schemas of the replies that are written by hand, for speed. A test holds real replies to them.

#![expect(dead_code, reason = "these types exist for their schemas")]

use schemars::JsonSchema;
use serde_json::{Map, Value};
use topics_protocol::{LeaseId, Seq};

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
    #[serde(rename = "$seq")]
    seq: Seq,
    #[serde(rename = "$ts")]
    ts: u64,
    #[serde(rename = "$node", skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(rename = "$tag", skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    data: Value,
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
