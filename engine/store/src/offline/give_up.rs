//! Turning records that a repair cannot read into gaps.

use topics_protocol::Reason;

use crate::format::{SeqSet, Span};
use crate::topic::Topic;

impl Topic {
    /// Turns the live records of `span`, wherever it lies, into `corrupt` gaps.
    /// It is not logged, and leaves the topic's totals to be counted again.
    pub fn give_up(&mut self, span: Span, ts: u64) {
        for gap in self.gaps_if_lost(span.first_seq.previous(), span.last_seq, Reason::Corrupt, ts)
        {
            let gap = gap.written((span.first_ts, span.last_ts));
            let seqs = self.live_seqs(gap.gap_from.previous(), gap.gap_to);
            let mut groups = std::mem::take(&mut self.groups);
            groups.change_all(|group| {
                group.loss_in(self, gap).into_iter().for_each(|it| group.queue.count_loss(it))
            });
            groups.forget_jobs(&seqs);
            self.groups = groups;
            self.queue.leases.forget_all(&seqs);
            // Above the floor, no seq is both removed and in a gap.
            self.removed.drop_within(gap.gap_from, gap.gap_to);
            self.lose(gap);
        }
        self.raise_floor(self.marks.floor);
        self.drop_dead_chunks(&SeqSet::of([span.first_seq]));
    }
}
