//! The request that makes a watch, and its options.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::read::{NO_MATCH_IN_GROUP, Nodes, page_bytes, page_limit};
use crate::{ApiError, Object, Seq, Start, TagMatch, Whole, check_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consistency {
    #[default]
    Eventual,
    /// Only what is synced is delivered.
    Strong,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WatchedTopic {
    /// Records above this seq are sent.
    from_seq: Option<Whole<u64>>,
    /// Starts at the first record of this time or later.
    from_ts: Option<Whole<u64>>,
    /// Starts at the head.
    tail: Option<bool>,
    /// Starts at this group's cursor, if that is above from_seq.
    #[schemars(pattern(crate::NAME_PATTERN))]
    group: Option<String>,
}

/// One topic of a watch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Watched<'a> {
    pub topic: &'a str,
    pub start: Start,
    pub group: Option<&'a str>,
}

impl WatchedTopic {
    fn of<'a>(&'a self, topic: &'a str) -> Result<Watched<'a>, ApiError> {
        check_name("topic", topic)?;
        let cursor = Seq(self.from_seq.unwrap_or_default().0);
        let group = self.group.as_deref();
        let by_cursor = cursor > Seq::ZERO || group.is_some();
        let start = match (by_cursor, self.tail.unwrap_or(false), self.from_ts) {
            (_, false, None) => Start::Above(cursor),
            (false, true, None) => Start::Latest,
            (false, false, Some(ts)) => Start::At(ts.0),
            _ => {
                let message = "tail and from_ts go with neither from_seq, group nor each other";
                return Err(ApiError::invalid(message));
            }
        };
        Ok(Watched { topic, start, group })
    }
}

/// The body of `POST /v0/watch`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchRequest {
    #[schemars(with = "BTreeMap<String, WatchedTopic>")]
    #[schemars(extend("minProperties" = 1, "propertyNames" = {"pattern": crate::NAME_PATTERN}))]
    topics: BTreeMap<String, Object<WatchedTopic>>,
    node: Option<Nodes>,
    limit: Option<Whole<u64>>,
    max_batch_bytes: Option<Whole<u64>>,
    heartbeat_ms: Option<Whole<u64>>,
    include_data: Option<bool>,
    include_meta: Option<bool>,
    include_tags: Option<bool>,
    consistency: Option<Consistency>,
    /// Only records with this tag are sent. Not with group.
    #[serde(rename = "match")]
    tag: Option<TagMatch>,
    /// A topic that is missing, and that the caller could create, is waited for.
    wait_for_topic: Option<bool>,
}

/// How a watch delivers, with the defaults and clamps applied.
// Sessions hold this as JSON: a field added later needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WatchOptions {
    /// The nodes whose records are skipped.
    pub nodes: Vec<String>,
    pub limit: u64,
    pub max_batch_bytes: u64,
    pub heartbeat_ms: u64,
    pub include_data: bool,
    pub include_meta: bool,
    pub include_tags: bool,
    pub consistency: Consistency,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<TagMatch>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wait_for_topic: bool,
}

impl WatchRequest {
    /// The topics by name, and where each begins.
    pub fn topics(&self) -> Result<Vec<Watched<'_>>, ApiError> {
        if self.topics.is_empty() {
            return Err(ApiError::invalid("topics must name at least one topic"));
        } else if self.tag.is_some() && self.topics.values().any(|it| it.0.group.is_some()) {
            return Err(ApiError::invalid(NO_MATCH_IN_GROUP));
        }
        self.topics.iter().map(|(name, topic)| topic.0.of(name)).collect()
    }

    pub fn options(&self) -> WatchOptions {
        WatchOptions {
            nodes: self.node.as_ref().map(|nodes| nodes.0.clone()).unwrap_or_default(),
            limit: page_limit(self.limit),
            max_batch_bytes: page_bytes(self.max_batch_bytes.or(Some(Whole(256 << 10)))),
            heartbeat_ms: self.heartbeat_ms.map_or(15_000, |ms| ms.0.clamp(1000, 60_000)),
            include_data: self.include_data.unwrap_or(true),
            include_meta: self.include_meta.unwrap_or(true),
            include_tags: self.include_tags.unwrap_or(false),
            consistency: self.consistency.unwrap_or_default(),
            tag: self.tag.clone(),
            wait_for_topic: self.wait_for_topic.unwrap_or(false),
        }
    }
}

/// The id of a watch's event, from the cursor of each of its topics.
pub fn event_id(cursors: &BTreeMap<impl Serialize, Seq>) -> String {
    BASE64.encode(serde_json::to_vec(cursors).unwrap_or_default())
}

pub fn parse_event_id(id: &[u8]) -> Result<BTreeMap<String, Seq>, ApiError> {
    let json = BASE64.decode(str::from_utf8(id).unwrap_or("?").trim_end_matches('=')).ok();
    (json.and_then(|json| serde_json::from_slice(&json).ok()))
        .ok_or_else(|| ApiError::invalid("Last-Event-ID is not the id of a watch's event"))
}
