//! Above a topic's floor each seq is a live record, was removed on purpose, or was jumped. Below
//! it, a seq that is in no gap was removed on purpose. This is the arithmetic on that.

use roaring::RoaringTreemap;
use topics_protocol::Seq;

use super::live_filter::LiveFilter;
use super::state::Topic;
use crate::format::{SeqSet, Span};

impl Topic {
    pub fn live_filter(&self) -> LiveFilter {
        LiveFilter { floor: self.marks.floor, removed: self.removed.clone() }
    }

    /// The number of live records above `cursor`, up to `through`.
    pub fn live_between(&self, cursor: Seq, through: Seq) -> u64 {
        let cursor = cursor.max(self.marks.floor);
        let seqs = through.since(cursor);
        let dead = self.gaps.seqs_between(cursor, through) + self.removed.count(cursor, through);
        assert!(dead <= seqs, "a seq of {:?} is both removed and in a gap", self.name);
        seqs - dead
    }

    pub fn live_in(&self, span: Span) -> u64 {
        self.live_between(span.first_seq.previous(), span.last_seq)
    }

    /// Moves `cursor` up to just before the next live record, or to the head.
    pub fn skip_dead(&self, cursor: Seq) -> Seq {
        let mut cursor = cursor.max(self.marks.floor);
        loop {
            cursor = self.removed.pass(cursor);
            match self.gaps.first_above(cursor).filter(|gap| gap.gap_from == cursor.next()) {
                Some(gap) => cursor = gap.gap_to,
                None => return cursor,
            }
        }
    }

    /// The live seqs above `cursor`, up to `through`.
    pub fn live_seqs(&self, cursor: Seq, through: Seq) -> SeqSet {
        let mut seqs = RoaringTreemap::new();
        for (cursor, through) in self.gaps.around(cursor.max(self.marks.floor), through) {
            seqs.insert_range(cursor.next().0..=through.0);
        }
        self.removed.subtract_from(&mut seqs);
        seqs.into()
    }
}
