//! The little of a WebSocket's messages that the sidecar reads and writes.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use topics_protocol::relay::Attempt;
use topics_protocol::{ErrorCode, Seq};
use topics_service::budget::FREE_BYTES;

use super::link::Told;

/// As in the engine, which refuses a longer one.
const MAX_REQUEST_ID_BYTES: usize = 1024;

/// Of an app's message. One that cannot be read has no op, and is the engine's to refuse.
pub struct Envelope {
    pub op: String,
    pub topic: Option<String>,
    /// As JSON.
    pub request_id: String,
}

impl Envelope {
    pub fn of(message: &[u8]) -> Self {
        #[derive(Deserialize, Default)]
        struct Fields<'a> {
            op: String,
            topic: Option<String>,
            #[serde(borrow)]
            request_id: Option<&'a RawValue>,
        }
        let is_usable = |it: &Fields<'_>| {
            message.trim_ascii_start().starts_with(b"{")
                && it.request_id.is_none_or(|id| id.get().len() <= MAX_REQUEST_ID_BYTES)
        };
        let Fields { op, topic, request_id } =
            serde_json::from_slice(message).ok().filter(is_usable).unwrap_or_default();
        Envelope { op, topic, request_id: request_id.map_or("null", RawValue::get).into() }
    }
}

/// Of an engine's message.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Said {
    pub op: String,
    pub topic: Option<String>,
    pub code: Option<ErrorCode>,
    pub topics: Map<String, Value>,
    to_seq: Option<Seq>,
    earliest_seq: Option<Seq>,
    head_seq: Option<Seq>,
}

impl Said {
    /// An error about a subscription has its topic, and one that answers a message has none.
    pub fn is_reply(&self) -> bool {
        match &*self.op {
            "error" => self.topic.is_none(),
            op => matches!(op, "ack" | "subscribed" | "unsubscribed" | "pong"),
        }
    }

    /// Where its topic's subscriber stands after it.
    pub fn cursor(&self) -> Option<Seq> {
        match &*self.op {
            "record" | "moved" => self.to_seq,
            "tombstone" => self.earliest_seq.map(Seq::previous),
            "caught_up" => self.head_seq,
            _ => None,
        }
    }

    pub fn ends_subscription(&self) -> bool {
        self.op == "topic_deleted"
            || matches!(self.code, Some(ErrorCode::Forbidden | ErrorCode::TopicNotFound))
    }
}

pub fn reply(op: &str, request_id: &str, fields: &Value) -> Told {
    let fields = fields.to_string();
    let comma = if fields.len() > 2 { "," } else { "" };
    Told::Text(format!(r#"{{"op":"{op}","request_id":{request_id}{comma}{}"#, &fields[1..]).into())
}

pub fn push(op: &str, topic: &str, mut fields: Value) -> Told {
    (fields["op"], fields["topic"]) = (op.into(), topic.into());
    Told::Text(fields.to_string().into())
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

pub fn subscribe(options: &Map<String, Value>, topics: Map<String, Value>) -> Bytes {
    let mut fields = options.clone();
    fields.insert("topics".into(), topics.into());
    Value::from(fields).to_string().into()
}

/// `publish` is an object with some field. It comes back in one part or two.
pub fn with_attempt(publish: &Bytes, attempt: Attempt) -> Vec<Bytes> {
    let opening = format!(r#"{{"attempt":"{attempt}","#);
    let fields = publish.slice_ref(publish.trim_ascii_start().get(1..).unwrap_or_default());
    // A large one is not copied, since only the original is counted.
    match fields.len() > FREE_BYTES {
        true => vec![opening.into(), fields],
        false => vec![[opening.as_bytes(), &fields].concat().into()],
    }
}
