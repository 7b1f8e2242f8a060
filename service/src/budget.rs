//! A bound on something that many tasks hold at once, such as bytes or connections. Its holders share
//! it by the rule in [`topics_protocol::sharing`].

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use topics_protocol::sharing::{Holder, Holdings, Usage};
use topics_protocol::{ApiError, ErrorCode};

/// What a connection may hold on its way in or out without its being counted.
pub const FREE_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Budget(Arc<Pool>);

struct Pool {
    limit: &'static str,
    max: u64,
    holdings: Mutex<Holdings<Arc<str>>>,
    freed: Notify,
}

/// One holder's way to a budget.
#[derive(Clone)]
pub struct Account {
    pool: Arc<Pool>,
    holder: Arc<str>,
    cap: u64,
}

/// A part of a budget, until dropped.
pub struct Share {
    account: Account,
    amount: u64,
}

impl Budget {
    /// A `max` of zero lifts the limit.
    pub fn new(limit: &'static str, max: u64) -> Self {
        Budget(Arc::new(Pool { limit, max, holdings: Mutex::default(), freed: Notify::new() }))
    }

    /// The empty name stands for all who have none.
    pub fn account(&self, holder: Arc<str>) -> Account {
        Account { pool: self.0.clone(), holder, cap: u64::MAX }
    }

    pub fn usage(&self) -> Usage {
        let holdings = self.0.holdings.lock();
        let named = holdings.largest().filter(|(name, _)| !name.is_empty());
        let largest = named.map(|(name, held)| (Holder::Caller(name.clone()), held));
        Usage::new(self.0.limit, self.0.max, holdings.used(), largest)
    }
}

impl Account {
    /// The same, for a holder that may have no more than `cap` even if it is alone.
    pub fn up_to(self, cap: u64) -> Self {
        Account { cap, ..self }
    }

    pub fn held(&self) -> u64 {
        self.pool.holdings.lock().of(&self.holder)
    }

    pub fn room(&self) -> u64 {
        self.room_in(&self.pool.holdings.lock())
    }

    fn room_in(&self, holdings: &Holdings<Arc<str>>) -> u64 {
        let max = if self.pool.max == 0 { u64::MAX } else { self.pool.max };
        holdings.room(&self.holder, max).min(self.cap.saturating_sub(holdings.of(&self.holder)))
    }

    /// A share of nothing, to grow.
    pub fn empty(&self) -> Share {
        Share { account: self.clone(), amount: 0 }
    }

    pub fn try_take(&self, amount: u64) -> Option<Share> {
        let mut share = self.empty();
        share.try_grow_to(amount).then_some(share)
    }

    /// For what is in memory already: it is counted whether or not it fits.
    pub fn charge(&self, amount: u64) -> Share {
        let mut share = self.empty();
        share.set(amount);
        share
    }

    pub fn at_limit(&self) -> ApiError {
        self.refusal(format!("no more fits in {} of {}", self.pool.limit, self.pool.max))
    }

    /// The 429 for a share that did not fit, which says who holds the budget.
    pub fn refusal(&self, message: impl Into<String>) -> ApiError {
        let error = ApiError::new(ErrorCode::Throttled, message.into())
            .with_limit(self.pool.limit, self.pool.max);
        Budget(self.pool.clone()).usage().explain(error, |_| true)
    }
}

impl Share {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn try_grow_to(&mut self, amount: u64) -> bool {
        let Some(more @ 1..) = amount.checked_sub(self.amount) else { return true };
        let mut holdings = self.account.pool.holdings.lock();
        let fits = more <= self.account.room_in(&holdings);
        if fits {
            holdings.exchange(&self.account.holder, 0, more);
            self.amount = amount;
        }
        fits
    }

    /// Waits for room. Each release wakes all who wait here, so they should queue up before it.
    pub async fn grow_to(&mut self, amount: u64) {
        let pool = self.account.pool.clone();
        loop {
            let freed = pool.freed.notified();
            if self.try_grow_to(amount) {
                return;
            }
            freed.await;
        }
    }

    /// Grows or shrinks, whether or not there is room.
    pub fn set(&mut self, amount: u64) {
        let Account { pool, holder, .. } = &self.account;
        let before = std::mem::replace(&mut self.amount, amount);
        if amount != before {
            pool.holdings.lock().exchange(holder, before, amount);
        }
        if amount < before {
            pool.freed.notify_waiters();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Bytes that keep `kept`, such as their share, until the last copy of them is dropped.
pub fn hold(bytes: impl AsRef<[u8]> + Send + 'static, kept: impl Send + 'static) -> Bytes {
    struct Held<Inner, Kept>(Inner, Kept);
    impl<Inner: AsRef<[u8]>, Kept> AsRef<[u8]> for Held<Inner, Kept> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }
    Bytes::from_owner(Held(bytes, kept))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_holder_waits_for_its_own_bytes_and_leaves_another_its_reserve() {
        let budget = Budget::new("max", 900);
        let [hog, other] = ["hog", "other"].map(|name| budget.account(name.into()));
        let held = hold([0; 4], hog.try_take(900).unwrap());
        let mut more = hog.empty();
        let mut growing = Box::pin(more.grow_to(500));
        assert!((&mut growing).now_or_never().is_none());
        assert_eq!((other.room(), other.clone().up_to(7).room()), (100, 7));
        assert_eq!(hog.refusal("full").message, "full; hog holds 900 of the 900 in use");
        drop(held);
        assert!(growing.now_or_never().is_some());
        assert_eq!(budget.usage().used, 500);
    }
}
