//! Immutable data files. Each holds extents back to back. An extent is one topic's records over
//! one range of seqs: its blocks, the pages of its tag table, and the index of both.

mod check;
mod extent;
mod files;
mod pack;
mod reader;
mod scrub;
mod writer;

pub(crate) use self::check::Unreadable;
pub(crate) use self::extent::Extent;
pub(crate) use self::files::{DataFile, Files};
pub(crate) use self::pack::{LARGE_BLOCKS, Packer};
pub(crate) use self::reader::{Cached, Chunk, DataReader, ExtentPart, Fetched};
pub(crate) use self::scrub::Scrub;
