//! The archive: a second, continuous copy of the store in an object store, from which a successor on
//! another node can carry on.
//!
//! Everything that changes what a successor would load is a *link* in one *chain* of numbered objects:
//! a piece of log, a checkpoint, a clean stop or a *fence*. A link is created only if its number is free,
//! and only one at a time. A new writer puts a fence at the next number, so the old writer's next link
//! fails, and it learns that it has been superseded. Data files lie beside the chain, and are uploaded
//! before the checkpoint that names them.
//!
//! Like the store, this starts no threads and sets no timers. An [`Archiver`] has a function for each
//! step, which the engine calls on a schedule and the simulation in any order.

mod archiver;
mod awaiting;
mod cache;
mod chain;
mod clean;
mod error;
mod membership;
mod objects;
mod restore;
mod ship;
mod takeover;

pub use self::archiver::{ArchiveOptions, ArchiveStatus, Archiver};
pub(crate) use self::awaiting::ArchiveState;
pub use self::error::ArchiveError;
pub use self::objects::{Answer, Listed, Objects};
pub use self::restore::Moment;
pub use self::takeover::{Expected, TakeOver, TakenOver, find_archived_store};
