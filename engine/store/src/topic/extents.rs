//! A topic's extents, in the order of their seqs.
//!
//! The list grows with the topic, so nothing may go through it under the store's lock. It is a
//! persistent map: a copy takes constant time, and a change to either side copies only a few nodes.
//! A request therefore takes a copy, releases the lock, and goes through that.

use std::sync::Arc;

use imbl::OrdMap;
use topics_protocol::Seq;

use crate::core::holds_store_lock;
use crate::data::Extent;
use crate::format::Span;

#[derive(Clone, Debug, Default)]
pub(crate) struct Extents {
    by_last_seq: OrdMap<Seq, Arc<Extent>>,
    size_bytes: u64,
}

impl Extents {
    pub fn is_empty(&self) -> bool {
        self.by_last_seq.is_empty()
    }

    /// What they take on disk.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// The first extent that reaches above `cursor`.
    pub fn first_above(&self, cursor: Seq) -> Option<&Arc<Extent>> {
        self.by_last_seq.get_next(&cursor.next()).map(|(_, extent)| extent)
    }

    /// The first extent with a record of this time or later. Times never fall as seqs grow.
    pub fn first_since(&self, ts: u64) -> Option<&Arc<Extent>> {
        let mut low = Seq::ZERO;
        let mut high = self.by_last_seq.get_max()?.0;
        while low < high {
            let middle = low.plus(high.since(low) / 2);
            match self.first_above(middle).map(|extent| extent.span()) {
                Some(span) if span.last_ts < ts => low = span.last_seq,
                _ => high = middle,
            }
        }
        self.first_above(low)
    }

    /// All of them. The store's lock must be free.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Extent>> + Clone {
        self.above(Seq::ZERO)
    }

    /// Those that reach above `cursor`. The store's lock must be free.
    pub fn above(&self, cursor: Seq) -> impl Iterator<Item = &Arc<Extent>> + Clone {
        debug_assert!(!holds_store_lock(), "going through a topic's extents under the lock");
        std::iter::successors(self.first_above(cursor), |last| {
            self.first_above(last.span().last_seq)
        })
    }

    /// Puts `extent` in the place of those that it overlaps.
    pub fn install(&mut self, extent: Arc<Extent>) {
        let Span { first_seq, last_seq, .. } = extent.span();
        while let Some(old) = self.first_above(first_seq.previous()).map(|old| old.span())
            && old.first_seq <= last_seq
        {
            self.remove(old);
        }
        self.size_bytes += extent.placement.size_bytes;
        self.by_last_seq.insert(last_seq, extent);
    }

    pub fn remove(&mut self, span: Span) {
        if let Some(old) = self.by_last_seq.remove(&span.last_seq) {
            self.size_bytes -= old.placement.size_bytes;
        }
    }
}
