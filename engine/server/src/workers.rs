//! The workers that are connected to each queue and group. The store knows who holds a job; only
//! the server knows who is waiting for one, and whose streams are open.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use topics_store::Pool;

/// By the topic and the group.
type Key = (String, Option<String>);

#[derive(Clone, Default)]
pub(crate) struct Workers(Arc<Mutex<HashMap<Key, Crew>>>);

/// Those of one queue or group.
#[derive(Default)]
struct Crew {
    nodes: HashMap<String, Node>,
    /// The sum over all nodes.
    waiting: usize,
}

#[derive(Default)]
struct Node {
    /// Its long-polls and streams, and those of them that want a job now.
    present: usize,
    waiting: usize,
    news: watch::Sender<News>,
}

/// How often a node has done each of the things that its streams must know of.
#[derive(Clone, Copy, Default)]
pub(crate) struct News {
    /// Acks, nacks and extends.
    pub answers: u64,
    pub drains: u64,
}

/// One long-poll or stream, until dropped.
pub(crate) struct Presence {
    workers: Workers,
    key: Key,
    node: String,
    is_waiting: bool,
    pub news: watch::Receiver<News>,
}

fn key_of(pool: Pool<'_>) -> Key {
    (pool.topic.into(), pool.group.map(Into::into))
}

impl Workers {
    pub fn join(&self, pool: Pool<'_>, node: &str) -> Presence {
        let key = key_of(pool);
        let mut crews = self.0.lock();
        let own = crews.entry(key.clone()).or_default().nodes.entry(node.into()).or_default();
        own.present += 1;
        let news = own.news.subscribe();
        Presence { workers: self.clone(), key, node: node.into(), is_waiting: false, news }
    }

    /// Passes news on to the node's streams, if it has any.
    pub fn tell(&self, pool: Pool<'_>, node: &str, change: impl FnOnce(&mut News)) {
        if let Some(own) = self.0.lock().get(&key_of(pool)).and_then(|crew| crew.nodes.get(node)) {
            own.news.send_modify(change);
        }
    }
}

impl Presence {
    /// Says whether this one wants a job now, and returns whether any other node does.
    pub fn set_waiting(&mut self, is_waiting: bool) -> bool {
        let was_waiting = std::mem::replace(&mut self.is_waiting, is_waiting);
        let mut crews = self.workers.0.lock();
        let Some(Crew { nodes, waiting }) = crews.get_mut(&self.key) else { return false };
        let Some(own) = nodes.get_mut(&self.node) else { return false };
        for count in [&mut *waiting, &mut own.waiting] {
            *count = *count + usize::from(is_waiting) - usize::from(was_waiting);
        }
        *waiting > own.waiting
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.set_waiting(false);
        let mut crews = self.workers.0.lock();
        let Some(Crew { nodes, .. }) = crews.get_mut(&self.key) else { return };
        let Some(own) = nodes.get_mut(&self.node) else { return };
        own.present -= 1;
        if own.present == 0 {
            nodes.remove(&self.node);
        }
        if nodes.is_empty() {
            crews.remove(&self.key);
        }
    }
}
