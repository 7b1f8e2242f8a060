//! Bounds the bytes that are held so that they can be sent again.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use topics_protocol::{ApiError, ErrorCode};

/// Stands for a request's headers and connection, and so bounds the number in flight too.
pub const LEAST_BYTES: u64 = 16 << 10;

/// One permit is one byte.
pub struct Budget {
    free: Arc<Semaphore>,
    pub max_bytes: u32,
}

pub type Share = OwnedSemaphorePermit;

struct Held {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Bytes that keep `share` until the last copy of them is dropped.
pub fn hold(bytes: Bytes, share: Share) -> Bytes {
    Bytes::from_owner(Held { bytes, _share: share })
}

impl Budget {
    pub fn new(max_bytes: u32) -> Self {
        Budget { free: Semaphore::new(max_bytes as usize).into(), max_bytes }
    }

    pub fn used_bytes(&self) -> usize {
        self.max_bytes as usize - self.free.available_permits()
    }

    pub fn try_share(&self, bytes: u64) -> Option<Share> {
        self.free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    /// Waits for room, in turn, for up to `patience`.
    pub async fn share(&self, bytes: u64, patience: Duration) -> Result<Share, ApiError> {
        let bytes = self.check_size(bytes.max(LEAST_BYTES))?;
        let share = timeout(patience, self.free.clone().acquire_many_owned(bytes)).await;
        share.ok().and_then(Result::ok).ok_or_else(|| self.full())
    }

    /// Reads a whole body. One of unknown length never waits for more room, since several that
    /// each held a part could wait for one another.
    pub async fn read<B>(&self, body: &mut B, share: &mut Share) -> Result<Bytes, ApiError>
    where
        B: HttpBody<Data = Bytes, Error: std::error::Error> + Unpin,
    {
        // Most bodies arrive in one piece, which needs no copy.
        let (mut only, mut joined) = (Bytes::new(), Vec::new());
        while !body.is_end_stream()
            && let Some(frame) = body.frame().await
        {
            let frame =
                frame.map_err(|error| ApiError::invalid(format!("the body broke off: {error}")))?;
            let Ok(piece) = frame.into_data() else { continue };
            let size = self.check_size((only.len() + joined.len() + piece.len()) as u64)?;
            if let Some(more @ 1..) = (size as usize).checked_sub(share.num_permits()) {
                share.merge(self.try_share(more as u64).ok_or_else(|| self.full())?);
            }
            if only.is_empty() && joined.is_empty() {
                only = piece;
            } else {
                joined.reserve(share.num_permits() - joined.len());
                joined.extend_from_slice(&std::mem::take(&mut only));
                joined.extend_from_slice(&piece);
            }
        }
        Ok(if joined.is_empty() { only } else { joined.into() })
    }

    fn check_size(&self, bytes: u64) -> Result<u32, ApiError> {
        u32::try_from(bytes).ok().filter(|bytes| *bytes <= self.max_bytes).ok_or_else(|| {
            let message =
                format!("the body is larger than {} bytes; send smaller batches", self.max_bytes);
            ApiError::new(ErrorCode::PayloadTooLarge, message)
                .with_limit("max_body_bytes", self.max_bytes.into())
        })
    }

    fn full(&self) -> ApiError {
        ApiError::new(
            ErrorCode::Throttled,
            "the sidecar holds as many unanswered requests as it can",
        )
        .with_limit("buffer_bytes", self.max_bytes.into())
    }
}
