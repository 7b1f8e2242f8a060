//! The one place where the store's failures become API errors.

use std::io;

use serde_json::json;
use topics_protocol::{ApiError, ErrorCode};

use super::error::{
    AppendError, ConfigureError, DeleteError, GroupError, QueueError, ReadError, RouterError,
    SessionError, StorageError,
};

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
            AppendError::Empty | AppendError::Abandoned => return ApiError::invalid(message),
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

impl From<ConfigureError> for ApiError {
    fn from(error: ConfigureError) -> Self {
        let coded = |code| ApiError::new(code, error.to_string());
        match &error {
            ConfigureError::TypeChanged => coded(ErrorCode::TopicExistsIncompatible),
            ConfigureError::NotForEvents(_) | ConfigureError::EphemeralDeadLetter => {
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
            QueueError::Group(error) => error.into(),
            QueueError::Storage(error) => error.into(),
        }
    }
}

impl From<GroupError> for ApiError {
    fn from(error: GroupError) -> Self {
        let message = error.to_string();
        match error {
            GroupError::TopicNotFound => ApiError::new(ErrorCode::TopicNotFound, message),
            GroupError::NotFound(group) => ApiError::new(ErrorCode::GroupNotFound, message)
                .with_detail(json!({"group": group})),
            GroupError::OnQueue => ApiError::new(ErrorCode::TopicExistsIncompatible, message),
            GroupError::AboveHead { .. } => ApiError::invalid(message),
            GroupError::TooMany { max } => {
                ApiError::new(ErrorCode::Throttled, message).with_limit("max_groups", max)
            }
            GroupError::Config(error) => error.into(),
            GroupError::Storage(error) => error.into(),
        }
    }
}

impl From<RouterError> for ApiError {
    fn from(error: RouterError) -> Self {
        let message = error.to_string();
        match error {
            RouterError::SameEnds | RouterError::AboveHead { .. } => ApiError::invalid(message),
            RouterError::DestNotFound(dest) => {
                ApiError::new(ErrorCode::TopicNotFound, message).about(&dest)
            }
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
