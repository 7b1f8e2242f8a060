//! Watch sessions.

mod error;
mod requests;
mod sessions;

pub use self::error::SessionError;
pub use self::requests::{FoundSession, OpenSession, SESSION_TTL_MS};
pub use self::sessions::Cursors;
pub(crate) use self::sessions::{Sessions, SharedSession};
