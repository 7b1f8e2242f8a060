//! A group is a queue over records that stay. Of the live records, those above `unclaimed_above` or in
//! `passed` are unread, those in its lease table are pending, and all others are finished.

use std::sync::Arc;

use topics_protocol::{GroupConfig, Seq};

use crate::format::GroupChange;
use crate::jobs::queue::Queue;
use crate::topic::{Gap, Topic};

#[derive(Debug, Default)]
pub(crate) struct Group {
    pub config: Arc<GroupConfig>,
    pub queue: Queue,
    /// Only the manifest keeps it.
    pub last_seen_ts: Option<u64>,
    /// Whether it is below the floor altogether, and so loses all that is evicted next.
    pub(crate) is_behind_floor: bool,
}

impl Group {
    /// No record up to here is unfinished.
    pub fn open_above(&self) -> Seq {
        let leases = &self.queue.leases;
        let first_pending = leases.above(Seq::ZERO).next().map(|(seq, _)| seq);
        first_pending
            .into_iter()
            .chain(leases.passed.first())
            .map(Seq::previous)
            .fold(leases.unclaimed_above, Seq::min)
    }

    /// The end of the finished prefix. A loss is settled once it is told or committed.
    pub fn cursor(&self) -> Seq {
        let unreported = self.queue.unreported.iter().map(|gap| gap.gap_from.previous());
        unreported.fold(self.open_above(), Seq::min)
    }

    /// What it would lose of `evicted`, whose records are still live in `topic`.
    pub fn loss_in(&self, topic: &Topic, evicted: Gap) -> Option<Gap> {
        let leases = &self.queue.leases;
        let before = evicted.gap_from.previous();
        let pending = leases.above(before).take_while(|(seq, _)| *seq <= evicted.gap_to);
        let part = |gap_from, gap_to, missed_estimate| Gap {
            gap_from,
            gap_to,
            missed_estimate,
            ..evicted
        };
        let unread_above = topic.skip_dead(leases.unclaimed_above.max(before));
        let unread = (unread_above < evicted.gap_to).then(|| {
            let records = topic.live_between(unread_above, evicted.gap_to);
            part(unread_above.next(), evicted.gap_to, records)
        });
        let pending = pending.map(|(seq, _)| part(seq, seq, 1)).reduce(Gap::then);
        let passed = leases
            .passed
            .bounds_within(before, evicted.gap_to)
            .map(|(first, last)| part(first, last, leases.passed.count(before, evicted.gap_to)));
        // Pending and passed records lie among one another.
        let claimed_past = pending.into_iter().chain(passed).reduce(|one, other| {
            part(
                one.gap_from.min(other.gap_from),
                one.gap_to.max(other.gap_to),
                one.missed_estimate + other.missed_estimate,
            )
        });
        claimed_past.into_iter().chain(unread).reduce(Gap::then)
    }

    pub(crate) fn apply(&mut self, topic: &Topic, change: &GroupChange) {
        let queue = &mut self.queue;
        match *change {
            GroupChange::Configure(ref config) => self.config = config.0.clone(),
            GroupChange::Seek(cursor) => {
                let Queue { dead_lettered, lost, .. } = *queue;
                *queue = Queue { dead_lettered, lost, ..Queue::default() };
                queue.leases.unclaimed_above = cursor;
                // These are told again if it went back, but were counted when they happened.
                for gap in topic.gaps.all_between(cursor, topic.marks.head) {
                    queue.add_unreported(gap);
                    queue.drop_through(topic.marks.floor);
                }
            }
            GroupChange::Commit(seq) => {
                queue.leases.unclaimed_above = queue.leases.unclaimed_above.max(seq);
                queue.leases.forget_through(seq);
                queue.unconfirmed.retain(|gap| gap.gap_to > seq);
                queue.unreported.retain(|gap| gap.gap_to > seq);
                queue.unreported.iter_mut().for_each(|gap| *gap = gap.above(seq));
            }
            GroupChange::Finish { ref seqs, dead_letters } => {
                queue.leases.forget_all(seqs);
                queue.dead_lettered += dead_letters;
            }
            GroupChange::CountLoss(gap) => queue.lost.add(gap.into(), true),
            GroupChange::Delete => {}
        }
        queue.waiters.wake();
    }
}
