//! The number that gives a record its place in a topic.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A record's place in its topic. The first record is 1; 0 is the cursor before it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Seq(pub u64);

impl Seq {
    pub const ZERO: Seq = Seq(0);

    pub fn plus(self, count: u64) -> Seq {
        Seq(self.0.saturating_add(count))
    }

    pub fn next(self) -> Seq {
        self.plus(1)
    }

    pub fn previous(self) -> Seq {
        Seq(self.0.saturating_sub(1))
    }

    /// How many seqs lie above `cursor`, up to and including this one.
    pub fn since(self, cursor: Seq) -> u64 {
        self.0.saturating_sub(cursor.0)
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
