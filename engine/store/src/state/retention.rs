//! Caps and TTL. Writes leave eviction for later, and whoever looks at a topic settles it first,
//! so nobody ever sees a topic over its limits. Whole extents and blocks are passed by their
//! totals; only the block that the cut falls in is read.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use topics_protocol::{Discard, Reason, Seq, TopicConfig};

use super::{State, Topic, TopicId};
use crate::StorageError;
use crate::data::{DataReader, Extent, Piece, Source};
use crate::log::{Op, Urgency};
use crate::records::{Block, Span, Totals};

/// Which records must go. A zero cap is off.
#[derive(Clone, Copy, Default)]
struct Goal {
    written_by_ms: Option<u64>,
    cap: Totals,
}

impl Goal {
    fn ttl(config: &TopicConfig, now_ms: u64) -> Goal {
        let written_by_ms = now_ms.checked_sub(config.ttl_ms).filter(|_| config.ttl_ms > 0);
        Goal { written_by_ms, ..Goal::default() }
    }

    fn caps(config: &TopicConfig) -> Goal {
        let cap = match config.discard {
            Discard::Old => Totals { records: config.cap_records, bytes: config.cap_bytes },
            Discard::Reject => Totals::default(),
        };
        Goal { cap, ..Goal::default() }
    }

    fn all(config: &TopicConfig, now_ms: u64) -> Goal {
        Goal { cap: Goal::caps(config).cap, ..Goal::ttl(config, now_ms) }
    }

    /// Whether a record of this time must go, when it and the later ones add up to `held`.
    fn claims(&self, ts: u64, held: Totals) -> bool {
        let over = |held, cap| cap > 0 && held > cap;
        self.written_by_ms.is_some_and(|written_by_ms| ts <= written_by_ms)
            || over(held.records, self.cap.records)
            || over(held.bytes, self.cap.bytes)
    }
}

/// Whether a walk may read from disk while the store's lock is held.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub reader: &'a DataReader,
    pub may_block: bool,
}

/// What a walk needed from disk: a block, or else the extent's index.
pub(crate) struct Miss(Arc<Extent>, Option<(Span, Piece)>);

impl Miss {
    /// Brings it into the cache. The next walk meets any failure again.
    pub fn load(self, reader: &DataReader) {
        match self {
            Miss(extent, Some((span, piece))) => drop(reader.block(&extent, span, piece)),
            Miss(extent, None) => drop(reader.index(&extent)),
        }
    }
}

/// Where a goal cuts a topic.
struct Cut {
    through: Seq,
    dropped: Totals,
    oldest_kept_ts: Option<u64>,
    unreadable: Option<StorageError>,
}

struct Walk<'a> {
    goal: Goal,
    floor: Seq,
    /// The records above this seq neither count nor go. They add up to `spared`.
    spared_above: Seq,
    spared: Totals,
    access: Access<'a>,
    through: Seq,
    /// The records above `through`.
    left: Totals,
    oldest_kept_ts: Option<u64>,
    unreadable: Option<StorageError>,
}

/// Breaks when the cut is found, or at a miss.
type Step = ControlFlow<Option<Miss>>;

impl Walk<'_> {
    fn goes(&self, seq: Seq, ts: u64, held: Totals) -> bool {
        seq <= self.floor || seq <= self.spared_above && self.goal.claims(ts, held - self.spared)
    }

    /// Passes over a span or stops at it, and looks inside only if the cut may fall there.
    fn cross(&mut self, span: Span, inside: impl FnOnce(&mut Self) -> Step) -> Step {
        if !self.goes(span.first_seq, span.first_ts, self.left) {
            self.oldest_kept_ts = Some(span.first_ts);
            return Break(None);
        }
        let after = self.left - span.totals;
        if span.totals.records == 1
            || self.goes(span.last_seq, span.last_ts, after + Totals::one(0))
        {
            (self.through, self.left) = (span.last_seq, after);
            return Continue(());
        }
        inside(self)
    }

    fn block(&mut self, block: &Block) -> Step {
        let mut records = block.records_above(Seq::ZERO);
        records.try_for_each(|stamped| self.cross(stamped.span(), |_| Continue(())))
    }

    fn extent(&mut self, extent: &Arc<Extent>) -> Step {
        let reader = self.access.reader;
        let miss = |block| Miss(extent.clone(), block);
        let index = self.fetch(reader.cached_index(extent), miss(None), || reader.index(extent))?;
        index.blocks.iter().try_for_each(|&(span, piece)| {
            self.cross(span, |walk| {
                let (cached, miss) =
                    (reader.cached_block(extent, piece), miss(Some((span, piece))));
                let block = walk.fetch(cached, miss, || reader.block(extent, span, piece))?;
                walk.block(&block)
            })
        })
    }

    /// An unreadable piece stops the walk. Reads report it, and it goes once all of it must.
    fn fetch<T>(
        &mut self,
        cached: Option<T>,
        miss: Miss,
        read: impl FnOnce() -> Result<T, StorageError>,
    ) -> ControlFlow<Option<Miss>, T> {
        if cached.is_none() && !self.access.may_block {
            return Break(Some(miss));
        }
        cached.map_or_else(read, Ok).map_or_else(
            |error| {
                self.unreadable = Some(error);
                Break(None)
            },
            Continue,
        )
    }
}

impl Topic {
    fn may_be_cut(&self, goal: Goal) -> bool {
        let held = self.visible_totals();
        held.records > 0 && goal.claims(self.oldest_ts, held)
    }

    pub fn is_over_cap(&self) -> bool {
        self.may_be_cut(Goal::caps(&self.config))
    }

    pub fn may_have_expired(&self, now_ms: u64) -> bool {
        self.may_be_cut(Goal::ttl(&self.config, now_ms))
    }

    /// How much more `config` would evict than the present one, once the writes in flight have
    /// landed, and the error if an unreadable piece kept that from being counted in full.
    pub fn would_drop(
        &self,
        config: &TopicConfig,
        now_ms: u64,
        access: Access<'_>,
    ) -> Result<(Totals, Option<StorageError>), Miss> {
        let under = |config| {
            self.cut(Goal::all(config, now_ms), self.marks.head, Totals::default(), access)
        };
        let (new, present) = (under(config)?, under(&self.config)?);
        Ok((new.dropped - present.dropped, new.unreadable))
    }

    fn cut(
        &self,
        goal: Goal,
        spared_above: Seq,
        spared: Totals,
        access: Access<'_>,
    ) -> Result<Cut, Miss> {
        let (floor, left) = (self.marks.floor, self.history.stored());
        let (through, oldest_kept_ts, unreadable) = (floor, None, None);
        let mut walk = Walk {
            goal,
            floor,
            spared_above,
            spared,
            access,
            through,
            left,
            oldest_kept_ts,
            unreadable,
        };
        let mut sources = self.history.sources(floor, self.marks.head);
        let ended = sources.try_for_each(|source| match source {
            Source::Extent(extent) => walk.cross(extent.span(), |walk| walk.extent(&extent)),
            Source::Block(block) => walk.cross(block.span, |walk| walk.block(&block)),
        });
        if let Break(Some(miss)) = ended {
            return Err(miss);
        }
        let Walk { through, left, oldest_kept_ts, unreadable, .. } = walk;
        Ok(Cut { through, dropped: self.marks.live - left, oldest_kept_ts, unreadable })
    }
}

impl State {
    /// Evicts what the topic's limits no longer allow.
    pub fn settle(&mut self, id: TopicId, now_ms: u64, access: Access<'_>) -> Result<(), Miss> {
        let Some(topic) = self.catalog.get(id) else { return Ok(()) };
        // Each record gets the reason that came first, and caps overflow at the last write.
        let goals = [
            (Reason::Ttl, Goal::ttl(&topic.config, topic.marks.last_ts.min(now_ms))),
            (Reason::Cap, Goal::caps(&topic.config)),
            (Reason::Ttl, Goal::ttl(&topic.config, now_ms)),
        ];
        for (reason, goal) in goals {
            let topic = self.catalog.get(id).filter(|topic| topic.may_be_cut(goal));
            let Some(topic) = topic else { continue };
            let Cut { through, dropped, oldest_kept_ts, .. } =
                topic.cut(goal, topic.visible_head(), topic.pending_totals(), access)?;
            if dropped.records > 0 {
                let (head, left) = (topic.marks.head, topic.marks.live - dropped);
                let evict = Op::Evict { topic: id, head, through, left, reason, ts: now_ms };
                self.record(&[evict], Urgency::Never);
                self.upkeep.freed_bytes += dropped.bytes;
            }
            self.catalog.update(id, |topic| {
                topic.oldest_ts = oldest_kept_ts.unwrap_or(topic.oldest_ts);
                *topic.counters.evicted_records.entry(reason).or_default() += dropped.records;
            });
        }
        Ok(())
    }
}
