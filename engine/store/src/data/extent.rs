use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::files::DataFile;
use crate::format::{Span, TagPage, Totals};
use crate::topic::TopicId;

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
    /// What its live records added up to when they were last all read.
    live: Mutex<Totals>,
}

impl Extent {
    pub fn new(file: Arc<DataFile>, placement: Placement) -> Self {
        Extent { file, placement, live: Mutex::new(placement.span.totals) }
    }

    /// What its `records` live ones add up to, if that is known. No record comes back to life, so
    /// the same number of them are the same ones.
    pub fn live_totals(&self, records: u64) -> Option<Totals> {
        Some(*self.live.lock()).filter(|live| live.records == records)
    }

    pub fn note_live_totals(&self, live: Totals) {
        *self.live.lock() = live;
    }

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
