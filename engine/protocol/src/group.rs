//! The requests and the state of a group.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::check_dead_letter;
use crate::queue::clamp_lease;
use crate::{ApiError, Seq, Start, Whole};

/// A group's whole config. Where a field is null, the topic's holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct GroupConfig {
    pub lease_ms: Option<u64>,
    pub max_deliveries: Option<u64>,
    pub dead_letter: Option<String>,
    /// Whether a manifest owns it, and so forgets it when it is no longer listed.
    pub declared: bool,
}

/// The body of `PUT /v0/topics/:t/groups/:g`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupRequest {
    /// Where a new group starts. One that exists keeps its place.
    start: Option<Start>,
    lease_ms: Option<Whole<u64>>,
    max_deliveries: Option<Whole<u64>>,
    #[schemars(pattern(crate::NAME_PATTERN))]
    dead_letter: Option<String>,
    declared: Option<bool>,
}

impl GroupRequest {
    /// Applies the defaults and clamps, for a group on `topic`.
    pub fn resolve(self, topic: &str) -> Result<(GroupConfig, Start), ApiError> {
        check_dead_letter(self.dead_letter.as_deref(), topic)?;
        let config = GroupConfig {
            lease_ms: self.lease_ms.map(|lease| clamp_lease(lease.0)),
            max_deliveries: self.max_deliveries.map(|max| max.0),
            dead_letter: self.dead_letter,
            declared: self.declared.unwrap_or(false),
        };
        Ok((config, self.start.unwrap_or_default()))
    }
}

/// The body of a group's `commit`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitRequest {
    /// The group is done with everything up to this seq.
    seq: Whole<u64>,
}

impl CommitRequest {
    pub fn seq(&self) -> Seq {
        Seq(self.seq.0)
    }
}

/// The body of a group's `seek`. It takes one of its fields.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SeekRequest {
    start: Option<Start>,
    /// The new cursor.
    #[serde(alias = "seq")]
    from_seq: Option<Whole<u64>>,
    from_ts: Option<Whole<u64>>,
}

impl SeekRequest {
    pub fn start(&self) -> Result<Start, ApiError> {
        match (self.start, self.from_seq, self.from_ts) {
            (Some(start), None, None) => Ok(start),
            (None, Some(seq), None) => Ok(Start::Above(Seq(seq.0))),
            (None, None, Some(ts)) => Ok(Start::At(ts.0)),
            _ => Err(ApiError::invalid("a seek takes one of start, from_seq and from_ts")),
        }
    }
}

/// The reply to `GET /v0/topics/:t/groups/:g`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupState {
    pub topic: String,
    pub group: String,
    /// Everything up to here is settled.
    pub cursor: Seq,
    /// The live records that it has not settled, pending ones included.
    pub lag: u64,
    /// The records that were claimed and not yet acked.
    pub pending: u64,
    /// The records that went before it had settled them.
    pub lost_records: u64,
    /// How often it began to lose. A crash counts here, with no known records.
    pub gaps: u64,
    pub last_loss_ts: Option<u64>,
    pub dead_lettered: u64,
    pub last_seen_ts: Option<u64>,
    /// When its oldest unsettled record is expected to go, if one is at risk.
    pub seconds_to_loss: Option<f64>,
    /// How far that record is on its way out, from 0 to 1: its age over the TTL, or what follows it over a cap.
    pub retention_used: Option<f64>,
    #[serde(flatten)]
    pub config: GroupConfig,
}

/// A record that a group's worker has claimed and not acked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PendingJob {
    pub seq: Seq,
    /// Null after a nack.
    pub holder: Option<String>,
    /// When it can be claimed again.
    pub deadline: u64,
    pub deliveries: u64,
}
