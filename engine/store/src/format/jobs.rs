//! What is stored of queues and groups.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::{GroupConfig, Seq};

use super::config::StoredConfig;
use super::seqs::SeqSet;
use super::topic::StoredGap;

/// A job that has been handed out and is not yet finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredJob {
    pub deliveries: u64,
    pub size_bytes: Option<u64>,
    pub due_ms: u64,
    pub holder: Option<StoredLeaseHolder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredLeaseHolder {
    pub node: Arc<str>,
    pub lease: u128,
}

/// What a job's last nack said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredFailure {
    pub reason: Option<Arc<str>>,
    /// Whether it is to go to the dead letter, however few deliveries it has had.
    pub is_final: bool,
}

/// What a queue or a group has lost in its life.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredLossCount {
    pub records: u64,
    pub gaps: u64,
    pub last_ts: u64,
}

/// The lease table of a queue or a group, and the losses that no claim has reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredQueue {
    pub dead_lettered: u64,
    pub unreported: Vec<StoredGap>,
    pub jobs: Vec<(Seq, StoredJob)>,
    pub unclaimed_above: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredGroup {
    pub name: Arc<str>,
    pub config: StoredConfig<GroupConfig>,
    pub queue: StoredQueue,
    pub lost: StoredLossCount,
    pub last_seen_ts: Option<u64>,
}

/// What an op does to a group.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum GroupChange {
    /// Makes the group if it is missing. A seek in the same frame then places it.
    Configure(StoredConfig<GroupConfig>),
    /// Puts the cursor here, and forgets what was pending.
    Seek(Seq),
    /// Finishes every record up to here.
    Commit(Seq),
    /// These jobs were acked or became dead letters.
    Finish {
        seqs: SeqSet,
        dead_letters: u64,
    },
    Delete,
    // From format 2 on.
    /// The group is new here, but may have been lost in this gap, and is counted as having lost it.
    CountLoss(StoredGap),
}

/// How far a tombstone has come on its way to a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum TombstoneStep {
    /// A claim's reply carries it.
    Given(StoredGap),
    /// The tombstone that ends at this seq has reached a worker.
    Confirmed(Seq),
}
