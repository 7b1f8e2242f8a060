//! Bounds the memory that request and reply bodies take together.

use bytes::Bytes;
use topics_protocol::ApiError;
use topics_protocol::sharing::Usage;
use topics_service::budget::{self, Budget, FREE_BYTES, hold};

use crate::access::Grant;

/// Up to here a request costs no more than its connection's buffers, and is not counted.
const TINY_BYTES: usize = 32 << 10;
/// Up to here a body has a pool of its own, so that large ones cannot crowd it out.
pub(crate) const SMALL_BYTES: usize = 256 << 10;
const LIMIT: &str = "max_inflight_body_bytes";

pub(crate) struct Bodies {
    large: Budget,
    small: Budget,
    max_bytes: u64,
}

/// What one body holds of the budget, until dropped, and whether that is in the small pool.
#[derive(Default)]
pub(crate) struct Share(Option<(budget::Share, bool)>);

impl Share {
    /// A body that keeps this share until it has been sent.
    pub fn until_sent(self, body: Vec<u8>) -> Bytes {
        if self.0.is_some() { hold(body, self) } else { body.into() }
    }
}

impl Bodies {
    pub fn new(max_bytes: u64) -> Self {
        Bodies {
            large: Budget::new(LIMIT, max_bytes),
            small: Budget::new(LIMIT, max_bytes / 2),
            max_bytes,
        }
    }

    pub fn usage(&self) -> Usage {
        self.large.usage()
    }

    /// How much data the next reply may hold. The rest of its JSON needs room too.
    pub fn page_bytes(&self, caller: &Grant, wanted: u64) -> u64 {
        wanted.min((self.large.account(caller.holder()).room() / 2).max(SMALL_BYTES as u64 / 2))
    }

    /// The largest reply that there is room for.
    pub fn room(&self, caller: &Grant) -> u64 {
        let [large, small] =
            [&self.large, &self.small].map(|pool| pool.account(caller.holder()).room());
        large.max(small.min(SMALL_BYTES as u64)).max(FREE_BYTES as u64)
    }

    pub fn for_reply(&self, caller: &Grant, size: usize) -> Result<Share, ApiError> {
        let mut share = Share::default();
        if size > FREE_BYTES {
            self.grow(caller, &mut share, size, TINY_BYTES + 1)?;
        }
        Ok(share)
    }

    /// For a reply that can no longer be refused.
    pub fn charge(&self, caller: &Grant, size: usize) -> Share {
        let (pool, is_small) = self.pool_for(size);
        Share(
            (size > FREE_BYTES)
                .then(|| (pool.account(caller.holder()).charge(size as u64), is_small)),
        )
    }

    fn pool_for(&self, size: usize) -> (&Budget, bool) {
        if size <= SMALL_BYTES { (&self.small, true) } else { (&self.large, false) }
    }

    /// Lets a buffer grow to `size`, on its way to `expected` if that is known. It never waits,
    /// since bodies that each held a part could wait for one another for ever.
    pub fn grow(
        &self,
        caller: &Grant,
        share: &mut Share,
        size: usize,
        expected: usize,
    ) -> Result<(), ApiError> {
        if size.max(expected) <= TINY_BYTES {
            return Ok(());
        }
        let (pool, is_small) = self.pool_for(size.max(expected));
        share.0.take_if(|(_, was_small)| *was_small != is_small);
        let (held, _) =
            share.0.get_or_insert_with(|| (pool.account(caller.holder()).empty(), is_small));
        // One that could not finish gives way at once, and is charged only for what has arrived.
        let could_finish = held.amount() + held.account().room() >= expected as u64;
        if could_finish && held.try_grow_to(size as u64) {
            Ok(())
        } else {
            Err(self.refusal_in(pool, caller))
        }
    }

    pub fn refusal(&self, caller: &Grant) -> ApiError {
        self.refusal_in(&self.large, caller)
    }

    fn refusal_in(&self, pool: &Budget, caller: &Grant) -> ApiError {
        let mut error =
            pool.account(caller.holder()).refusal("too many large bodies are in flight");
        error.detail.iter_mut().for_each(|detail| detail["max"] = self.max_bytes.into());
        error
    }
}

#[cfg(test)]
mod tests {
    use topics_protocol::ErrorCode;

    use super::*;

    #[test]
    fn large_bodies_are_refused_until_one_ends_and_crowd_out_no_small_one() {
        let budget = Bodies::new(1 << 20);
        let caller = Grant::operator();
        let share_for = |size| {
            let mut share = Share::default();
            budget.grow(&caller, &mut share, size, 0).map(|()| share)
        };
        let first = share_for(1 << 20).unwrap();
        assert_eq!(share_for(SMALL_BYTES + 1).err().unwrap().code, ErrorCode::Throttled);
        let _small = [(); 2].map(|()| share_for(SMALL_BYTES).unwrap());
        assert!(share_for(SMALL_BYTES).is_err() && share_for(TINY_BYTES).is_ok());
        drop(first);
        assert!(share_for(1 << 20).is_ok());
    }
}
