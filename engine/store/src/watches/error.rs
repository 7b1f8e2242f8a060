//! Why a request about a watch session fails, and what the API makes of that.

use topics_protocol::{ApiError, ErrorCode};

use crate::core::StorageError;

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
