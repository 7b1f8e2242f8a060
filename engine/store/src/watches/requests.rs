//! Making, opening and ending watch sessions.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use topics_protocol::{Seq, WatchOptions};

use super::error::SessionError;
use super::sessions::{Cursors, Session, SharedSession, Watch};
use crate::core::{Change, During, Store, Ticket};
use crate::format::{Op, OwnedItem};
use crate::limits::{Creator, OfCallers, Refusal};
use crate::log::Urgency;
use crate::platform::Clock;

/// How long a session lasts with no stream.
pub const SESSION_TTL_MS: u64 = 300_000;

/// One stream's hold on a session. The session does not lapse until this is dropped.
pub struct OpenSession {
    session: SharedSession,
    generation: u64,
    clock: Arc<dyn Clock>,
}

/// A session that the caller may open.
#[non_exhaustive]
pub struct FoundSession {
    pub options: Arc<WatchOptions>,
    pub cursors: Cursors,
    /// The topics that have been deleted and made again since the session was.
    pub replaced: Vec<Arc<str>>,
    session: SharedSession,
    clock: Arc<dyn Clock>,
}

fn owner(id: u128, identity: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(id.to_le_bytes()).chain_update(identity).finalize().into()
}

impl Session {
    fn has_lapsed(&mut self, now_ms: u64) -> bool {
        !self.has_stream
            && now_ms.abs_diff(*self.last_used_ms.get_or_insert(now_ms)) >= SESSION_TTL_MS
    }
}

impl Store {
    /// Makes a session that only `identity` can open, and returns its random id.
    pub fn create_session(
        &self,
        identity: &[u8],
        options: WatchOptions,
        cursors: Cursors,
    ) -> Result<(u128, Ticket), SessionError> {
        self.create_session_by(Creator::UNKNOWN, identity, options, cursors)
    }

    /// As [`Self::create_session`], for a caller that is known.
    pub fn create_session_by(
        &self,
        creator: &Creator,
        identity: &[u8],
        options: WatchOptions,
        cursors: Cursors,
    ) -> Result<(u128, Ticket), SessionError> {
        let mut id = [0; 16];
        getrandom::fill(&mut id)
            .map_err(std::io::Error::other)
            .during("make an id for", "a watch")?;
        let id = u128::from_le_bytes(id);
        let options = Arc::new(options);
        let owner = owner(id, identity);

        let mut state = self.lock();
        let watch = Watch { id, owner, options, cursors, next_topic: state.catalog.next_id };
        state.check_writable()?;
        let bytes = watch.memory_bytes();
        for (limit, wanted) in [(OfCallers::Sessions, 1), (OfCallers::SessionBytes, bytes)] {
            let fits = self.check_caller_share(&state, creator, limit, wanted);
            fits.map_err(|Refusal { limit, max }| SessionError::TooMany { limit, max })?;
        }
        let ops = [Op::Watch(watch.into())]
            .into_iter()
            .chain(creator.owning(OwnedItem::Session(id, bytes)));
        state.log_and_apply(&Vec::from_iter(ops), Urgency::Now);
        if let Some(session) = state.catalog.sessions.get(id) {
            session.lock().last_used_ms = Some(self.clock.now_ms());
        }
        Ok((id, self.sync_ticket(&mut state)))
    }

    pub fn find_session(&self, id: u128, identity: &[u8]) -> Result<FoundSession, SessionError> {
        let state = self.lock();
        let shared = state.catalog.sessions.get(id).ok_or(SessionError::NotFound)?;
        let mut session = shared.lock();
        let now_ms = self.clock.now_ms();
        if session.has_lapsed(now_ms) {
            return Err(SessionError::NotFound);
        } else if session.watch.owner != owner(id, identity) {
            return Err(SessionError::NotYours);
        }
        session.last_used_ms = Some(now_ms);
        let Watch { options, cursors, next_topic, .. } = session.watch.clone();
        let is_replaced =
            |name: &&Arc<str>| state.catalog.named(name).is_some_and(|it| it.id >= next_topic);
        Ok(FoundSession {
            options,
            replaced: cursors.keys().filter(is_replaced).cloned().collect(),
            cursors,
            session: shared.clone(),
            clock: self.clock.clone(),
        })
    }

    pub(crate) fn end_lapsed_sessions(&self, now_ms: u64) {
        let sessions = self.lock().catalog.sessions.all();
        for session in sessions.iter().filter(|session| session.lock().has_lapsed(now_ms)) {
            let mut state = self.lock();
            let id = session.lock().watch.id;
            if state.catalog.sessions.get(id).is_some_and(|it| it.lock().has_lapsed(now_ms)) {
                state.log_and_apply(&[Op::Unwatch { id }], Urgency::Never);
            }
        }
    }
}

impl FoundSession {
    /// Takes the session over from any earlier stream, which may be a dead connection, and stores
    /// `cursors` in it. The change happens when a later stream does the same.
    pub fn open(self) -> (OpenSession, Change) {
        let mut session = self.session.lock();
        session.superseded.wake();
        session.generation += 1;
        session.has_stream = true;
        for (topic, cursor) in &mut session.watch.cursors {
            *cursor = self.cursors.get(topic).copied().unwrap_or(*cursor);
        }
        let generation = session.generation;
        let superseded = session.superseded.join();
        drop(session);
        (OpenSession { session: self.session, generation, clock: self.clock }, superseded)
    }
}

impl OpenSession {
    pub fn sent(&self, topic: &str, cursor: Option<Seq>) {
        let session = &mut *self.session.lock();
        if session.generation == self.generation
            && let Some(watch) = session.watch.cursors.get_mut(topic)
        {
            *watch = cursor;
        }
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        let mut session = self.session.lock();
        if session.generation == self.generation {
            session.has_stream = false;
            session.last_used_ms = Some(self.clock.now_ms());
        }
    }
}
