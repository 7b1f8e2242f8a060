//! The WebSocket messages that the sidecar reads and writes.
//!
//! It reads only the fields that it needs, and passes a message on as it came. So an app and an engine
//! that are newer than the sidecar can use fields that it does not know.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use topics_protocol::relay::Attempt;
use topics_protocol::{ApiError, ErrorCode, Seq};
use topics_service::budget::FREE_BYTES;
use topics_service::websocket::CloseCode;

use crate::streams::TopicTombstone;

/// As in the engine, which refuses a longer one.
const MAX_REQUEST_ID_BYTES: usize = 1024;

/// Any JSON value that the app chose, which the reply repeats. `None` is written as null.
pub type RequestId = Option<Box<RawValue>>;
/// The fields of an app's `subscribe` other than its topics. They go to the engine as they are.
pub type SubscribeOptions = Map<String, Value>;
pub type Positions = BTreeMap<String, Position>;

/// What the sidecar reads of an app's message.
#[derive(Default, Deserialize)]
pub struct FromApp {
    pub op: AppOp,
    pub topic: Option<String>,
    pub request_id: RequestId,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppOp {
    Publish,
    Subscribe,
    Unsubscribe,
    Ping,
    /// The engine is left to answer it, or to say what is wrong with it.
    #[default]
    #[serde(other)]
    Other,
}

impl FromApp {
    /// A message that cannot be read comes out as [`AppOp::Other`].
    pub fn read(message: &[u8]) -> Self {
        let is_usable = |read: &FromApp| {
            message.trim_ascii_start().starts_with(b"{")
                && read.request_id.as_ref().is_none_or(|id| id.get().len() <= MAX_REQUEST_ID_BYTES)
        };
        serde_json::from_slice(message).ok().filter(is_usable).unwrap_or_default()
    }
}

/// What the sidecar reads of an engine's message.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FromEngine {
    pub op: EngineOp,
    pub topic: Option<String>,
    pub code: Option<ErrorCode>,
    pub topics: Positions,
    to_seq: Option<Seq>,
    earliest_seq: Option<Seq>,
    head_seq: Option<Seq>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineOp {
    Ack,
    Subscribed,
    Unsubscribed,
    Pong,
    Error,
    Record,
    Tombstone,
    CaughtUp,
    TopicDeleted,
    /// The cursor has passed records that are not sent. Only a sidecar is told of this.
    Moved,
    #[default]
    #[serde(other)]
    Other,
}

/// Where a subscription starts.
#[derive(Clone, Deserialize, Serialize)]
pub struct Position {
    #[serde(default)]
    pub from_seq: Seq,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl FromEngine {
    /// An error about a subscription has its topic, and one that answers a message has none.
    pub fn is_reply(&self) -> bool {
        match self.op {
            EngineOp::Error => self.topic.is_none(),
            EngineOp::Ack | EngineOp::Subscribed | EngineOp::Unsubscribed | EngineOp::Pong => true,
            _ => false,
        }
    }

    /// Where its topic's subscriber stands after it.
    pub fn cursor(&self) -> Option<Seq> {
        match self.op {
            EngineOp::Record | EngineOp::Moved => self.to_seq,
            EngineOp::Tombstone => self.earliest_seq.map(Seq::previous),
            EngineOp::CaughtUp => self.head_seq,
            _ => None,
        }
    }

    pub fn ends_subscription(&self) -> bool {
        self.op == EngineOp::TopicDeleted
            || matches!(self.code, Some(ErrorCode::Forbidden | ErrorCode::TopicNotFound))
    }
}

/// The messages to an app that the sidecar writes itself.
#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum OwnMessage<'a> {
    Pong {
        request_id: &'a RequestId,
    },
    Subscribed {
        request_id: &'a RequestId,
        topics: &'a Positions,
    },
    /// The answer to a message of the app's.
    #[serde(rename = "error")]
    Refusal {
        request_id: &'a RequestId,
        #[serde(flatten)]
        error: &'a ApiError,
    },
    #[serde(rename = "error")]
    SubscriptionError {
        topic: &'a str,
        #[serde(flatten)]
        error: &'a ApiError,
    },
    Tombstone(TopicTombstone<'a>),
}

/// What is queued for the app.
pub enum ToApp {
    Text(Bytes),
    Close(CloseCode, String),
}

impl From<OwnMessage<'_>> for ToApp {
    fn from(message: OwnMessage<'_>) -> Self {
        ToApp::Text(encode(&message))
    }
}

/// A `subscribe` for one engine, with an app's options and that engine's part of its topics.
pub fn subscribe(options: &SubscribeOptions, topics: &impl Serialize) -> Bytes {
    #[derive(Serialize)]
    struct Subscribe<'a, T> {
        #[serde(flatten)]
        options: &'a SubscribeOptions,
        topics: T,
    }
    encode(&Subscribe { options, topics })
}

/// A `subscribe` that takes one topic up again at its cursor.
pub fn resubscribe(options: &SubscribeOptions, topic: &str, cursor: Seq) -> Bytes {
    subscribe(options, &BTreeMap::from([(topic, Position { from_seq: cursor, rest: Map::new() })]))
}

#[expect(clippy::expect_used, reason = "these types have only string keys, so they always encode")]
fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("encoding a message").into()
}

/// Takes a `subscribe`'s topics out, in either form, and leaves its options. Null if they are amiss.
pub fn take_topics(fields: &mut Map<String, Value>) -> Value {
    fields.remove("request_id");
    match (fields.remove("topic"), fields.remove("topics")) {
        (Some(Value::String(topic)), None) => {
            let start = ["from_seq", "from_ts", "tail", "group"]
                .iter()
                .filter_map(|it| fields.remove_entry(*it));
            json!({topic: Map::from_iter(start)})
        }
        (None, Some(topics)) => topics,
        _ => Value::Null,
    }
}

/// `publish` is an object with some field. It comes back in one part or two.
pub fn with_attempt(publish: &Bytes, attempt: Attempt) -> Vec<Bytes> {
    let opening = format!(r#"{{"attempt":"{attempt}","#);
    let fields = publish.slice_ref(publish.trim_ascii_start().get(1..).unwrap_or_default());
    // A large one is not copied, since only the original is counted.
    if fields.len() > FREE_BYTES {
        vec![opening.into(), fields]
    } else {
        vec![[opening.as_bytes(), &fields].concat().into()]
    }
}
