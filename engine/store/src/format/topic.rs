//! What is stored of a topic, apart from its records.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use topics_protocol::{Reason, Seq};

use super::ids::{KeyHash, ShortKeyHash, TopicId};
use super::span::Totals;

/// Where a topic stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredMarks {
    pub origin: Seq,
    pub floor: Seq,
    pub head: Seq,
    pub live: Totals,
    pub last_ts: u64,
}

/// A range of seqs that was lost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredGap {
    pub gap_from: Seq,
    pub gap_to: Seq,
    pub reason: StoredReason,
    pub missed_estimate: u64,
    pub first_ts: u64,
    pub last_ts: u64,
    pub written_from_ts: u64,
    pub written_to_ts: u64,
}

/// What a deleted topic leaves for the next one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredDeletedTopic {
    pub floor: Seq,
    pub head: Seq,
    pub records: u64,
}

/// An append that had an idempotency key, as format 1 stored it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredKeyedWrite {
    pub hash: KeyHash,
    pub first_seq: Seq,
    pub count: u64,
    pub ts: u64,
}

/// An append that had an idempotency key. Its first seq and its time are steps from those before it in its
/// list, which begins at zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredKey {
    pub hash: ShortKeyHash,
    pub seq_step: u64,
    pub count: u64,
    pub ts_step: u64,
}

/// An append that a sidecar may send again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredReceipt {
    pub producer: u128,
    pub number: u64,
    pub answered_below: u64,
    pub topic: TopicId,
    pub first_seq: Seq,
    pub last_seq: Seq,
    pub created: bool,
}

/// A reason is stored as its position in this list, whatever order the API declares them in.
const REASONS: [Reason; 9] = [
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StoredReason(pub Reason);

impl From<Reason> for StoredReason {
    fn from(reason: Reason) -> Self {
        StoredReason(reason)
    }
}

impl From<StoredReason> for Reason {
    fn from(stored: StoredReason) -> Self {
        stored.0
    }
}

impl Serialize for StoredReason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match REASONS.iter().position(|reason| *reason == self.0) {
            Some(position) => serializer.serialize_u32(position as u32),
            None => Err(ser::Error::custom("the format has no number for this reason")),
        }
    }
}

impl<'de> Deserialize<'de> for StoredReason {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let reason = REASONS.get(u32::deserialize(deserializer)? as usize);
        reason.copied().map(StoredReason).ok_or_else(|| de::Error::custom("an unknown reason"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::codec;

    #[test]
    fn every_reason_of_the_api_is_stored_as_one_byte_and_reads_back() {
        for &reason in Reason::ALL {
            let mut bytes = Vec::new();
            codec::encode_into(&mut bytes, &StoredReason(reason));
            assert_eq!(bytes.len(), 1);
            assert_eq!(codec::take(&mut &bytes[..]), Ok(StoredReason(reason)));
        }
        assert!(codec::take::<StoredReason>(&mut &[REASONS.len() as u8][..]).is_err());
    }
}
