//! The storage engine of topics: one group-committed log, immutable data files and a manifest.
//!
//! A [`Store`] starts no threads. Requests change its state and queue log frames; the step
//! functions ([`Store::commit`], [`Store::flush`] and the others) do the writing. [`Workers`]
//! calls them in the background, and a test can call them in any order it likes.

mod codec;
mod courtesy;
mod data;
mod error;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod log;
mod manifest;
pub mod offline;
mod options;
mod platform;
mod progress;
mod records;
mod requests;
mod space;
mod state;
mod steps;
mod store;
mod turn;
mod workers;

pub use error::{
    AppendError, ConfigureError, DeleteError, GroupError, QueueError, ReadError, RouterError,
    SessionError, StorageError,
};
pub use options::Options;
pub use platform::{Clock, Disk, DiskFile, OsDisk, Space, SteadyClock, SystemClock, UptimeClock};
pub use progress::{Change, Ticket};
pub use records::{Batch, Record};
pub use requests::{
    Append, Appended, Configure, Configured, Deleted, Page, Read, Remove, Removed, Statistics,
};
pub use requests::{Bounds, Claim, Claimed, Creator, Delivery, Holding, Pool, Settle, Settled};
pub use requests::{FoundSession, InTransit, OpenSession, Route, SESSION_TTL_MS};
pub use state::{Cancel, Counters, Cursors, Earlier, Gap, Listener};
pub use store::Store;
pub use workers::Workers;
