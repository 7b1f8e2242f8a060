//! The body of an append: what it holds, how it is read, and how it becomes a batch for the store.
//!
//! [`AppendBody`] is the one description of it. The OpenAPI document is made from it, and two readers
//! fill it in: a quick one for the usual body, and a full one that takes any body and explains its errors.

mod encode;
mod full;
mod outputs;
mod payload;
mod quick;
mod scanner;

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use topics_protocol::{ApiError, ConfigRequest, ExpectRequest, Object, Whole};

use self::full::BodySeed;
pub(crate) use self::outputs::{Outputs, WithOutputs};

use super::{JsonBody, json};
use crate::settings::Limits;

// The doc comments of these two structs go into the OpenAPI document.
#[derive(Debug, Default, JsonSchema)]
#[schemars(rename = "WriteRequest", deny_unknown_fields)]
pub(crate) struct AppendBody<'a> {
    #[schemars(with = "Vec<NewRecord<'a>>", length(min = 1))]
    records: Option<Records<'a>>,
    /// For the records that name none.
    #[schemars(with = "Option<String>")]
    node: Option<Text<'a>>,
    #[schemars(with = "Option<String>", length(min = 1, max = 256))]
    pub idempotency_key: Option<Text<'a>>,
    pub create: Option<bool>,
    /// For a topic that this write creates.
    #[schemars(with = "Option<ConfigRequest>")]
    pub config: Option<Object<ConfigRequest>>,
    /// Accepted, with no effect.
    disable_backpressure: Option<bool>,
    #[schemars(with = "Option<ExpectRequest>")]
    pub expect: Option<Object<ExpectRequest>>,
    /// Only an output of a step has it.
    #[schemars(skip)]
    topic: Option<Text<'a>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewRecord<'a> {
    #[serde(borrow)]
    #[schemars(with = "Value")]
    data: Raw<'a>,
    #[schemars(with = "Option<Map<String, Value>>")]
    meta: Option<Raw<'a>>,
    #[schemars(with = "Option<String>")]
    tag: Option<Text<'a>>,
    #[schemars(with = "Option<String>")]
    node: Option<Text<'a>>,
    /// On a queue: no claim gets it until this long after it is written. At most a year.
    delay_ms: Option<Whole<u64>>,
    /// The same as a time, in milliseconds since 1970.
    deliver_at: Option<Whole<u64>>,
    /// Whether `data` is already known to need no measuring and no compacting.
    #[serde(skip)]
    is_plain: bool,
}

#[derive(Debug)]
struct Records<'a> {
    /// No more than the limit are kept, however many the body has.
    kept: Vec<NewRecord<'a>>,
    count: u64,
}

/// A string that is copied only if it holds escapes.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The text of a valid JSON value.
#[derive(Debug)]
struct Raw<'a>(&'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Raw(raw.get()))
    }
}

/// How an append reached the engine.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Http,
    /// The message has some fields of the WebSocket's own, beside those of the body.
    WebSocket,
    /// It is an entry in the `append` of an ack or a commit.
    Step,
}

/// A body that is no valid append.
pub(crate) struct BadBody {
    pub error: ApiError,
    /// Its `create` field, if that can be made out. It decides whether a missing topic is the worse fault.
    pub create: Option<bool>,
}

impl<'a> AppendBody<'a> {
    /// The fields borrow from `body`. Their sizes are checked later, by [`Self::encode`].
    pub fn parse(
        body: &'a JsonBody,
        limits: &Limits,
        transport: Transport,
    ) -> Result<Self, BadBody> {
        let max_records = limits.max_batch_records;
        let mut create = None;
        let parsed = body.with_text(|text| {
            quick::read(text, max_records).or_else(|unusual| {
                create = unusual.create;
                json::parse(text, BodySeed { max_records, transport })
            })
        });
        parsed.map_err(|error| BadBody { error, create })
    }
}
