//! Backups and the archive of a data directory, in a directory or an object store. It needs tokio's
//! multi-thread runtime.
//!
//! ```text
//! <store>/data/<file>-<stamp>  shared by all of the store's backups
//! <store>/<time>/<file>        the manifest and the log
//! <store>/<time>.json          written last: without it, there is no such backup
//! archive/                     the archive, whose objects the store names
//! ```

mod archive;
mod backup;
mod cloud;
mod index;
mod location;
mod prune;
mod restore;
mod upload;

pub use archive::Archive;
pub use backup::Done;
pub use index::BackupId;
pub use location::Location;

/// Is told how many bytes are done, and of how many.
pub type Progress<'a> = &'a mut (dyn FnMut(u64, u64) + Send);
