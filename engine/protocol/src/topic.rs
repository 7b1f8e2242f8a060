//! What the API says of a topic.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{QueueLoss, QueueState, Seq, TopicConfig, TopicType};

/// The reply to `GET /v0/topics/:t`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "TopicStateJson", into = "TopicStateJson")]
#[non_exhaustive]
pub struct TopicState {
    pub topic: String,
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
    pub queue: Option<QueueState>,
    /// In JSON, its fields are inside `queue`. An older engine leaves them out.
    pub queue_loss: Option<QueueLoss>,
    /// A queue's jobs that are not due yet. In JSON it is `queue.scheduled`.
    pub scheduled: u64,
}

// `QueueState` cannot gain a field without breaking the programs that build one, so JSON's `queue`
// is several parts in Rust.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct TopicStateJson {
    topic: String,
    #[serde(rename = "type")]
    kind: TopicType,
    head_seq: Seq,
    earliest_seq: Seq,
    next_seq: Seq,
    count: u64,
    bytes: u64,
    config: TopicConfig,
    effective_priority: i64,
    last_write_ts: Option<u64>,
    last_read_ts: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    queue: Option<QueueJson>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "QueueState")]
struct QueueJson {
    #[serde(flatten)]
    state: QueueState,
    /// Jobs that were appended for a time that has not come.
    #[serde(default)]
    scheduled: u64,
    #[serde(flatten)]
    loss: Option<QueueLoss>,
}

impl From<TopicState> for TopicStateJson {
    fn from(state: TopicState) -> Self {
        TopicStateJson {
            topic: state.topic,
            kind: state.kind,
            head_seq: state.head_seq,
            earliest_seq: state.earliest_seq,
            next_seq: state.next_seq,
            count: state.count,
            bytes: state.bytes,
            config: state.config,
            effective_priority: state.effective_priority,
            last_write_ts: state.last_write_ts,
            last_read_ts: state.last_read_ts,
            queue: state.queue.map(|queue| QueueJson {
                state: queue,
                scheduled: state.scheduled,
                loss: state.queue_loss,
            }),
        }
    }
}

impl From<TopicStateJson> for TopicState {
    fn from(json: TopicStateJson) -> Self {
        TopicState {
            topic: json.topic,
            kind: json.kind,
            head_seq: json.head_seq,
            earliest_seq: json.earliest_seq,
            next_seq: json.next_seq,
            count: json.count,
            bytes: json.bytes,
            config: json.config,
            effective_priority: json.effective_priority,
            last_write_ts: json.last_write_ts,
            last_read_ts: json.last_read_ts,
            queue: json.queue.as_ref().map(|queue| queue.state),
            scheduled: json.queue.as_ref().map_or(0, |queue| queue.scheduled),
            queue_loss: json.queue.and_then(|queue| queue.loss),
        }
    }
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
