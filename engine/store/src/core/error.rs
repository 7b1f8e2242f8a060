//! The failures of the disk and of what is on it. Each feature has its own errors beside these.

use std::io;
use std::sync::Arc;

use topics_protocol::{ApiError, ErrorCode};

use crate::platform::is_lost_sector;

/// The disk failed, or holds something that it should not.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: Arc<io::Error> },
    #[error("{file} is corrupt: {problem}")]
    Corrupt { file: String, problem: String },
    #[error("the data is in format {found}, and this version reads up to {supported}: upgrade it")]
    NewerFormat { found: u32, supported: u32 },
    #[error(
        "the volume has {free_bytes} bytes free, and {needed_bytes} are needed: delete records, lower retention or grow it"
    )]
    Full { free_bytes: u64, needed_bytes: u64 },
    #[error(
        "a restore into this directory did not finish: run it again, with --empty if there is no backup"
    )]
    Restoring,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    ArchiveUnavailable(String),
    #[error("another engine has taken this one's place")]
    Superseded,
    #[error(
        "the engine has heard from neither its archive nor the operator, and may have been replaced"
    )]
    OutOfTouch,
    #[error("the store is closed")]
    Closed,
}

impl StorageError {
    pub(crate) fn corrupt(file: &str, problem: impl Into<String>) -> Self {
        StorageError::Corrupt { file: file.to_owned(), problem: problem.into() }
    }
}

pub(crate) trait During<T> {
    /// Says what was being done, and to which file.
    fn during(self, action: &'static str, file: &str) -> Result<T, StorageError>;

    /// As for a read, except that a sector which the drive has lost is corruption.
    fn reading(self, file: &str) -> Result<T, StorageError>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, file: file.into(), cause: cause.into() })
    }

    fn reading(self, file: &str) -> Result<T, StorageError> {
        match self {
            Err(error) if is_lost_sector(&error) => {
                Err(StorageError::corrupt(file, "the drive cannot read it"))
            }
            read => read.during("read", file),
        }
    }
}

impl From<StorageError> for ApiError {
    fn from(error: StorageError) -> Self {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let code = match &error {
            StorageError::Io { cause, .. } => match cause.kind() {
                StorageFull | QuotaExceeded => ErrorCode::StorageFull,
                _ => ErrorCode::Internal,
            },
            StorageError::Corrupt { .. } => ErrorCode::Corrupt,
            StorageError::Full { .. } => ErrorCode::StorageFull,
            StorageError::NewerFormat { .. }
            | StorageError::Restoring
            | StorageError::Refused(_) => ErrorCode::Internal,
            StorageError::Closed | StorageError::Superseded => ErrorCode::ShuttingDown,
            // It cannot say that the request was not begun, since an earlier try may have been stored.
            StorageError::ArchiveUnavailable(_) => ErrorCode::ArchiveUnavailable,
            StorageError::OutOfTouch => {
                return ApiError::new(ErrorCode::NotReady, error.to_string()).at_the_door();
            }
        };
        ApiError::new(code, error.to_string())
    }
}
