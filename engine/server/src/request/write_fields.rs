//! The fields of an append, borrowed from its body. The outer object is read by hand, because a
//! derived list would hold millions of tiny records before any limit could be checked.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use topics_protocol::{ConfigRequest, Object};

/// A string that is copied only if it holds escapes.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The text of a valid JSON value.
#[derive(Debug)]
pub(super) struct Raw<'a>(pub &'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Raw(raw.get()))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordFields<'a> {
    #[serde(borrow)]
    pub data: Raw<'a>,
    pub meta: Option<Raw<'a>>,
    pub tag: Option<Text<'a>>,
    pub node: Option<Text<'a>>,
    /// Whether `data` is already known to need no measuring and no compacting.
    #[serde(skip)]
    pub is_plain: bool,
}

#[derive(Debug, Default)]
pub(super) struct Fields<'a> {
    /// The records up to the limit, and how many there were.
    pub records: Option<(Vec<RecordFields<'a>>, u64)>,
    pub node: Option<Text<'a>>,
    pub idempotency_key: Option<Text<'a>>,
    pub create: Option<bool>,
    pub config: Option<Object<ConfigRequest>>,
}

#[rustfmt::skip]
const NAMES: [&str; 11] = [
    "records", "node", "idempotency_key", "create", "config", "disable_backpressure",
    "op", "request_id", "topic", "return_seqs", "attempt",
];
/// Those after this many belong to a WebSocket message, which reads them itself.
const BODY_NAMES: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct FieldsSeed {
    pub max_records: u64,
    pub in_message: bool,
}

impl<'de> DeserializeSeed<'de> for FieldsSeed {
    type Value = Fields<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for FieldsSeed {
    type Value = Fields<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"an object such as {"records": [{"data": 1}]}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut fields, mut seen) = (Fields::default(), [false; NAMES.len()]);
        let names: &'static [&str] = if self.in_message { &NAMES } else { &NAMES[..BODY_NAMES] };
        while let Some(Text(name)) = map.next_key()? {
            let index = names.iter().position(|known| *known == name);
            let index = index.ok_or_else(|| A::Error::unknown_field(&name, names))?;
            if std::mem::replace(&mut seen[index], true) {
                return Err(A::Error::duplicate_field(NAMES[index]));
            }
            match NAMES[index] {
                "records" => {
                    fields.records = Some(map.next_value_seed(RecordsSeed(self.max_records))?)
                }
                "node" => fields.node = map.next_value()?,
                "idempotency_key" => fields.idempotency_key = map.next_value()?,
                "create" => fields.create = map.next_value()?,
                "config" => fields.config = map.next_value()?,
                // Accepted for compatibility. No write may outrun the engine's memory.
                "disable_backpressure" => _ = map.next_value::<Option<bool>>()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(fields)
    }
}

struct RecordsSeed(u64);

impl<'de> DeserializeSeed<'de> for RecordsSeed {
    type Value = (Vec<RecordFields<'de>>, u64);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for RecordsSeed {
    type Value = (Vec<RecordFields<'de>>, u64);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut records = Vec::new();
        while (records.len() as u64) < self.0 {
            let Some(Object(record)) = list.next_element()? else {
                let count = records.len() as u64;
                return Ok((records, count));
            };
            records.push(record);
        }
        let mut count = self.0;
        while list.next_element::<IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok((records, count))
    }
}
