//! Each operation's failures, and the one place where they become API errors.

use std::io;
use std::sync::Arc;

use serde_json::json;
use topics_protocol::{ApiError, ErrorCode, Seq, WouldDrop};

use crate::Ticket;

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
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, file: file.into(), cause: cause.into() })
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error("a write needs at least one record")]
    Empty,
    #[error("the topic is at its {limit} of {max}, and its discard policy is reject")]
    Full { limit: &'static str, max: u64 },
    #[error("this write alone exceeds the topic's {limit} of {max}")]
    NeverFits { limit: &'static str, max: u64 },
    #[error("the engine is at its {limit} of {max}")]
    Throttled { limit: &'static str, max: u64 },
    /// Writes are ahead of the disk. Try again once the ticket is due.
    #[error("writes are arriving faster than the disk takes them")]
    Backlog { flushed: Ticket, max: u64 },
    #[error(transparent)]
    Create(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigureError {
    #[error("a topic's type cannot be changed; delete it first")]
    TypeChanged,
    #[error("this version has topics of type log and queue only")]
    TypeUnsupported,
    #[error("dead_letter names an ephemeral topic, which would lose its records at a restart")]
    EphemeralDeadLetter,
    #[error("the change would drop {} records, more than max_drop", .0.records)]
    DropsTooMuch(WouldDrop),
    #[error("the engine is at its max_topics of {max}")]
    TooManyTopics { max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeleteError {
    #[error("the topic holds {count} records")]
    NotEmpty { count: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueueError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error("the topic is a log: read it with diff, or use a topic of type queue")]
    NotAQueue,
    #[error("the engine is at its max_leases of {max}: ack some jobs first")]
    TooManyLeases { max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RouterError {
    #[error("source and dest must be different topics")]
    SameEnds,
    #[error("topic {0:?} does not exist, and create_dest is false")]
    DestNotFound(String),
    /// The topics on the way round, beginning and ending with the source.
    #[error("the router would close a cycle; set allow_cycle if that is meant")]
    Cycle(Vec<String>),
    #[error("from_seq is above the source's head of {head}")]
    AboveHead { head: Seq },
    #[error("the router of this name has an end that this key does not cover")]
    Forbidden,
    #[error("the engine is at its max_routers of {max}")]
    TooMany { max: u64 },
    #[error(transparent)]
    Create(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SessionError {
    #[error("there is no such watch, or it has lapsed; make a new one")]
    NotFound,
    #[error("a watch opens only for the key that made it")]
    NotYours,
    #[error("the engine is at its {limit} of {max}")]
    TooMany { limit: &'static str, max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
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
            StorageError::NewerFormat { .. } => ErrorCode::Internal,
            StorageError::Closed => ErrorCode::ShuttingDown,
        };
        ApiError::new(code, error.to_string())
    }
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        let message = error.to_string();
        let (code, limit, max) = match error {
            AppendError::TopicNotFound => return ApiError::new(ErrorCode::TopicNotFound, message),
            AppendError::Empty => return ApiError::invalid(message),
            AppendError::Create(error) => return error.into(),
            AppendError::Storage(error) => return error.into(),
            AppendError::Full { limit, max } => (ErrorCode::TopicFull, limit, max),
            AppendError::NeverFits { limit, max } => (ErrorCode::RecordTooLarge, limit, max),
            AppendError::Throttled { limit, max } => (ErrorCode::Throttled, limit, max),
            AppendError::Backlog { max, .. } => (ErrorCode::Throttled, "max_unflushed_bytes", max),
        };
        ApiError::new(code, message).with_limit(limit, max)
    }
}

impl From<ConfigureError> for ApiError {
    fn from(error: ConfigureError) -> Self {
        let coded = |code| ApiError::new(code, error.to_string());
        match &error {
            ConfigureError::TypeChanged => coded(ErrorCode::TopicExistsIncompatible),
            ConfigureError::TypeUnsupported | ConfigureError::EphemeralDeadLetter => {
                coded(ErrorCode::InvalidRequest)
            }
            ConfigureError::DropsTooMuch(would_drop) => coded(ErrorCode::TopicExistsIncompatible)
                .with_detail(json!({"would_drop": would_drop})),
            ConfigureError::TooManyTopics { max } => {
                coded(ErrorCode::Throttled).with_limit("max_topics", *max)
            }
            ConfigureError::Storage(error) => error.clone().into(),
        }
    }
}

impl From<DeleteError> for ApiError {
    fn from(error: DeleteError) -> Self {
        match error {
            DeleteError::NotEmpty { count } => {
                ApiError::new(ErrorCode::TopicNotEmpty, error.to_string())
                    .with_detail(json!({"count": count}))
            }
            DeleteError::Storage(error) => error.into(),
        }
    }
}

impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TopicNotFound => ApiError::new(ErrorCode::TopicNotFound, error.to_string()),
            ReadError::Storage(error) => error.into(),
        }
    }
}

impl From<QueueError> for ApiError {
    fn from(error: QueueError) -> Self {
        let message = error.to_string();
        match error {
            QueueError::TopicNotFound => ApiError::new(ErrorCode::TopicNotFound, message),
            QueueError::NotAQueue => ApiError::new(ErrorCode::NotAQueue, message),
            QueueError::TooManyLeases { max } => {
                ApiError::new(ErrorCode::Throttled, message).with_limit("max_leases", max)
            }
            QueueError::Storage(error) => error.into(),
        }
    }
}

impl From<RouterError> for ApiError {
    fn from(error: RouterError) -> Self {
        let message = error.to_string();
        match error {
            RouterError::SameEnds | RouterError::AboveHead { .. } => ApiError::invalid(message),
            RouterError::DestNotFound(_) => ApiError::new(ErrorCode::TopicNotFound, message),
            RouterError::Cycle(cycle) => {
                ApiError::new(ErrorCode::RouterCycle, message).with_detail(json!({"cycle": cycle}))
            }
            RouterError::Forbidden => ApiError::new(ErrorCode::Forbidden, message),
            RouterError::TooMany { max } => {
                ApiError::new(ErrorCode::Throttled, message).with_limit("max_routers", max)
            }
            RouterError::Create(error) => error.into(),
            RouterError::Storage(error) => error.into(),
        }
    }
}

impl From<SessionError> for ApiError {
    fn from(error: SessionError) -> Self {
        let message = error.to_string();
        match error {
            SessionError::NotFound => ApiError::new(ErrorCode::NotFound, message),
            SessionError::NotYours => ApiError::new(ErrorCode::Unauthorized, message),
            SessionError::TooMany { limit, max } => {
                ApiError::new(ErrorCode::Throttled, message).with_limit(limit, max)
            }
            SessionError::Storage(error) => error.into(),
        }
    }
}
