//! How the operator looks after an engine's volume. Under an operator, an engine on a blank volume
//! makes no store until it is told how: it cannot know whether it stands in a lost one's place.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::archive::{ArchiveState, TakeOver};
use crate::sharing::Usage;

pub const MAX_DAMAGED_TOPICS: usize = 20;

/// The reply to `GET /v0/volume`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct VolumeState {
    /// Whether it is without a store, and so takes a [`StartOrder`].
    pub is_blank: bool,
    /// The order that it is working on, and why the last try failed. It tries again by itself.
    pub order: Option<StartOrder>,
    pub failure: Option<String>,
    /// The store's id, once it is open.
    pub store: Option<String>,
    /// From the order that made the store.
    pub replaces: Option<String>,
    /// Whether it has ever issued a seq.
    pub is_used: bool,
    /// The first 100 topics that the policy does not cover.
    pub orphans: Vec<String>,
    /// What all `cap_bytes` add up to, on disk and in memory, and what there is of the latter.
    pub cap_bytes: u64,
    pub ephemeral_cap_bytes: u64,
    pub max_ephemeral_bytes: u64,
    pub backup_has_failed: bool,
    /// Why the last backup failed, if it did.
    pub backup_failure: Option<String>,
    /// When the newest whole backup of this store was taken.
    pub last_backup_ts: Option<u64>,
    /// The first 20 topics in which a read or the scrub has met damage.
    pub damaged_topics: Vec<String>,
    /// Whether the scrub has read all data since the engine started, so that this list is whole.
    pub has_scrubbed_all: bool,
    /// Each limit that topics or callers share, and the volume as `volume_bytes`.
    pub limits: Vec<LimitUse>,
    /// Whether it knows of a whole backup of this store.
    pub is_backed_up: bool,
    /// Absent if the engine has no archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveState>,
    /// The claim that the engine was told it runs on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

/// How much of one limit is in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct LimitUse {
    pub limit: String,
    /// Zero if the limit is lifted.
    pub max: u64,
    pub used: u64,
    /// Who holds most of it, in words.
    pub holder: Option<String>,
}

impl From<Usage> for LimitUse {
    fn from(Usage { limit, max, used, largest }: Usage) -> Self {
        let holder = largest.map(|(holder, _)| holder.to_string());
        LimitUse { limit: limit.into(), max, used, holder }
    }
}

/// The body of `PUT /v0/volume`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StartOrder {
    /// The id of the store that was here before.
    pub replaces: Option<String>,
    /// Whether that one may have issued seqs, whose readers must then be told.
    pub was_used: bool,
    /// The first of these that has a backup is restored. With none listed, it starts empty.
    pub sources: Vec<Source>,
    /// With this, it continues the store `replaces` from its archive, and the other fields do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub take_over: Option<TakeOver>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Source {
    pub url: String,
    /// A backup's id, or the start of one.
    pub backup: String,
    pub credentials_dir: String,
    /// With this, the archive at `url` is restored as it was then, and not a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
}
