//! Bounds the memory that large request and reply bodies take together.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use topics_protocol::{ApiError, ErrorCode};

/// Up to here a body costs no more than its connection's buffers, and is not counted.
const TINY_BYTES: usize = 32 << 10;
/// Up to here a body has a pool of its own, so that large ones cannot crowd it out.
pub(crate) const SMALL_BYTES: usize = 256 << 10;

pub(crate) struct Budget {
    /// One permit is one byte.
    large: Arc<Semaphore>,
    small: Arc<Semaphore>,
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
        let pool = |bytes: u64| Semaphore::new((bytes as usize).min(Semaphore::MAX_PERMITS)).into();
        Budget { large: pool(max_bytes), small: pool(max_bytes / 2), limit, max_bytes }
    }

    /// How much data the next page may hold. The rest of its JSON needs room too.
    pub fn piece_bytes(&self, wanted: u64) -> u64 {
        wanted.min((self.large.available_permits() / 2).max(SMALL_BYTES / 2) as u64)
    }

    /// For what cannot be refused any more: it is counted if it fits, and goes out either way.
    pub fn outgoing(&self, body: Vec<u8>) -> Bytes {
        self.share_for(body.len()).unwrap_or_default().until_sent(body)
    }

    pub fn share_for(&self, size: usize) -> Result<Share, ApiError> {
        let mut share = Share::default();
        self.grow(&mut share, size, 0).map(|()| share)
    }

    /// Lets a buffer grow to `size`, on its way to `expected` if that is known. It never waits,
    /// since bodies that each held a part could wait for one another for ever.
    pub fn grow(&self, share: &mut Share, size: usize, expected: usize) -> Result<(), ApiError> {
        let pool = match size.max(expected) {
            ..=TINY_BYTES => return Ok(()),
            whole => {
                if whole <= SMALL_BYTES {
                    &self.small
                } else {
                    &self.large
                }
            }
        };
        share.0.take_if(|permit| !Arc::ptr_eq(permit.semaphore(), pool));
        let held = share.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        // One that could not finish gives way at once, and is charged only for what has arrived.
        let could_finish = held + pool.available_permits() >= expected;
        let more = could_finish
            .then(|| pool.clone().try_acquire_many_owned(size.saturating_sub(held) as u32));
        let more = more.and_then(Result::ok).ok_or_else(|| {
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
    fn large_bodies_are_refused_until_one_ends_and_crowd_out_no_small_one() {
        let budget = Budget::new("max", 1 << 20);
        let first = budget.share_for(1 << 20).unwrap();
        assert_eq!(budget.share_for(SMALL_BYTES + 1).err().unwrap().code, ErrorCode::Throttled);
        let _small = [(); 2].map(|()| budget.share_for(SMALL_BYTES).unwrap());
        assert!(budget.share_for(SMALL_BYTES).is_err() && budget.share_for(TINY_BYTES).is_ok());
        drop(first);
        assert!(budget.share_for(1 << 20).is_ok());
    }
}
