//! Backups of a data directory, in a directory or S3. It needs tokio's multi-thread runtime.
//!
//! ```text
//! <store>/data/<file>-<stamp>  shared by all of the store's backups
//! <store>/<time>/<file>        the manifest and the log
//! <store>/<time>.json          written last: without it, there is no such backup
//! ```

mod backup;
mod index;
mod location;
mod prune;
mod restore;
mod s3;

pub use backup::Done;
pub use index::BackupId;
pub use location::Location;

/// Is told how many bytes are done, and of how many.
pub type Progress<'a> = &'a mut (dyn FnMut(u64, u64) + Send);
