//! What must always be true of a topic, since the promise about loss rests on it.
//!
//! The checks run where state is written and again where it is read. After an op that the store has
//! just made, a failure is a bug. The process then ends before the op is written, and restarts from
//! the log. On a manifest or a log that has been read, a failure is damage, and is returned as an error.

use topics_protocol::Seq;

use super::gaps::Gap;
use super::state::{Marks, Topic};
use crate::core::Catalog;
use crate::format::{Op, SeqSet, Totals};

impl Topic {
    /// It looks at each listed gap, and at no record.
    pub fn check(&self) -> Result<(), String> {
        self.check_ranges()?;
        let Marks { floor, head, live, .. } = self.marks;
        match self.live_between(floor, head) {
            counted if counted == live.records => Ok(()),
            counted => Err(self.problem(format!(
                "it counts {} records, and has {counted} live seqs",
                live.records
            ))),
        }
    }

    /// Checks that every seq up to the head is at most one of lost, removed and live.
    pub fn check_ranges(&self) -> Result<(), String> {
        let Marks { origin, floor, head, .. } = self.marks;
        if origin > floor || floor > head {
            return Err(self.problem(format!(
                "its origin {origin}, floor {floor} and head {head} are out of order"
            )));
        }
        let mut reached = Seq::ZERO;
        for &Gap { gap_from, gap_to, .. } in self.gaps.all() {
            if gap_from <= reached || gap_to < gap_from || gap_to > head {
                return Err(
                    self.problem(format!("its gap from {gap_from} to {gap_to} is out of place"))
                );
            }
            reached = gap_to;
        }
        self.check_removable(&self.removed)
    }

    /// Checks that these seqs have been issued, and that none above the floor is in a gap.
    pub fn check_removable(&self, seqs: &SeqSet) -> Result<(), String> {
        let Some((lowest, highest)) = seqs.bounds() else { return Ok(()) };
        let gaps = self.gaps.above(self.marks.floor.max(lowest.previous()));
        let mut gaps = gaps.take_while(|gap| gap.gap_from <= highest);
        if highest > self.marks.head
            || gaps.any(|gap| seqs.count(gap.gap_from.previous(), gap.gap_to) > 0)
        {
            return Err(self.problem("a seq is removed that never held a record".into()));
        }
        Ok(())
    }

    fn problem(&self, problem: String) -> String {
        format!("topic {:?}: {problem}", self.name)
    }

    /// What its live records will add up to once `gone` have left.
    pub fn live_without(&self, gone: Totals) -> Totals {
        subtract_live(self.marks.live, gone, self.bytes_may_be_estimated)
    }
}

/// Takes records off a topic's live totals, and panics if they were never counted there.
///
/// There is one exception. When a damaged block is evicted, the size of its live records has to be
/// estimated, and from then on the topic's bytes may be a little too few. Nothing on disk says that
/// this has happened, so it is also assumed of every topic that was loaded.
pub(crate) fn subtract_live(live: Totals, gone: Totals, bytes_may_be_estimated: bool) -> Totals {
    let bytes = if bytes_may_be_estimated { gone.bytes.min(live.bytes) } else { gone.bytes };
    live - Totals { bytes, ..gone }
}

impl Catalog {
    /// Checks that an op keeps its topic's ranges in order, before it is applied.
    pub fn check_op(&self, op: &Op<'_>) -> Result<(), String> {
        match *op {
            Op::Evict { head, through, .. } if through > head => {
                Err("an eviction passes the head".into())
            }
            Op::Remove { topic, ref seqs, .. } | Op::Finish { topic, ref seqs, .. } => {
                self.get(topic).map_or(Ok(()), |topic| topic.check_removable(seqs))
            }
            _ => Ok(()),
        }
    }
}
