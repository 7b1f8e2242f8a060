//! Watch sessions: the topics and cursors of a stream, kept so that it can be opened again.

mod error;
mod requests;
mod sessions;

pub use self::error::SessionError;
pub use self::requests::{FoundSession, OpenSession, SESSION_TTL_MS};
pub use self::sessions::Cursors;
pub(crate) use self::sessions::{Sessions, SharedSession};
