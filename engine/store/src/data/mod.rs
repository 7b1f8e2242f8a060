//! Immutable data files. Each holds extents back to back. An extent is one topic's records over
//! one range of seqs: its blocks, the pages of its tag table, and the index of both.

mod check;
mod extent;
mod files;
mod reader;
pub(crate) mod tags;
mod writer;

pub(crate) use check::Unreadable;
#[cfg(any(fuzzing, test))]
pub(crate) use extent::Index;
pub(crate) use extent::{Extent, Piece, Placement};
pub(crate) use files::{DATA_FILES, DataFile, Files};
pub(crate) use reader::{Cached, DataReader, Fetched, Part, Source};
pub(crate) use writer::{DATA_HEADER_BYTES, DataWriter};
