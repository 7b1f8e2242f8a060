//! Bounds the memory that large request and reply bodies take together.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use topics_protocol::{ApiError, ErrorCode};

/// Up to here a body costs no more than its connection's buffers, and is not counted.
pub(crate) const SMALL_BYTES: usize = 256 << 10;

pub(crate) struct Budget {
    /// One permit is one byte.
    free: Arc<Semaphore>,
    limit: &'static str,
    max_bytes: u64,
}

/// What one body holds of the budget, until dropped.
#[derive(Default)]
pub(crate) struct Share(Option<OwnedSemaphorePermit>);

struct Outgoing {
    body: Vec<u8>,
    _share: Share,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Share {
    /// A body that keeps this share until it has been sent.
    pub fn until_sent(self, body: Vec<u8>) -> Bytes {
        match self.0 {
            Some(_) => Bytes::from_owner(Outgoing { body, _share: self }),
            None => body.into(),
        }
    }
}

impl Budget {
    pub fn new(limit: &'static str, max_bytes: u64) -> Self {
        Budget {
            free: Semaphore::new((max_bytes as usize).min(Semaphore::MAX_PERMITS)).into(),
            limit,
            max_bytes,
        }
    }

    /// How large a stream's next piece may be.
    pub fn piece_bytes(&self, wanted: u64) -> u64 {
        let spare = self.free.available_permits() as u64;
        wanted.min(spare.max(SMALL_BYTES as u64))
    }

    /// For what cannot be refused any more: it is counted if it fits, and goes out either way.
    pub fn outgoing(&self, body: Vec<u8>) -> Bytes {
        self.share_for(body.len()).unwrap_or_default().until_sent(body)
    }

    pub fn share_for(&self, size: usize) -> Result<Share, ApiError> {
        let mut share = Share::default();
        self.grow(&mut share, 0, size).map(|()| share)
    }

    /// Lets a buffer of `size` bytes grow by `more`. It never waits, since bodies that each held
    /// a part could wait for one another for ever.
    pub fn grow(&self, share: &mut Share, size: usize, more: usize) -> Result<(), ApiError> {
        if size + more <= SMALL_BYTES {
            return Ok(());
        }
        let more = self.free.clone().try_acquire_many_owned(more as u32).map_err(|_| {
            ApiError::new(ErrorCode::Throttled, "too many large bodies are in flight")
                .with_limit(self.limit, self.max_bytes)
        })?;
        match &mut share.0 {
            Some(permit) => permit.merge(more),
            None => share.0 = Some(more),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_are_refused_until_one_ends_and_small_ones_never() {
        let budget = Budget::new("max", 1 << 20);
        let first = budget.share_for(1 << 20).unwrap();
        assert_eq!(budget.share_for(SMALL_BYTES + 1).err().unwrap().code, ErrorCode::Throttled);
        assert!(budget.share_for(SMALL_BYTES).is_ok());
        drop(first);
        assert!(budget.share_for(1 << 20).is_ok());
    }
}
