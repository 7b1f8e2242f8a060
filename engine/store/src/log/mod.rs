//! The write-ahead log that all topics share: queueing frames, writing them, and reading them back.
//!
//! The layout of a frame is in `format/frame.rs`.

mod queue;
mod replay;
mod salvage;
mod sync_marker;
mod writer;

pub(crate) use self::queue::{LogQueue, Urgency};
pub(crate) use self::replay::{Replayed, replay_log};
pub(crate) use self::salvage::salvage_log;
pub(crate) use self::sync_marker::{read_sync_marker, write_sync_marker};
pub(crate) use self::writer::{LogWriter, Segment};
