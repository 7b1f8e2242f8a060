//! One topic in memory, and the changes that all features make to it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use topics_protocol::{Durability, Reason, Seq, TopicConfig};

use super::counters::Counters;
use super::gaps::{Gap, Gaps};
use super::history::History;
use super::idempotency::{IdempotencyKeys, KeyedWrite};
use super::idle::Idle;
use super::reservation::Reservation;
use super::tags::NewestTags;
use super::visibility::Pending;
use super::write_rate::WriteRate;
use crate::core::Waiters;
use crate::data::Extent;
use crate::events::Listeners;
use crate::format::{KeyHash, Position, Run, SeqSet, TopicId, Totals};
use crate::jobs::{Groups, Queue};
use crate::limits::{Footprint, LogShare};
use crate::retention::Gate;

/// Where a topic stands: `origin <= floor <= head`, and the seq after the floor is the first live one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Marks {
    /// The seqs up to here belong to deleted topics of this name.
    pub origin: Seq,
    pub floor: Seq,
    /// Includes pending records, as `live` does.
    pub head: Seq,
    pub live: Totals,
    /// The time of the last write, or 0.
    pub last_ts: u64,
}

pub(crate) struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub config: Arc<TopicConfig>,
    pub marks: Marks,
    pub gaps: Gaps,
    /// The deleted seqs above the floor, and [`Gaps::old_trims`].
    pub removed: SeqSet,
    /// Where the last delete was logged, until it is erased.
    pub removed_at: Option<Position>,
    pub history: History,
    pub keys: IdempotencyKeys,
    pub reservation: Reservation,
    /// Empty unless it is one.
    pub queue: Queue,
    pub groups: Groups,

    // The rest does not outlive the process.
    /// What the catalog has counted for it. It is measured after each change.
    pub footprint: Footprint,
    pub created_at: Position,
    /// After leaving `ephemeral`, older records survive a restart only once flushed to here.
    pub durable_at: Position,
    /// The batches that wait for a sync, oldest first, and what they add up to.
    pub pending: VecDeque<Pending>,
    pub pending_totals: Totals,
    pub waiters: Waiters,
    pub gate: Weak<Gate>,
    pub listeners: Listeners,
    /// `None` until an append first expects a tag.
    pub newest_tags: Option<Box<NewestTags>>,
    pub write_rate: WriteRate,
    pub logged: LogShare,
    /// No live record is older, so the TTL needs no look until this has expired.
    pub oldest_ts: u64,
    /// Whether `marks.live.bytes` may be an estimate. See [`subtract_live`].
    pub bytes_may_be_estimated: bool,
    pub last_read_ts: Option<u64>,
    pub idle: Option<Idle>,
    pub counters: Counters,
}

impl Topic {
    pub fn new(id: TopicId, name: Arc<str>, config: Arc<TopicConfig>) -> Self {
        Topic {
            id,
            name,
            config,
            marks: Marks::default(),
            gaps: Gaps::default(),
            removed: SeqSet::default(),
            removed_at: None,
            history: History::default(),
            keys: IdempotencyKeys::default(),
            reservation: Reservation::default(),
            queue: Queue::default(),
            groups: Groups::default(),
            footprint: Footprint::default(),
            created_at: Position::default(),
            durable_at: Position::default(),
            pending: VecDeque::new(),
            pending_totals: Totals::default(),
            waiters: Waiters::default(),
            gate: Weak::new(),
            listeners: Listeners::default(),
            newest_tags: None,
            write_rate: WriteRate::default(),
            logged: LogShare::default(),
            oldest_ts: 0,
            bytes_may_be_estimated: false,
            last_read_ts: None,
            idle: None,
            counters: Counters::default(),
        }
    }

    /// Whether its records stay in RAM, as an `events` topic's do too.
    pub fn is_ephemeral(&self) -> bool {
        self.config.class() == Durability::Ephemeral
    }

    /// The first gap in which a group may have been lost along with the records. `unknown_head` is
    /// where the last restore or repair put the topics whose heads it did not know.
    pub fn recovery_gap(&self, unknown_head: Seq) -> Option<Gap> {
        let own = self.gaps.all().iter().filter(|gap| gap.gap_from > self.marks.origin);
        own.copied().find(|gap| {
            gap.reason == Reason::Restored || (gap.gap_from..=gap.gap_to).contains(&unknown_head)
        })
    }

    pub(crate) fn append(
        &mut self,
        run: Run<'_>,
        key: Option<KeyHash>,
        block_bytes: usize,
    ) -> Result<(), String> {
        if run.first_seq != self.marks.head.next() || run.totals.records == 0 {
            let name = &self.name;
            let head = self.marks.head;
            return Err(format!("topic {name:?} is at {head}, and {} follows", run.first_seq));
        }
        self.marks.head = run.last_seq();
        self.marks.live = self.marks.live + run.totals;
        self.marks.last_ts = run.ts;
        self.history.push(run, block_bytes);
        if let Some(tags) = &mut self.newest_tags {
            tags.note(run);
        }
        if let Some(hash) = key {
            let Run { first_seq, ts, totals, .. } = run;
            self.keys.insert(KeyedWrite {
                hash: hash.short(),
                first_seq,
                count: totals.records,
                ts,
            });
        }
        Ok(())
    }

    /// The gaps that losing the live records above `cursor`, up to `through`, would make.
    pub(crate) fn gaps_if_lost(
        &self,
        cursor: Seq,
        through: Seq,
        reason: Reason,
        ts: u64,
    ) -> Vec<Gap> {
        let gap = |(cursor, through)| {
            // A gap ends at a lost record, so that a reader who missed only deletes is not told.
            let from = self.removed.pass(cursor).next();
            let to = self.removed.pass_down(through);
            (from <= to).then(|| Gap::new(from, to, reason, self.live_between(cursor, through), ts))
        };
        self.gaps
            .around(cursor.max(self.marks.floor), through)
            .into_iter()
            .filter_map(gap)
            .collect()
    }

    pub(crate) fn jump(&mut self, through: Seq, reason: Reason, missed: u64, ts: u64) {
        if through > self.marks.head {
            let Marks { head, last_ts, .. } = self.marks;
            let gap = Gap::new(head.next(), through, reason, missed, ts)
                .written((last_ts, last_ts.max(ts)));
            self.groups.count_loss(gap);
            self.lose(gap);
            self.marks.head = through;
            self.raise_floor(self.marks.floor);
        }
    }

    /// Notes a loss that no eviction made, for readers and for the next claim.
    pub(crate) fn lose(&mut self, gap: Gap) {
        self.gaps.insert(gap);
        if self.is_queue() {
            self.queue.count_loss(gap);
        }
    }

    /// Lets go of the extents and blocks that `gone` has left with no live record.
    pub fn drop_dead_chunks(&mut self, gone: &SeqSet) {
        let mut history = std::mem::take(&mut self.history);
        history.retain_touched(gone, |span| self.live_in(span) > 0);
        self.history = history;
    }

    /// A copy of which records are live, and of the extents. It takes the same time however large the topic is.
    pub fn copy_on_disk(&self) -> Topic {
        Topic {
            marks: self.marks,
            gaps: self.gaps.clone(),
            removed: self.removed.clone(),
            removed_at: self.removed_at,
            bytes_may_be_estimated: self.bytes_may_be_estimated,
            history: self.history.only_extents(),
            ..Topic::new(self.id, self.name.clone(), self.config.clone())
        }
    }

    /// As [`Self::copy_on_disk`], with the blocks in memory too.
    pub fn copy_with_blocks(&self) -> Topic {
        Topic { history: self.history.clone(), ..self.copy_on_disk() }
    }

    /// Reads from `extent` in place of what it was written from, unless all of it has gone since.
    pub fn install(&mut self, extent: Arc<Extent>) {
        if self.live_in(extent.span()) > 0 {
            self.history.install(extent);
        }
    }

    pub(crate) fn raise_floor(&mut self, through: Seq) {
        self.marks.floor = self.skip_dead(through);
        self.removed.drop_through(self.marks.floor);
        self.history.drop_through(self.marks.floor);
        self.queue.drop_through(self.marks.floor);
        self.gaps.fold_old(self.marks.origin, self.marks.floor);
    }
}
