//! Eviction by caps and TTL.
//!
//! A write does not evict. Whoever next looks at the topic evicts what is due first, so nobody ever
//! sees a topic that is over its limits.

use topics_protocol::{Discard, Reason, Seq};

use super::scan::{Access, EvictionScan, Interrupted, Limits, ScanEnd, ScanOutcome};
use crate::core::State;
use crate::format::{Op, TopicId, Totals};
use crate::log::Urgency;
use crate::topic::Topic;

impl Topic {
    fn may_need_eviction(&self, limits: Limits) -> bool {
        let held = self.visible_totals();
        held.records > 0
            && self.beside_groups(limits).require_evicting(
                self.marks.floor.next(),
                self.oldest_ts,
                held,
            )
    }

    pub fn is_over_cap(&self) -> bool {
        self.may_need_eviction(Limits::caps(&self.config))
    }

    /// Whether its caps would make room for these records by evicting.
    pub fn would_evict_for(&self, added: Totals) -> bool {
        Limits::caps(&self.config).require_evicting(Seq::ZERO, 0, self.marks.live + added)
    }

    /// A cap that is off is the largest number.
    pub(crate) fn caps(&self) -> Totals {
        let limit = |cap| if cap > 0 { cap } else { u64::MAX };
        Totals { records: limit(self.config.cap_records), bytes: limit(self.config.cap_bytes) }
    }

    /// What it can take before it rejects.
    pub fn room(&self) -> Totals {
        match self.config.discard {
            Discard::Reject => self.caps().room_after(self.marks.live),
            Discard::Old => self
                .room_beside_unread()
                .map_or(Totals { records: u64::MAX, bytes: u64::MAX }, |(room, _)| room),
        }
    }

    pub fn may_have_expired(&self, now_ms: u64) -> bool {
        self.may_need_eviction(Limits::ttl(&self.config, now_ms))
    }
}

impl State {
    /// Evicts what the topic's limits no longer allow, lets its leases lapse, and its scheduled jobs come due. If it is
    /// interrupted, it has evicted up to that point.
    pub fn evict_due(
        &mut self,
        id: TopicId,
        now_ms: u64,
        access: Access<'_>,
    ) -> Result<(), Interrupted> {
        let Some(topic) = self.catalog.get(id) else { return Ok(()) };
        let lapsed = topic.queue.leases.next_due_ms().is_some_and(|due_ms| due_ms <= now_ms);
        let has_due_jobs = topic.queue.timer.as_ref().is_some_and(|timer| timer.has_due(now_ms));
        // Each record gets the reason that came first, and caps overflow at the last write.
        let passes = [
            (Reason::Ttl, Limits::ttl(&topic.config, topic.marks.last_ts.min(now_ms))),
            (Reason::Cap, Limits::caps(&topic.config)),
            (Reason::Ttl, Limits::ttl(&topic.config, now_ms)),
        ];
        if lapsed {
            self.catalog.update(id, |topic| {
                let backoff = topic.backoff(None);
                topic.queue.leases.lapse(now_ms, backoff)
            });
        }
        if has_due_jobs {
            self.ring_timer(id, now_ms);
        }
        for (reason, limits) in passes {
            let topic = self.catalog.get(id).filter(|topic| topic.may_need_eviction(limits));
            let Some(topic) = topic else { continue };
            let ScanOutcome { through, left, written, end, has_estimated } =
                EvictionScan::over(topic, topic.beside_groups(limits), access).visible_only().cut();
            let head = topic.marks.head;
            let dropped = topic.marks.live - left;
            if dropped.records > 0 {
                let evict = Op::Evict {
                    topic: id,
                    head,
                    through,
                    left,
                    reason: reason.into(),
                    written,
                    ts: now_ms,
                };
                self.log_and_apply(&[evict], Urgency::Never);
                self.maintenance.freed_bytes += dropped.bytes;
            }
            self.catalog.update(id, |topic| {
                topic.bytes_may_be_estimated |= has_estimated;
                *topic.counters.evicted_records.entry(reason).or_default() += dropped.records;
                if let ScanEnd::Found(Some(oldest_ts)) = end {
                    topic.oldest_ts = oldest_ts;
                }
            });
            if let ScanEnd::Interrupted(miss) = end {
                return Err(miss);
            }
        }
        Ok(())
    }
}

impl Topic {
    /// Applies an eviction: the live records up to `through` become gaps, and `left` remain.
    pub(crate) fn evict(
        &mut self,
        through: Seq,
        left: Totals,
        reason: Reason,
        written: (u64, u64),
        ts: u64,
    ) {
        // A replay can be ahead: it has already dropped what was only ever in RAM.
        if through > self.marks.floor {
            for gap in self.gaps_if_lost(self.marks.floor, through, reason, ts) {
                let gap = gap.written(written);
                self.count_eviction_in_groups(gap);
                self.gaps.insert(gap);
                if self.is_queue() {
                    self.queue.count_eviction(gap);
                }
            }
            self.marks.live = left;
            self.raise_floor(through);
        }
    }
}
