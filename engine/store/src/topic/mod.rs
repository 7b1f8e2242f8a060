//! Topics: making them, appending to them and reading them.
//!
//! A topic's seqs run from its *origin* to its *head*. The *floor* is the seq just before the
//! oldest live record. Each seq is a live record, was removed on purpose, or lies in a *gap*, which
//! readers are told of with a tombstone.

mod add;
mod append;
mod ceiling;
mod configure;
mod counters;
mod deleted;
mod error;
mod expect;
mod extents;
mod gaps;
mod history;
mod idempotency;
mod idle;
mod inspect;
mod invariants;
mod lifecycle;
mod live_filter;
mod liveness;
mod read;
mod receipts;
mod reservation;
mod state;
mod stored;
mod tag_filter;
mod tags;
mod visibility;
mod window;
mod write_rate;

pub(crate) use self::add::{AppendIdentity, Staged};
pub(crate) use self::append::Frame;
pub use self::append::{Append, Appended};
pub(crate) use self::ceiling::seq_ceiling;
pub use self::configure::{Configure, Configured, Deleted};
pub use self::counters::Counters;
pub(crate) use self::deleted::DeletedTopics;
pub use self::error::{AppendError, ConfigureError, DeleteError, ReadError};
pub use self::expect::Conflict;
pub use self::gaps::Gap;
pub(crate) use self::history::Chunks;
pub(crate) use self::idempotency::KeyedWrite;
pub(crate) use self::inspect::page_start;
pub(crate) use self::invariants::subtract_live;
pub(crate) use self::live_filter::LiveFilter;
pub use self::read::{Page, Read};
pub(crate) use self::receipts::{Receipt, Receipts};
pub(crate) use self::state::{Marks, Topic};
pub(crate) use self::stored::TopicCheckpoint;
pub(crate) use self::visibility::Safety;
pub use self::window::Bounds;
