//! Why a request about a topic fails, and what the API makes of that.

use serde_json::json;
use topics_protocol::{ApiError, ErrorCode, MAX_DELAY_MS, WouldDrop};

use super::expect::Conflict;
use crate::core::{StorageError, Ticket};

const NEEDS_A_LOG: &str = "a reader who must catch up needs a log";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error("a write needs at least one record")]
    Empty,
    #[error("the topic is at its {limit} of {max}, and its discard policy is reject")]
    Full { limit: &'static str, max: u64 },
    #[error(
        "the topic is at its {limit} of {max}, with records that group {group:?} has not settled"
    )]
    FullOfUnread { limit: &'static str, max: u64, group: String },
    #[error("delay_ms and deliver_at are for a topic of type queue")]
    TimeNeedsQueue,
    #[error("records[{record}] is due more than a year from now")]
    DueTooLate { record: u64 },
    #[error("records[{record}] would be lost to the queue's ttl_ms of {ttl_ms} before it is due")]
    DueAfterTtl { record: u64, ttl_ms: u64 },
    #[error(transparent)]
    Conflict(Box<Conflict>),
    #[error("this write alone exceeds the topic's {limit} of {max}")]
    NeverFits { limit: &'static str, max: u64 },
    #[error("the engine is at its {limit} of {max}")]
    Throttled { limit: &'static str, max: u64 },
    #[error("the producer of this attempt has stopped waiting for it")]
    Abandoned,
    #[error(
        "the engine went away while it may have had these events, and they are never sent twice"
    )]
    MaybeDelivered,
    /// Writes are ahead of the disk. Try again once the ticket is due.
    #[error("writes are arriving faster than the disk takes them")]
    Backlog { flushed: Ticket, max: u64 },
    #[error(transparent)]
    Create(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        let message = error.to_string();
        let (code, limit, max) = match error {
            AppendError::TopicNotFound => return ApiError::new(ErrorCode::TopicNotFound, message),
            AppendError::Empty | AppendError::Abandoned | AppendError::TimeNeedsQueue => {
                return ApiError::invalid(message);
            }
            AppendError::Conflict(conflict) => return conflict.into(),
            AppendError::FullOfUnread { limit, max, group } => {
                let detail = json!({"limit": limit, "max": max, "group": group});
                return ApiError::new(ErrorCode::TopicFull, message).with_detail(detail);
            }
            AppendError::DueTooLate { .. } => {
                (ErrorCode::InvalidRequest, "max_delay_ms", MAX_DELAY_MS)
            }
            AppendError::DueAfterTtl { ttl_ms, .. } => {
                (ErrorCode::InvalidRequest, "ttl_ms", ttl_ms)
            }
            AppendError::MaybeDelivered => {
                return ApiError::new(ErrorCode::EngineUnavailable, message);
            }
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

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigureError {
    #[error("a topic's type cannot be changed; delete it first")]
    TypeChanged,
    #[error("an events topic keeps nothing, so it takes no {0}: {NEEDS_A_LOG}")]
    NotForEvents(&'static str),
    #[error("dead_letter names an ephemeral or events topic, which would not keep its records")]
    EphemeralDeadLetter,
    #[error("await_archive needs an engine with an archive, and this one has none")]
    NoArchive,
    #[error("the change would drop {} records, more than max_drop", .0.records)]
    DropsTooMuch(WouldDrop),
    #[error("the engine is at its max_topics of {max}")]
    TooManyTopics { max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<ConfigureError> for ApiError {
    fn from(error: ConfigureError) -> Self {
        let coded = |code| ApiError::new(code, error.to_string());
        match &error {
            ConfigureError::TypeChanged => coded(ErrorCode::TopicExistsIncompatible),
            ConfigureError::NotForEvents(_)
            | ConfigureError::NoArchive
            | ConfigureError::EphemeralDeadLetter => coded(ErrorCode::InvalidRequest),
            ConfigureError::DropsTooMuch(would_drop) => coded(ErrorCode::TopicExistsIncompatible)
                .with_detail(json!({"would_drop": would_drop})),
            ConfigureError::TooManyTopics { max } => {
                coded(ErrorCode::Throttled).with_limit("max_topics", *max)
            }
            ConfigureError::Storage(error) => error.clone().into(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeleteError {
    #[error("the topic holds {count} records")]
    NotEmpty { count: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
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

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TopicNotFound => ApiError::new(ErrorCode::TopicNotFound, error.to_string()),
            ReadError::Storage(error) => error.into(),
        }
    }
}
