//! Why a request about a queue or a group fails, and what the API makes of that.

use serde_json::json;
use topics_protocol::{ApiError, ErrorCode, Seq};

use crate::core::StorageError;
use crate::topic::{AppendError, ConfigureError, Conflict, ReadError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueueError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error(
        "the topic is not a queue: name a group to work on a log, or use a topic of type queue"
    )]
    NotAQueue,
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error("the engine is at its max_leases of {max}: ack some jobs first")]
    TooManyLeases { max: u64 },
    #[error("dead_letter needs a queue or a group whose config has a dead_letter")]
    NoDeadLetter,
    #[error(transparent)]
    Conflict(Box<Conflict>),
    /// One of a step's outputs was refused, and so nothing was done.
    #[error("the append to {topic}: {error}")]
    Output { topic: String, error: AppendError },
    #[error(transparent)]
    Storage(#[from] StorageError),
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
            QueueError::NoDeadLetter => ApiError::invalid(message),
            QueueError::Conflict(conflict) => conflict.into(),
            QueueError::Output { topic, error } => {
                let mut error = ApiError::from(error).about(&topic);
                error.message = message;
                error
            }
            QueueError::Group(error) => error.into(),
            QueueError::Storage(error) => error.into(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error("group {0:?} does not exist")]
    NotFound(String),
    #[error("a queue has no groups, since an ack removes the job for everyone: use a log")]
    OnQueue,
    #[error("seq {seq} is above the topic's head of {head}")]
    AboveHead { seq: Seq, head: Seq },
    #[error("the engine is at its max_groups of {max}")]
    TooMany { max: u64 },
    #[error(transparent)]
    Config(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<ReadError> for GroupError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TopicNotFound => GroupError::TopicNotFound,
            ReadError::Storage(error) => error.into(),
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
