//! The write-ahead log that all topics share.

mod queue;
mod replay;
mod salvage;
mod witness;
mod writer;

use serde::{Deserialize, Serialize};

pub(crate) use self::queue::{LogQueue, Urgency};
pub(crate) use self::replay::{Replayed, replay_log};
pub(crate) use self::salvage::salvage_log;
pub(crate) use self::witness::{WITNESS, read_witness, write_witness};
pub(crate) use self::writer::LogWriter;
use crate::platform::Numbered;

/// Each segment is named for the position at which it starts.
pub(crate) const SEGMENTS: Numbered = Numbered("log");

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
