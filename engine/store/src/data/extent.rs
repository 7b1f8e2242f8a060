use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::DataFile;
use super::tags::TagPage;
use crate::records::Span;
use crate::state::TopicId;

/// A checksummed piece of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

/// What the manifest knows of an extent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub span: Span,
    /// Blocks, tag table and index together.
    pub size_bytes: u64,
    pub index: Piece,
}

#[derive(Debug)]
pub(crate) struct Extent {
    /// Keeps the file from being removed.
    pub file: Arc<DataFile>,
    pub placement: Placement,
}

impl Extent {
    pub fn span(&self) -> Span {
        self.placement.span
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Index {
    pub topic: TopicId,
    pub blocks: Vec<(Span, Piece)>,
    pub tag_pages: Vec<TagPage>,
}
