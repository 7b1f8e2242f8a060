//! Why a request about a router fails, and what the API makes of that.

use serde_json::json;
use topics_protocol::{ApiError, ErrorCode, Seq};

use crate::core::StorageError;
use crate::topic::ConfigureError;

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
