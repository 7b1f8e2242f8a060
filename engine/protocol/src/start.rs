//! Where a group or a watch begins to read.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::{Seq, Whole};

const FORMS: &str = r#""earliest", "latest", {"from_seq": n} or {"from_ts": ms}"#;

/// Where reading a topic begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the first live record, with no tombstone for what went before.
    #[default]
    Earliest,
    /// At the head.
    Latest,
    Above(Seq),
    /// At the first record of this time or later.
    At(u64),
}

impl Serialize for Start {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = match self {
            Start::Earliest => json!("earliest"),
            Start::Latest => json!("latest"),
            Start::Above(seq) => json!({"from_seq": seq}),
            Start::At(ts) => json!({"from_ts": ts}),
        };
        value.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Start {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StartVisitor)
    }
}

impl JsonSchema for Start {
    fn schema_name() -> Cow<'static, str> {
        "Start".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let whole = generator.subschema_for::<Whole<u64>>();
        let only = |field: &str| {
            let properties = json!({field: whole});
            json!({"type": "object", "properties": properties, "required": [field], "additionalProperties": false})
        };
        let forms = [json!({"enum": ["earliest", "latest"]}), only("from_seq"), only("from_ts")];
        json_schema!({"description": FORMS, "anyOf": forms})
    }
}

struct StartVisitor;

impl<'de> Visitor<'de> for StartVisitor {
    type Value = Start;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(FORMS)
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Start, E> {
        match word {
            "earliest" => Ok(Start::Earliest),
            "latest" => Ok(Start::Latest),
            _ => Err(E::invalid_value(Unexpected::Str(word), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Start, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Fields {
            from_seq: Option<Whole<u64>>,
            from_ts: Option<Whole<u64>>,
        }
        let Fields { from_seq, from_ts } = Fields::deserialize(MapAccessDeserializer::new(map))?;
        match (from_seq, from_ts) {
            (Some(seq), None) => Ok(Start::Above(Seq(seq.0))),
            (None, Some(ts)) => Ok(Start::At(ts.0)),
            _ => Err(A::Error::custom(format_args!("expected {FORMS}"))),
        }
    }
}
