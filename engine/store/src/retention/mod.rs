//! Taking records away, and getting their space back.
//!
//! *Eviction* is what caps and the TTL do. It is involuntary, so it leaves a gap. A *delete* is on
//! purpose, and leaves none. *Erasure* then makes sure that no file holds the deleted bytes, and
//! *rewriting* copies live records out of files that are mostly dead.

mod erase;
mod evict;
mod gate;
mod preview;
mod protect;
mod remove;
mod rewrite;
mod scan;

pub(crate) use self::erase::{Erasure, Unerased};
pub(crate) use self::gate::{EvictionTurn, Gate};
pub use self::remove::{Remove, Removed};
pub(crate) use self::scan::Access;
