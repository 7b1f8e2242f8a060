//! The store itself: its lock, its catalog of topics, and the steps that make changes durable.
//!
//! A request changes the state in memory and queues a frame for the log. The steps here write it:
//! `commit` syncs the log, and `flush` moves records into data files and writes a checkpoint.
//! `recover` reads all of that back. Start with `lock.rs`, which has the rules that every feature
//! keeps.

mod apply;
mod catalog;
mod checkpoint;
mod commit;
mod copying;
mod error;
mod flush;
mod load;
mod lock;
mod low_priority;
mod manifest;
mod options;
mod progress;
mod recover;
mod retire;
mod self_check;
mod state;
mod statistics;
mod store;
mod sweep;
mod wake;
mod workers;

pub(crate) use self::apply::LoggedAt;
pub(crate) use self::catalog::Catalog;
#[cfg(any(fuzzing, test))]
pub(crate) use self::checkpoint::load_checkpoint;
pub(crate) use self::error::During;
pub use self::error::StorageError;
pub(crate) use self::load::{Loaded, replay_op};
pub(crate) use self::lock::StateGuard;
pub(crate) use self::lock::TOPICS_PER_LOCK;
pub use self::lock::holds_store_lock;
pub(crate) use self::manifest::{draft_manifest, list_extents, read_manifest, replace_manifest};
pub use self::options::Options;
pub use self::progress::{Change, Ticket};
pub(crate) use self::progress::{Milestone, Waiters};
pub(crate) use self::recover::{initialize, random_id};
pub(crate) use self::state::State;
pub use self::statistics::Statistics;
pub use self::store::Store;
pub use self::workers::Workers;
