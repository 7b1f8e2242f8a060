//! Which of a topic's stored records are still live, for use outside the store's lock.

use topics_protocol::Seq;

use crate::format::SeqSet;

/// A topic's floor and removed seqs at one moment, for use outside the store's lock.
#[derive(Clone, Debug, Default)]
pub(crate) struct LiveFilter {
    pub floor: Seq,
    pub removed: SeqSet,
}

impl LiveFilter {
    #[inline]
    pub fn keeps(&self, seq: Seq) -> bool {
        seq > self.floor && !self.removed.contains(seq)
    }

    pub fn keeps_all(&self, first: Seq, last: Seq) -> bool {
        first > self.floor && self.removed.count(first.previous(), last) == 0
    }
}
