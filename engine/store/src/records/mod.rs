//! The one encoding of records, shared by the log, memory and data files.

mod block;
mod record;
mod span;
mod trail;

pub(crate) use block::{Block, BlockBuilder, Run, Stamped};
pub use record::{Batch, Record};
pub(crate) use span::{Span, Totals, share};
pub(crate) use trail::Trail;
