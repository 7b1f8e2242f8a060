//! The numbers and hashes by which stored things refer to one another.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Tells one store's files from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoreId(pub u64);

/// A count of all the log bytes that a store has ever had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position(pub u64);

impl Position {
    pub fn plus(self, bytes: usize) -> Position {
        Position(self.0 + bytes as u64)
    }

    pub fn since(self, earlier: Position) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// Names one life of a topic: a re-created topic has a new id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TopicId(pub u64);

impl TopicId {
    pub fn next(self) -> TopicId {
        TopicId(self.0.saturating_add(1))
    }
}

/// The first half of an idempotency key's SHA-256. A weaker hash would let one write hide another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct KeyHash([u8; 16]);

impl KeyHash {
    pub fn bits(self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    pub fn short(self) -> ShortKeyHash {
        ShortKeyHash(std::array::from_fn(|at| self.0[at]))
    }

    pub fn of(key: &[u8]) -> Self {
        let digest = Sha256::digest(key);
        KeyHash(std::array::from_fn(|at| digest[at]))
    }
}

/// What is remembered of a [`KeyHash`]. Among a topic's millions, a new key is mistaken for an old one less
/// than once in 10^22 writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ShortKeyHash([u8; 12]);
