//! Waking the readers of a topic a few at a time.
//!
//! One write can wake thousands of streams. If they all became runnable at once, every request that came
//! meanwhile would wait behind them. So they wait in a line for each topic, and the lines take turns.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use topics_store::Change;

/// About a fifth of a millisecond of work for each of the runtime's threads.
const WOKEN_PER_THREAD: usize = 16;

#[derive(Default)]
pub(crate) struct Turns {
    lines: Mutex<Lines>,
    has_lines: Notify,
}

#[derive(Default)]
struct Lines {
    by_topic: HashMap<u64, VecDeque<Arc<Reader>>>,
    /// The keys of `by_topic`, the next one first.
    order: VecDeque<u64>,
}

/// Stands in for a task's waker, and joins a line when it is woken.
struct Reader {
    turns: Arc<Turns>,
    topic: u64,
    task: Waker,
}

impl Wake for Reader {
    fn wake(self: Arc<Self>) {
        let Lines { by_topic, order } = &mut *self.turns.lines.lock();
        if order.is_empty() {
            self.turns.has_lines.notify_one();
        }
        let line = by_topic.entry(self.topic).or_insert_with(|| {
            order.push_back(self.topic);
            VecDeque::new()
        });
        line.push_back(self.clone());
    }
}

impl Lines {
    fn pop(&mut self) -> Option<Arc<Reader>> {
        let topic = self.order.pop_front()?;
        let line = self.by_topic.get_mut(&topic)?;
        let reader = line.pop_front();
        if line.is_empty() {
            self.by_topic.remove(&topic);
        } else {
            self.order.push_back(topic);
        }
        reader
    }
}

impl Turns {
    /// Resolves when the change has happened, and its turn has come. `topic` is the life of a page.
    pub async fn after(self: Arc<Self>, topic: u64, change: Change) {
        let mut happened = pin!(change.happened());
        poll_fn(|context| {
            let reader = Reader { turns: self.clone(), topic, task: context.waker().clone() };
            happened.as_mut().poll(&mut Context::from_waker(&Arc::new(reader).into()))
        })
        .await;
    }

    /// Spawn this once.
    pub async fn give_out(self: Arc<Self>) {
        let at_once = WOKEN_PER_THREAD * Handle::current().metrics().num_workers();
        let mut next = Vec::new();
        loop {
            {
                let mut lines = self.lines.lock();
                next.extend(std::iter::from_fn(|| lines.pop()).take(at_once));
            }
            if next.is_empty() {
                self.has_lines.notified().await;
            } else {
                next.drain(..).for_each(|reader| reader.task.wake_by_ref());
                // The runtime comes back here once it has run them, and has looked for new requests.
                tokio::task::yield_now().await;
            }
        }
    }
}
