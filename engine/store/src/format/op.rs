//! The ops that the log holds. Every change to the stored state is one of these.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::Seq;

use super::config::StoredConfig;
use super::ids::{KeyHash, TopicId};
use super::jobs::{GroupChange, StoredFailure, StoredJob, TombstoneStep};
use super::owners::OwnedItem;
use super::routers::{Losses, Origins, StoredRouter};
use super::seqs::SeqSet;
use super::span::Totals;
use super::topic::{StoredDeletedTopic, StoredReason, StoredReceipt};
use super::watches::StoredSession;

/// One change to the store's state. Ops record decisions, not requests, so replaying them needs
/// neither the clock nor a data file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Op<'a> {
    Create {
        topic: TopicId,
        name: &'a str,
        config: StoredConfig,
        ts: u64,
    },
    Configure {
        topic: TopicId,
        config: StoredConfig,
        ts: u64,
    },
    Delete {
        topic: TopicId,
        remains: StoredDeletedTopic,
        ts: u64,
    },
    Append {
        topic: TopicId,
        first_seq: Seq,
        ts: u64,
        totals: Totals,
        key: Option<KeyHash>,
        #[serde(with = "serde_bytes")]
        encoded: &'a [u8],
    },
    /// Seqs up to `through` may be issued before their records are synced. With `through` at the
    /// head, the topic is clean. `head` is all that the log learns of an `ephemeral` topic's writes.
    Reserve {
        topic: TopicId,
        head: Seq,
        through: Seq,
    },
    /// The records up to `through` are gone, and `left` remain. Their times lay within `written`.
    Evict {
        topic: TopicId,
        head: Seq,
        through: Seq,
        left: Totals,
        reason: StoredReason,
        written: (u64, u64),
        ts: u64,
    },
    /// The head moves to `through`, over seqs that may have been issued.
    Jump {
        topic: TopicId,
        through: Seq,
        reason: StoredReason,
        ts: u64,
    },
    /// These records were deleted, and `left` remain.
    Remove {
        topic: TopicId,
        head: Seq,
        seqs: SeqSet,
        left: Totals,
        ts: u64,
    },
    /// These jobs were acked or became dead letters, and `left` remain. Nothing is erased for it.
    Finish {
        topic: TopicId,
        head: Seq,
        seqs: SeqSet,
        left: Totals,
        dead_letters: u64,
    },
    /// These jobs of the queue or a group now stand so. In format 1, a claim has also reported the
    /// losses up to `told_through`.
    Lease {
        topic: TopicId,
        head: Seq,
        #[serde(borrow)]
        group: Option<&'a str>,
        jobs: Vec<(Seq, StoredJob)>,
        told_through: Option<Seq>,
    },
    /// A router is new, or replaces the one of its name.
    Route(StoredRouter),
    Unroute {
        router: &'a str,
    },
    /// The router has dealt with its source up to `cursor`, by making so many copies. `origins`
    /// names them if the destination checks for repeats.
    Forward {
        router: &'a str,
        cursor: Seq,
        records: u64,
        origins: Origins,
    },
    /// This seq stands for records that a router's source lost, of which `missed` are known.
    Trim {
        topic: TopicId,
        seq: Seq,
        missed: u64,
        losses: Losses,
        ts: u64,
    },
    Watch(StoredSession),
    Unwatch {
        id: u128,
    },
    Group {
        topic: TopicId,
        head: Seq,
        group: &'a str,
        change: GroupChange,
    },
    /// The append in this frame was this attempt of a sidecar's.
    Receipt(StoredReceipt),
    // From format 2 on.
    /// No topic of this name was lost, whatever a restore or a repair has left unknown.
    NotLost {
        name: &'a str,
    },
    /// A tombstone of the queue or a group is on its way to a worker, or has arrived.
    Tell {
        topic: TopicId,
        #[serde(borrow)]
        group: Option<&'a str>,
        step: TombstoneStep,
    },
    /// What this frame makes counts towards this caller's share of the limits.
    Own {
        item: OwnedItem,
        owner: Arc<str>,
    },
    /// After a failover: any topic that the store does not know may have issued seqs up to `through`.
    HeadsUnknown {
        through: Seq,
        reason: StoredReason,
    },
    /// These jobs, which this frame appends, are not due yet. Their records say when they are.
    Schedule {
        topic: TopicId,
        head: Seq,
        seqs: SeqSet,
    },
    /// The time of these scheduled jobs has come.
    Due {
        topic: TopicId,
        head: Seq,
        seqs: SeqSet,
    },
    /// What the nack in this frame said of these jobs, in place of what any earlier one did.
    Fail {
        topic: TopicId,
        #[serde(borrow)]
        group: Option<&'a str>,
        seqs: SeqSet,
        failure: Option<StoredFailure>,
    },
}

impl Op<'_> {
    /// The topic that it belongs to and that topic's head just before, if it says so.
    pub fn head_before(&self) -> Option<(TopicId, Seq)> {
        match *self {
            Op::Append { topic, first_seq: seq, .. } | Op::Trim { topic, seq, .. } => {
                Some((topic, seq.previous()))
            }
            Op::Reserve { topic, head, .. }
            | Op::Evict { topic, head, .. }
            | Op::Remove { topic, head, .. }
            | Op::Finish { topic, head, .. }
            | Op::Lease { topic, head, .. }
            | Op::Schedule { topic, head, .. }
            | Op::Due { topic, head, .. }
            | Op::Group { topic, head, .. } => Some((topic, head)),
            _ => None,
        }
    }
}
