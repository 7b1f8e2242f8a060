//! An extent as the running store knows it: the file that it is in, and where.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::files::DataFile;
use crate::format::{Placement, Span, Totals};

#[derive(Debug)]
pub(crate) struct Extent {
    /// Keeps the file from being removed.
    pub file: Arc<DataFile>,
    pub placement: Placement,
    /// What its live records added up to when they were last all read.
    live: Mutex<Totals>,
    /// Whether a read has met damage in it, since the scrub last found it sound.
    pub is_damaged: AtomicBool,
}

impl Extent {
    pub fn new(file: Arc<DataFile>, placement: Placement) -> Self {
        Extent {
            file,
            placement,
            live: Mutex::new(placement.span.totals),
            is_damaged: false.into(),
        }
    }

    /// What its `records` live ones add up to, if that is known. No record comes back to life, so
    /// the same number of them are the same ones.
    pub fn live_totals(&self, records: u64) -> Option<Totals> {
        Some(*self.live.lock()).filter(|live| live.records == records)
    }

    pub fn note_live_totals(&self, live: Totals) {
        *self.live.lock() = live;
    }

    /// About what it takes in memory, or written without compression.
    pub fn plain_bytes(&self) -> u64 {
        let Totals { records, bytes } = self.span().totals;
        self.placement.size_bytes.max(bytes.saturating_add(records.saturating_mul(4)))
    }

    pub fn span(&self) -> Span {
        self.placement.span
    }
}
