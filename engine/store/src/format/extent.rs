//! A data file is a magic and then extents, back to back. An extent is one topic's records over one
//! range of seqs: its blocks, the pages of its tag table, and the index of both.

use serde::{Deserialize, Serialize};

use super::ids::TopicId;
use super::span::Span;
use super::tags::TagPage;

pub(crate) const DATA_MAGIC: &[u8] = b"topicsD1";
pub(crate) const DATA_HEADER_BYTES: u64 = DATA_MAGIC.len() as u64;

/// A checksummed piece of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

/// What the manifest knows of an extent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub span: Span,
    /// Blocks, tag table and index together.
    pub size_bytes: u64,
    pub index: Piece,
}

/// Where each block and tag page of an extent is.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    pub topic: TopicId,
    pub blocks: Vec<(Span, Piece)>,
    pub tag_pages: Vec<TagPage>,
}
