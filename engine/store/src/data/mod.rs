//! Data files, which never change once they are written: writing them, reading them and checking
//! them.
//!
//! Their layout is in `format/extent.rs`.

mod archived;
mod check;
mod extent;
mod files;
mod pack;
mod reader;
mod scrub;
mod search;
mod writer;

pub(crate) use self::archived::ArchivedFile;
pub(crate) use self::check::Unreadable;
pub(crate) use self::extent::Extent;
pub(crate) use self::files::{DataFile, Files};
pub(crate) use self::pack::{LARGE_BLOCKS, Packer};
pub(crate) use self::reader::{Cached, Chunk, DataReader, ExtentPart, Fetched};
pub(crate) use self::scrub::Scrub;
pub(crate) use self::writer::SYNC_STEP_BYTES;
