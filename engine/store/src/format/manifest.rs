//! The manifest holds all of the state but the records, as of one position in the log.
//!
//! The file is a magic, a CRC-32C of the rest (u32), the format version (u32), a [`ManifestHeader`]
//! and then entries. The first three are the same in every format, so any version of the engine can
//! refuse a newer manifest by name.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};
use topics_protocol::Seq;

use super::config::StoredConfig;
use super::extent::Placement;
use super::ids::{Position, StoreId, TopicId};
use super::jobs::{StoredFailure, StoredGroup, StoredLossCount, StoredQueue};
use super::owners::OwnedItem;
use super::routers::{StoredArrivals, StoredRouter};
use super::seqs::SeqSet;
use super::topic::{
    StoredDeletedTopic, StoredGap, StoredKey, StoredKeyedWrite, StoredMarks, StoredReason,
    StoredReceipt,
};
use super::watches::StoredSession;
use super::{FORMAT_VERSION, codec};

const MAGIC: &[u8] = b"topicsMF";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ManifestHeader {
    pub store: StoreId,
    /// The log below this position is not needed.
    pub log_start: Position,
    pub next_topic: TopicId,
    pub next_file: u64,
    /// The highest head of the deleted topics whose names have been forgotten.
    pub forgotten_head: Seq,
    /// After a restore or a repair: a seq that any topic may have reached, and why that is unknown.
    pub unknown_heads: Option<(Seq, StoredReason)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    File {
        number: u64,
        stamp: u64,
        size_bytes: u64,
    },
    DeletedTopic {
        name: Arc<str>,
        remains: StoredDeletedTopic,
    },
    /// Holds for the topics that follow, since many topics usually share one config.
    Config(StoredConfig),
    Topic {
        id: TopicId,
        name: Arc<str>,
        marks: StoredMarks,
        reserved: Seq,
    },
    /// Some delete since this time is not yet erased.
    Unerased {
        since_ms: u64,
    },
    // These six belong to the last topic.
    Removed {
        seqs: SeqSet,
        unerased: bool,
    },
    Gap(StoredGap),
    Extent {
        file: u64,
        placement: Placement,
    },
    Key(StoredKeyedWrite),
    Queue(StoredQueue),
    Group(StoredGroup),
    // These four follow the topics.
    Router(StoredRouter),
    Arrived {
        dest: TopicId,
        arrivals: StoredArrivals,
    },
    Session(StoredSession),
    Receipt(StoredReceipt),
    // From format 2 on.
    /// Belongs to the last topic, which is a queue.
    QueueLost(StoredLossCount),
    /// A tombstone that is on its way to a worker. It follows the last topic's queue and groups.
    Unconfirmed {
        group: Option<Arc<str>>,
        gap: StoredGap,
    },
    /// The last topic's `source_trim` gaps of which only the seq is kept.
    OldTrims(SeqSet),
    /// What one caller has made. These come last.
    Owned {
        owner: Arc<str>,
        items: Vec<OwnedItem>,
    },
    /// A topic of this name has stopped awaiting the archive, or was deleted, and the archive may not know yet.
    AwaitEnding {
        name: Arc<str>,
    },
    /// The jobs of the last topic's queue or group that later ones have overtaken, and that were never handed out.
    Waiting {
        group: Option<Arc<str>>,
        passed: SeqSet,
        scheduled: SeqSet,
    },
    /// What the last nack said of one of its jobs.
    Failure {
        group: Option<Arc<str>>,
        seq: Seq,
        failure: StoredFailure,
    },
    /// Some of the last topic's idempotency keys, oldest first. It takes the place of `Key`.
    Keys(Vec<StoredKey>),
}

/// Encodes a manifest, an entry at a time. One with millions of keys is never in memory whole.
pub(crate) struct ManifestEncoder {
    untaken: Vec<u8>,
    checksum: Digest,
}

impl ManifestEncoder {
    /// Where the bytes go that [`Self::take`] gives.
    pub const BODY_OFFSET: u64 = MAGIC.len() as u64 + 4;

    pub fn new(header: &ManifestHeader) -> Self {
        let mut untaken = FORMAT_VERSION.to_le_bytes().to_vec();
        codec::encode_into(&mut untaken, header);
        ManifestEncoder { untaken, checksum: Digest::new(CrcAlgorithm::Crc32Iscsi) }
    }

    /// Returns how many bytes are now to be taken.
    pub fn put(&mut self, entry: &Entry) -> usize {
        codec::encode_into(&mut self.untaken, entry);
        self.untaken.len()
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.checksum.update(&self.untaken);
        std::mem::take(&mut self.untaken)
    }

    /// The file's first bytes, once all the others have been taken.
    pub fn finish(self) -> Vec<u8> {
        [MAGIC, &(self.checksum.finalize() as u32).to_le_bytes()].concat()
    }
}

/// Fills in this format's version, and the checksum.
pub(crate) fn seal_manifest(bytes: &mut [u8]) {
    let (checksum, checked) = bytes[MAGIC.len()..].split_at_mut(4);
    (&mut *checked).put_u32_le(FORMAT_VERSION);
    checksum.copy_from_slice(&crc_fast::crc32_iscsi(checked).to_le_bytes());
}

/// Why some bytes cannot be read as a manifest.
pub(crate) enum BadManifest {
    Corrupt(String),
    NewerFormat(u32),
}

impl From<String> for BadManifest {
    fn from(problem: String) -> Self {
        BadManifest::Corrupt(problem)
    }
}

/// Decodes a manifest, an entry at a time.
pub(crate) struct ManifestDecoder<'a> {
    pub version: u32,
    pub header: ManifestHeader,
    rest: &'a [u8],
}

impl<'a> ManifestDecoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, BadManifest> {
        let Some(mut rest) = bytes.strip_prefix(MAGIC).filter(|rest| rest.len() >= 8) else {
            return Err(BadManifest::Corrupt("it is not a topics manifest".into()));
        };
        if rest.get_u32_le() != crc_fast::crc32_iscsi(rest) {
            return Err(BadManifest::Corrupt("the checksum does not match".into()));
        }
        let version = rest.get_u32_le();
        if !(1..=FORMAT_VERSION).contains(&version) {
            return Err(BadManifest::NewerFormat(version));
        }
        let header = codec::take(&mut rest)?;
        Ok(ManifestDecoder { version, header, rest })
    }

    /// `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, String> {
        if self.rest.is_empty() { Ok(None) } else { codec::take(&mut self.rest).map(Some) }
    }
}
