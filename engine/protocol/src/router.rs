//! The config, the request and the state of a router.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiError, Seq, TagMatch, Whole, check_name};

/// Stored and echoed. Between topics on disk, either one forwards exactly once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Guarantee {
    #[default]
    AtLeastOnce,
    ExactlyOnce,
}

/// A router's whole config, as replies echo it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RouterConfig {
    pub source: String,
    pub dest: String,
    pub preserve_node: bool,
    pub preserve_tag: bool,
    pub create_dest: bool,
    pub filter: Option<TagMatch>,
    pub allow_cycle: bool,
    pub guarantee: Guarantee,
}

impl RouterConfig {
    /// The default config between two topics.
    pub fn between(source: &str, dest: &str) -> Self {
        RouterConfig {
            source: source.into(),
            dest: dest.into(),
            preserve_node: true,
            preserve_tag: true,
            create_dest: true,
            filter: None,
            allow_cycle: false,
            guarantee: Guarantee::default(),
        }
    }
}

/// The body of `PUT /v0/routers/:r`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouterRequest {
    #[schemars(pattern(crate::NAME_PATTERN))]
    source: String,
    #[schemars(pattern(crate::NAME_PATTERN))]
    dest: String,
    preserve_node: Option<bool>,
    preserve_tag: Option<bool>,
    create_dest: Option<bool>,
    filter: Option<TagMatch>,
    allow_cycle: Option<bool>,
    guarantee: Option<Guarantee>,
    /// A new router copies the records above this seq, instead of only later ones.
    from_seq: Option<Whole<u64>>,
}

impl RouterRequest {
    pub fn backfill_above(&self) -> Option<Seq> {
        self.from_seq.map(|seq| Seq(seq.0))
    }

    /// Fills in the defaults.
    pub fn resolve(self) -> Result<RouterConfig, ApiError> {
        check_name("source", &self.source)?;
        check_name("dest", &self.dest)?;
        let base = RouterConfig::between(&self.source, &self.dest);
        Ok(RouterConfig {
            preserve_node: self.preserve_node.unwrap_or(base.preserve_node),
            preserve_tag: self.preserve_tag.unwrap_or(base.preserve_tag),
            create_dest: self.create_dest.unwrap_or(base.create_dest),
            filter: self.filter,
            allow_cycle: self.allow_cycle.unwrap_or(base.allow_cycle),
            guarantee: self.guarantee.unwrap_or(base.guarantee),
            ..base
        })
    }
}

/// The reply to `GET /v0/routers/:r`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RouterState {
    pub router: String,
    #[serde(flatten)]
    pub config: RouterConfig,
    pub forwarded_total: u64,
    /// The source's records above this seq are still to be looked at.
    pub cursor: Seq,
    /// How many those are.
    pub lag: u64,
    /// Why it cannot go on, while it cannot.
    pub paused: Option<String>,
}

impl RouterState {
    pub fn new(router: &str, config: RouterConfig) -> Self {
        let router = router.to_owned();
        RouterState { router, config, forwarded_total: 0, cursor: Seq::ZERO, lag: 0, paused: None }
    }
}
