//! Push delivery: a worker that claims records through the topics API, and POSTs each to a handler on the
//! same machine. The sidecar runs it against its own port, and `kubectl-topics dev` against its engine.
//!
//! `supply.rs` claims as many records as the handler has room for. `delivery.rs` sees one of them through,
//! from its request to its ack. `handler.rs` speaks to the handler, and `pool.rs` to the API.

mod delivery;
mod event;
mod handler;
mod metrics;
mod pool;
mod supply;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures::future::{BoxFuture, join_all};
use tokio::sync::Semaphore;
use topics_protocol::push::Push;

pub use self::metrics::PushMetrics;
use crate::Stop;

/// Finds the namespace that a topic is in.
pub type Namespaces = Box<dyn Fn(String) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// How many large replies of handlers are held at once.
const LARGE_REPLIES: usize = 8;

/// What all of a process's entries share.
pub struct Pusher {
    /// Such as `http://127.0.0.1:4000`.
    api_url: String,
    namespaces: Namespaces,
    metrics: PushMetrics,
    stop: Stop,
    /// What the records that are being delivered add up to.
    held_bytes: AtomicUsize,
    large_replies: Arc<Semaphore>,
}

impl Pusher {
    pub fn new(api_url: String, namespaces: Namespaces, metrics: PushMetrics, stop: Stop) -> Self {
        Pusher {
            api_url,
            namespaces,
            metrics,
            stop,
            held_bytes: 0.into(),
            large_replies: Arc::new(Semaphore::new(LARGE_REPLIES)),
        }
    }

    /// Delivers until the stop, and then gives back what it holds. The API must go on serving until it returns.
    pub async fn run(self, entries: Vec<Push>) {
        let pusher = Arc::new(self);
        join_all(entries.into_iter().map(|entry| supply::run(pusher.clone(), entry))).await;
    }
}
