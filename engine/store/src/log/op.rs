use serde::{Deserialize, Serialize};
use topics_protocol::{Reason, Seq};

use crate::records::Totals;
use crate::state::{Grave, Job, KeyHash, Seqs, StoredConfig, TopicId};

/// One change to the store's state. Ops record decisions, not requests, so replaying them needs
/// neither the clock nor a data file.
// Stored by position in this list: add new variants at the end, and never change an old one.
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
        grave: Grave,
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
    /// The records up to `through` are gone, and `left` remain.
    Evict {
        topic: TopicId,
        head: Seq,
        through: Seq,
        left: Totals,
        reason: Reason,
        ts: u64,
    },
    /// The head moves to `through`, over seqs that may have been issued.
    Jump {
        topic: TopicId,
        through: Seq,
        reason: Reason,
        ts: u64,
    },
    /// These records were deleted, and `left` remain.
    Remove {
        topic: TopicId,
        head: Seq,
        seqs: Seqs,
        left: Totals,
        ts: u64,
    },
    /// These jobs were acked or became dead letters, and `left` remain. Nothing is erased for it.
    Settle {
        topic: TopicId,
        head: Seq,
        seqs: Seqs,
        left: Totals,
        dead_letters: u64,
    },
    /// These jobs now stand so, and a claim has reported the losses up to `told_through`.
    Lease {
        topic: TopicId,
        jobs: Vec<(Seq, Job)>,
        told_through: Option<Seq>,
    },
}
