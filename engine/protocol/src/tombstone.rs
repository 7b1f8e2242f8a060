//! How a reader is told of records that it will not get, and why they went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Seq;

/// Why a range of seqs cannot be read.
// Data directories hold a reason by its position in this list: add new ones at the end.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Evicted by `cap_records` or `cap_bytes`.
    Cap,
    /// Outlived `ttl_ms`.
    Ttl,
    /// Adjacent gaps with different reasons.
    Mixed,
    /// Held by a deleted topic of this name.
    Recreated,
    /// An `ephemeral` topic's records, gone with the process.
    Restart,
    /// Possibly acknowledged before an unclean stop.
    Crash,
    /// Stands for records that a router's source lost before they were forwarded.
    SourceTrim,
    /// Possibly issued after the backup was taken, or on a lost volume.
    Restored,
    /// Unreadable, and given up by a repair.
    Corrupt,
}

impl Reason {
    pub const ALL: &[Reason] = &[
        Reason::Cap,
        Reason::Ttl,
        Reason::Mixed,
        Reason::Recreated,
        Reason::Restart,
        Reason::Crash,
        Reason::SourceTrim,
        Reason::Restored,
        Reason::Corrupt,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Reason::Cap => "cap",
            Reason::Ttl => "ttl",
            Reason::Mixed => "mixed",
            Reason::Recreated => "recreated",
            Reason::Restart => "restart",
            Reason::Crash => "crash",
            Reason::SourceTrim => "source_trim",
            Reason::Restored => "restored",
            Reason::Corrupt => "corrupt",
        }
    }

    /// The reason of a range made of two adjacent gaps.
    pub fn joined(self, other: Reason) -> Reason {
        if self == other { self } else { Reason::Mixed }
    }
}

/// Tells a reader which seqs it asked for and will not get. The range is inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tombstone {
    pub gap_from: Seq,
    pub gap_to: Seq,
    pub reason: Reason,
    /// How many records are known to be lost in the range.
    pub missed_estimate: u64,
    /// Where reading continues.
    pub earliest_seq: Seq,
    pub head_seq: Seq,
}
