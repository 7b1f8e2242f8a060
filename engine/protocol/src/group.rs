//! The requests and the state of a group.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::check_dead_letter;
use crate::queue::{Outputs, check_backoff, clamp_lease, has_outputs};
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
    // These are left out when null, so that an older engine takes what a newer operator sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_backoff_ms: Option<u64>,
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
    ordered: Option<bool>,
    fair: Option<bool>,
    backoff_ms: Option<Whole<u64>>,
    max_backoff_ms: Option<Whole<u64>>,
}

impl GroupRequest {
    /// Applies the defaults and clamps, for a group on `topic`.
    pub fn resolve(self, topic: &str) -> Result<(GroupConfig, Start), ApiError> {
        check_dead_letter(self.dead_letter.as_deref(), topic)?;
        check_backoff(self.backoff_ms, self.max_backoff_ms)?;
        let config = GroupConfig {
            lease_ms: self.lease_ms.map(|lease| clamp_lease(lease.0)),
            max_deliveries: self.max_deliveries.map(|max| max.0),
            dead_letter: self.dead_letter,
            declared: self.declared.unwrap_or(false),
            ordered: self.ordered,
            fair: self.fair,
            backoff_ms: self.backoff_ms.map(|ms| ms.0),
            max_backoff_ms: self.max_backoff_ms.map(|ms| ms.0),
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
    /// Nothing happens unless this is the group's cursor.
    expect_cursor: Option<Whole<u64>>,
    /// Records to append, together with the commit or not at all.
    #[schemars(skip)]
    append: Option<Outputs>,
}

impl CommitRequest {
    pub fn expect_cursor(&self) -> Option<Seq> {
        self.expect_cursor.map(|seq| Seq(seq.0))
    }

    /// Whether it has anything in `append`, which the engine reads as it does an append's body.
    pub fn appends(&self) -> Result<bool, ApiError> {
        has_outputs(self.append.as_ref())
    }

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
    /// For a group that protect_unread waits for: how much of a cap its unsettled records fill, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap_used: Option<f64>,
    #[serde(flatten)]
    pub config: GroupConfig,
}

/// A job that was claimed and not acked, or one that is scheduled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PendingJob {
    pub seq: Seq,
    /// Null after a nack, and for a scheduled job.
    pub holder: Option<String>,
    /// When it can be claimed again.
    pub deadline: u64,
    pub deliveries: u64,
}
