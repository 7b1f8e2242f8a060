//! The request that reads a page of records, and the bounds on a page.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};

use crate::bounded::Bounded;
use crate::{ApiError, Seq, TagMatch, Whole};

const MAX_NODES: usize = 256;
pub(crate) const NO_MATCH_IN_GROUP: &str =
    "match does not go with group, whose cursor would pass records that nobody has read";

/// The body of `POST /v0/topics/:t/diff`. Its methods apply the defaults and clamps.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffRequest {
    from_seq: Option<Whole<u64>>,
    /// Starts at the first record of this time or later.
    from_ts: Option<Whole<u64>>,
    /// Starts this many records before the end.
    last: Option<Whole<u64>>,
    /// Ends with this seq.
    to_seq: Option<Whole<u64>>,
    /// Ends before this time.
    to_ts: Option<Whole<u64>>,
    /// Starts at this group's cursor, if that is above from_seq.
    #[schemars(pattern(crate::NAME_PATTERN))]
    pub group: Option<String>,
    /// First moves the group's cursor up to from_seq.
    commit: Option<bool>,
    limit: Option<Whole<u64>>,
    max_batch_bytes: Option<Whole<u64>>,
    node: Option<Nodes>,
    include_tags: Option<bool>,
    include_meta: Option<bool>,
    wait_ms: Option<Whole<u64>>,
    /// Leaves no trace: a tombstone raises no alert, and last_read_ts stays. Not with group.
    quiet: Option<bool>,
    /// On an events topic: what is written before the next poll from next_from_seq is kept for it.
    will_return: Option<bool>,
    /// Only records with this tag are wanted. Not with group.
    #[serde(rename = "match")]
    tag: Option<TagMatch>,
}

/// The part of a topic that a reader wants, where that is not just what lies above its cursor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    pub from_ts: Option<u64>,
    pub last: Option<u64>,
    pub to_seq: Option<Seq>,
    pub to_ts: Option<u64>,
}

impl DiffRequest {
    /// A `from_seq` of 0 is the default, and so goes with any other start.
    pub fn window(&self) -> Result<Window, ApiError> {
        let by_cursor = self.cursor() > Seq::ZERO || self.group.is_some();
        let starts = [by_cursor, self.from_ts.is_some(), self.last.is_some()];
        if starts.into_iter().filter(|given| *given).count() > 1 {
            let message = "from_ts and last go with neither from_seq, group nor each other";
            return Err(ApiError::invalid(message));
        } else if self.commits() && self.group.is_none() {
            return Err(ApiError::invalid("commit needs group"));
        } else if self.is_quiet() && self.group.is_some() {
            return Err(ApiError::invalid("a group cannot read quietly"));
        } else if self.tag.is_some() && self.group.is_some() {
            return Err(ApiError::invalid(NO_MATCH_IN_GROUP));
        }
        let [from_ts, last, to_seq, to_ts] =
            [self.from_ts, self.last, self.to_seq, self.to_ts].map(|field| Some(field?.0));
        Ok(Window { from_ts, last, to_seq: to_seq.map(Seq), to_ts })
    }

    pub fn tag(&self) -> Option<&TagMatch> {
        self.tag.as_ref()
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet.unwrap_or(false)
    }

    pub fn commits(&self) -> bool {
        self.commit.unwrap_or(false)
    }

    /// Records above this seq are wanted.
    pub fn cursor(&self) -> Seq {
        Seq(self.from_seq.unwrap_or_default().0)
    }

    pub fn limit(&self) -> u64 {
        page_limit(self.limit.filter(|limit| limit.0 > 0).or(self.last))
    }

    pub fn max_batch_bytes(&self) -> u64 {
        page_bytes(self.max_batch_bytes)
    }

    /// The nodes whose records are skipped.
    pub fn nodes(&self) -> &[String] {
        self.node.as_ref().map_or(&[], |nodes| &nodes.0)
    }

    pub fn will_return(&self) -> bool {
        self.will_return.unwrap_or(false)
    }

    pub fn include_tags(&self) -> bool {
        self.include_tags.unwrap_or(false)
    }

    pub fn include_meta(&self) -> bool {
        self.include_meta.unwrap_or(true)
    }

    pub fn wait(&self) -> Duration {
        wait_for(self.wait_ms)
    }
}

pub(crate) fn page_limit(limit: Option<Whole<u64>>) -> u64 {
    clamped(limit, 256, 1000)
}

pub(crate) fn page_bytes(max_batch_bytes: Option<Whole<u64>>) -> u64 {
    clamped(max_batch_bytes, 1 << 20, 8 << 20)
}

pub(crate) fn wait_for(wait_ms: Option<Whole<u64>>) -> Duration {
    Duration::from_millis(clamped(wait_ms, 0, 30_000))
}

pub(crate) fn clamped(field: Option<Whole<u64>>, default: u64, max: u64) -> u64 {
    match field {
        None | Some(Whole(0)) => default,
        Some(Whole(value)) => value.min(max),
    }
}

/// One node, or a list of them.
#[derive(Debug)]
pub(crate) struct Nodes(pub Vec<String>);

impl<'de> Deserialize<'de> for Nodes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodesVisitor)
    }
}

impl JsonSchema for Nodes {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Nodes".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let list = generator.subschema_for::<Bounded<String, MAX_NODES>>();
        json_schema!({"anyOf": [{"type": "string"}, list]})
    }
}

struct NodesVisitor;

impl<'de> Visitor<'de> for NodesVisitor {
    type Value = Nodes;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a list of strings")
    }

    fn visit_str<E: Error>(self, node: &str) -> Result<Nodes, E> {
        Ok(Nodes(vec![node.to_owned()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Nodes, A::Error> {
        match Bounded::<_, MAX_NODES>::deserialize(SeqAccessDeserializer::new(list))? {
            Bounded(nodes) if nodes.len() <= MAX_NODES => Ok(Nodes(nodes)),
            _ => Err(A::Error::custom(format_args!("more than {MAX_NODES} nodes"))),
        }
    }
}
