//! Watch sessions. Making one is logged, so that it outlives a crash. Its cursors move in memory
//! only, and each manifest takes them as they are: a crash can repeat records, and never skip one.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use topics_protocol::{Seq, WatchOptions};

use crate::core::{Catalog, Waiters};
use crate::format::{OwnedItem, StoredSession, TopicId};

/// How far each topic has been sent. `None` once its deletion has been.
pub type Cursors = BTreeMap<Arc<str>, Option<Seq>>;

/// What a session watches, and how far it has come. This is the part that outlives the process.
#[derive(Clone, Debug)]
pub(crate) struct Watch {
    pub id: u128,
    /// A hash of the id and of who made it.
    pub owner: [u8; 32],
    pub options: Arc<WatchOptions>,
    pub cursors: Cursors,
    /// A topic with this id or a later one is not the one that it was made on.
    pub next_topic: TopicId,
}

stored_as!(Watch, StoredSession, { id, owner, options, cursors, next_topic });

impl Watch {
    pub fn memory_bytes(&self) -> u64 {
        const SESSION_BYTES: usize = 1024;
        const ITEM_BYTES: usize = 96;
        let topics = self.cursors.keys();
        let nodes = self.options.nodes.iter();
        let lengths = topics
            .map(|name| name.len())
            .chain(nodes.map(String::len))
            .chain(self.options.tag.as_ref().map(|tag| tag.lowest().len()));
        (SESSION_BYTES + lengths.map(|length| ITEM_BYTES + length).sum::<usize>()) as u64
    }
}

pub(crate) struct Session {
    pub watch: Watch,
    /// Counts the streams opened on it. Only the latest may move its cursors.
    pub generation: u64,
    pub has_stream: bool,
    /// `None` after a start, which gives every session its full time again.
    pub last_used_ms: Option<u64>,
    pub superseded: Waiters,
}

pub(crate) type SharedSession = Arc<Mutex<Session>>;

#[derive(Default)]
pub(crate) struct Sessions {
    by_id: BTreeMap<u128, (SharedSession, u64)>,
    memory_bytes: u64,
}

impl Sessions {
    pub fn count(&self) -> u64 {
        self.by_id.len() as u64
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn get(&self, id: u128) -> Option<&SharedSession> {
        self.by_id.get(&id).map(|(session, _)| session)
    }

    pub fn all(&self) -> Vec<SharedSession> {
        self.by_id.values().map(|(session, _)| session.clone()).collect()
    }

    pub fn insert(&mut self, watch: Watch) {
        let id = watch.id;
        let memory_bytes = watch.memory_bytes();
        let superseded = Waiters::default();
        let session =
            Session { watch, generation: 0, has_stream: false, last_used_ms: None, superseded };
        self.memory_bytes += memory_bytes;
        self.by_id.insert(id, (Arc::new(session.into()), memory_bytes));
    }

    /// Returns the memory that it took.
    pub(crate) fn remove(&mut self, id: u128) -> Option<u64> {
        let (_, memory_bytes) = self.by_id.remove(&id)?;
        self.memory_bytes -= memory_bytes;
        Some(memory_bytes)
    }
}

impl Catalog {
    pub fn end_session(&mut self, id: u128) -> Option<()> {
        let bytes = self.sessions.remove(id)?;
        self.owners.forget(&OwnedItem::Session(id, bytes));
        Some(())
    }
}
