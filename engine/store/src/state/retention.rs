//! Caps and TTL. Writes leave eviction for later, and whoever looks at a topic settles it first,
//! so nobody ever sees a topic over its limits.

use topics_protocol::{Discard, Reason, TopicConfig, WouldDrop};

use super::cut::{Cut, End, Goal, Walk};
use super::{Access, Gap, Miss, State, Topic, TopicId};
use crate::StorageError;
use crate::log::{Op, Urgency};
use crate::records::Totals;

impl Topic {
    fn may_be_cut(&self, goal: Goal) -> bool {
        let held = self.visible_totals();
        held.records > 0 && goal.claims(self.oldest_ts, held)
    }

    pub fn is_over_cap(&self) -> bool {
        self.may_be_cut(Goal::caps(&self.config))
    }

    /// What it can take before it rejects.
    pub fn room(&self) -> Totals {
        let rejects = self.config.discard == Discard::Reject;
        let limit = |cap| if rejects && cap > 0 { cap } else { u64::MAX };
        let (records, bytes) = (limit(self.config.cap_records), limit(self.config.cap_bytes));
        Totals { records, bytes } - self.marks.live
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
    ) -> Result<(WouldDrop, Option<StorageError>), Miss> {
        let cut_by = |config| {
            let Cut { through, left, end, .. } =
                Walk::over(self, Goal::all(config, now_ms), access).cut();
            match end {
                End::Found(_) => Ok((through, left, None)),
                End::Unreadable(error) => Ok((through, left, Some(error))),
                End::Missed(miss) => Err(miss),
            }
        };
        let (through, left, unreadable) = cut_by(config)?;
        let (gone_anyway, left_now, _) = cut_by(&self.config)?;
        let Totals { records, bytes } = left_now - left;
        let dropped = Gap::new(gone_anyway.next(), through, Reason::Cap, records, now_ms);
        let unread = self.groups.all().filter_map(|(name, group)| {
            Some((name.to_string(), group.share_of(self, dropped)?.missed_estimate))
        });
        Ok((WouldDrop { records, bytes, unread: unread.collect() }, unreadable))
    }
}

impl State {
    /// Evicts what the topic's limits no longer allow, and lets its leases lapse. At a miss, it has
    /// evicted up to there.
    pub fn settle(&mut self, id: TopicId, now_ms: u64, access: Access<'_>) -> Result<(), Miss> {
        let Some(topic) = self.catalog.get(id) else { return Ok(()) };
        let lapsed = topic.queue.leases.next_due_ms().is_some_and(|due_ms| due_ms <= now_ms);
        // Each record gets the reason that came first, and caps overflow at the last write.
        let goals = [
            (Reason::Ttl, Goal::ttl(&topic.config, topic.marks.last_ts.min(now_ms))),
            (Reason::Cap, Goal::caps(&topic.config)),
            (Reason::Ttl, Goal::ttl(&topic.config, now_ms)),
        ];
        if lapsed {
            self.catalog.update(id, |topic| topic.queue.leases.lapse(now_ms));
        }
        for (reason, goal) in goals {
            let topic = self.catalog.get(id).filter(|topic| topic.may_be_cut(goal));
            let Some(topic) = topic else { continue };
            let Cut { through, left, written, mut end } =
                Walk::over(topic, goal, access).visible_only().cut();
            let (head, dropped) = (topic.marks.head, topic.marks.live - left);
            if let End::Missed(miss) = &mut end {
                let span = miss.span();
                let has_deletes = topic.removed.count(span.first_seq.previous(), span.last_seq) > 0;
                miss.on_the_way = has_deletes && dropped.records > 0;
            }
            if dropped.records > 0 {
                let evict =
                    Op::Evict { topic: id, head, through, left, reason, written, ts: now_ms };
                self.record(&[evict], Urgency::Never);
                self.upkeep.freed_bytes += dropped.bytes;
            }
            self.catalog.update(id, |topic| {
                *topic.counters.evicted_records.entry(reason).or_default() += dropped.records;
                if let End::Found(Some(oldest_ts)) = end {
                    topic.oldest_ts = oldest_ts;
                }
            });
            if let End::Missed(miss) = end {
                return Err(miss);
            }
        }
        Ok(())
    }
}
