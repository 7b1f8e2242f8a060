//! Why work on an archive fails.

use std::io;

use crate::core::StorageError;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArchiveError {
    /// The object store failed or refused. It is worth trying again.
    #[error("{0}")]
    Unreachable(String),
    #[error(
        "the server ignores the condition on a write (If-None-Match), so it cannot keep two engines apart: use another"
    )]
    NoConditionalWrites,
    #[error("it holds store {0:016x}, which is not this engine's")]
    OtherStore(u64),
    #[error("another engine has continued the store, so this volume is behind its archive")]
    Behind,
    #[error(
        "its last writer did not stop cleanly, and may still be running or hold records that were not shipped"
    )]
    NotClosed,
    #[error("it holds no whole copy of a store")]
    Incomplete,
    #[error(
        "some records are only in the archive that was in use before, {0}: bring them back first"
    )]
    RecordsElsewhere(String),
    #[error("{name} is damaged: {problem}")]
    Damaged { name: String, problem: String },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<io::Error> for ArchiveError {
    fn from(error: io::Error) -> Self {
        ArchiveError::Unreachable(error.to_string())
    }
}

impl ArchiveError {
    pub(crate) fn damaged(name: &str, problem: impl Into<String>) -> Self {
        ArchiveError::Damaged { name: name.into(), problem: problem.into() }
    }
}
