//! The storage engine of topics: one group-committed log, immutable data files and a manifest.
//!
//! A [`Store`] starts no threads. Requests change its state and queue log frames; the step
//! functions ([`Store::commit`], [`Store::flush`] and the others) do the writing. [`Workers`]
//! calls them in the background, and a test can call them in any order it likes.

#[macro_use]
mod format;

pub mod archive;
mod core;
mod data;
mod events;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod jobs;
mod limits;
mod log;
pub mod offline;
mod platform;
mod retention;
mod routers;
mod topic;
mod watches;

#[doc(hidden)]
pub use self::core::holds_store_lock;
pub use self::core::{Change, Options, Statistics, StorageError, Store, Ticket, Workers};
pub use self::events::Listener;
pub use self::format::{Batch, Due, Record};
pub use self::jobs::{
    Cancel, Claim, Claimed, Delivery, GroupError, Holding, Output, Pool, PreviousReply, QueueError,
    Settle, Settled, Settlement, Written,
};
pub use self::limits::Creator;
pub use self::platform::{
    Clock, Disk, DiskFile, OsDisk, Space, SteadyClock, SystemClock, UptimeClock,
};
pub use self::retention::{Remove, Removed};
pub use self::routers::{InTransit, Route, RouterError};
pub use self::topic::{
    Append, AppendError, Appended, Bounds, Configure, ConfigureError, Configured, Conflict,
    Counters, DeleteError, Deleted, Gap, Page, Read, ReadError,
};
pub use self::watches::{Cursors, FoundSession, OpenSession, SESSION_TTL_MS, SessionError};
