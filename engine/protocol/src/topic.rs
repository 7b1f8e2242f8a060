use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{QueueState, Seq, TopicConfig, TopicType};

/// The reply to `GET /v0/topics/:t`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TopicState {
    pub topic: String,
    #[serde(rename = "type")]
    pub kind: TopicType,
    pub head_seq: Seq,
    pub earliest_seq: Seq,
    pub next_seq: Seq,
    pub count: u64,
    pub bytes: u64,
    pub config: TopicConfig,
    pub effective_priority: i64,
    pub last_write_ts: Option<u64>,
    pub last_read_ts: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueState>,
}

/// The reply to `GET /v0/topics/:t/activity`. The rates are over the last minute at most.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Activity {
    /// The time of the first live record.
    pub oldest_ts: Option<u64>,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
}

/// What a config change would evict at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WouldDrop {
    pub records: u64,
    pub bytes: u64,
    /// How many of those records each group has not read.
    pub unread: BTreeMap<String, u64>,
}
