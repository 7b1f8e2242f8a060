//! Taking records away: caps, TTL, deletes, erasure and rewriting.

mod erase;
mod evict;
mod gate;
mod preview;
mod remove;
mod rewrite;
mod scan;

pub(crate) use self::erase::{Erasure, Unerased};
pub(crate) use self::gate::{EvictionTurn, Gate};
pub use self::remove::{Remove, Removed};
pub(crate) use self::scan::Access;
