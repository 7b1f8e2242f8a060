//! `claim_jitter_ms`: the claims that arrive within one window share the ready jobs evenly.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The open window of each queue.
#[derive(Default)]
pub(crate) struct Windows(Mutex<HashMap<String, Window>>);

struct Window {
    closes_at: Instant,
    wants: Arc<Mutex<Vec<u64>>>,
    shares: Arc<OnceLock<Vec<u64>>>,
}

impl Windows {
    /// Waits for the window to close, and returns how many of the `ready` jobs this claim may take.
    pub async fn share(
        &self,
        queue: &str,
        length: Duration,
        want: u64,
        ready: impl FnOnce() -> u64,
    ) -> u64 {
        let (closes_at, wants, shares, place) = {
            let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let now = Instant::now();
            windows.retain(|_, window| window.closes_at > now);
            let new = || Window {
                closes_at: now + length,
                wants: Arc::default(),
                shares: Arc::default(),
            };
            let window = windows.entry(queue.to_owned()).or_insert_with(new);
            let mut wants = window.wants.lock().unwrap_or_else(PoisonError::into_inner);
            wants.push(want);
            (window.closes_at, window.wants.clone(), window.shares.clone(), wants.len() - 1)
        };
        sleep_until(closes_at).await;
        // Whoever wakes first divides, before anyone has taken any.
        let divided = || divide(ready(), &wants.lock().unwrap_or_else(PoisonError::into_inner));
        shares.get_or_init(divided).get(place).copied().unwrap_or(0)
    }
}

/// Equal shares, except that what one does not want goes to the others.
fn divide(mut ready: u64, wants: &[u64]) -> Vec<u64> {
    let mut modest_first = Vec::from_iter(0..wants.len());
    modest_first.sort_by_key(|place| wants[*place]);
    let mut shares = vec![0; wants.len()];
    for (served, place) in modest_first.into_iter().enumerate() {
        shares[place] = wants[place].min(ready.div_ceil((wants.len() - served) as u64));
        ready -= shares[place];
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_waste_nothing() {
        assert_eq!(divide(10, &[9, 9, 9]), [4, 3, 3]);
        assert_eq!(divide(10, &[9, 1, 9]), [5, 1, 4]);
        assert_eq!(divide(1, &[1, 1]), [1, 0]);
        assert_eq!(divide(99, &[2, 3]), [2, 3]);
    }
}
