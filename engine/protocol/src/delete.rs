//! The request that deletes records, and how it matches tags.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserializer, Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Seq, Whole};

/// The body of `POST /v0/topics/:t/delete`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteRequest {
    before_seq: Option<Whole<u64>>,
    from_seq: Option<Whole<u64>>,
    #[serde(rename = "match")]
    tag: Option<TagMatch>,
}

impl DeleteRequest {
    /// Only records above this seq go.
    pub fn above(&self) -> Seq {
        Seq(self.from_seq.unwrap_or_default().0)
    }

    /// Only records below this seq go.
    pub fn below(&self) -> Option<Seq> {
        self.before_seq.map(|seq| Seq(seq.0))
    }

    pub fn tag(&self) -> Option<&TagMatch> {
        self.tag.as_ref()
    }
}

/// A test of a record's tag. A record with no tag passes none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TagMatch {
    Equal(String),
    Prefix(String),
}

impl TagMatch {
    /// No matching tag sorts before this.
    pub fn lowest(&self) -> &[u8] {
        let (TagMatch::Equal(text) | TagMatch::Prefix(text)) = self;
        text.as_bytes()
    }

    pub fn matches(&self, tag: &[u8]) -> bool {
        match self {
            TagMatch::Equal(_) => tag == self.lowest(),
            TagMatch::Prefix(_) => tag.starts_with(self.lowest()),
        }
    }
}

const FORMS: &str = r#"a tag, ["tag", "Eq", tag] or ["tag", "Glob", "prefix*"]"#;

impl<'de> Deserialize<'de> for TagMatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MatchVisitor)
    }
}

impl Serialize for TagMatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            TagMatch::Equal(tag) => ["tag", "Eq", tag].serialize(serializer),
            TagMatch::Prefix(prefix) => {
                ["tag", "Glob", &format!("{prefix}*")].serialize(serializer)
            }
        }
    }
}

impl JsonSchema for TagMatch {
    fn schema_name() -> Cow<'static, str> {
        "TagMatch".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let form = |operator, pattern| {
            let text = json_schema!({"type": "string", "pattern": pattern});
            let items = serde_json::json!([{"const": "tag"}, {"const": operator}, text]);
            json_schema!({"type": "array", "prefixItems": items, "minItems": 3, "maxItems": 3})
        };
        let forms = [json_schema!({"type": "string"}), form("Eq", ""), form("Glob", r"\*$")];
        json_schema!({"description": FORMS, "anyOf": forms})
    }
}

struct MatchVisitor;

impl<'de> Visitor<'de> for MatchVisitor {
    type Value = TagMatch;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(FORMS)
    }

    fn visit_str<E: Error>(self, tag: &str) -> Result<TagMatch, E> {
        Ok(TagMatch::Equal(tag.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<TagMatch, A::Error> {
        let malformed = || A::Error::custom(format_args!("expected {FORMS}"));
        let mut next = || list.next_element::<String>()?.ok_or_else(malformed);
        let field = next()?;
        let operator = next()?;
        let mut text = next()?;
        match (&*field, &*operator, list.next_element::<IgnoredAny>()?) {
            ("tag", "Eq", None) => Ok(TagMatch::Equal(text)),
            ("tag", "Glob", None) if text.pop() == Some('*') => Ok(TagMatch::Prefix(text)),
            ("tag", "Glob", None) => Err(A::Error::custom("a Glob must end in *")),
            _ => Err(malformed()),
        }
    }
}
