//! `delete_when_idle_ms`: a topic goes by itself once it has been empty and unused for that long.

use topics_protocol::Seq;

use super::Topic;
use crate::core::State;
use crate::format::{Op, StoredDeletedTopic, TopicId};
use crate::log::Urgency;

/// Since when the sweep has found a topic idle. It is not stored, so a restart gives each its full time again.
#[derive(Clone, Copy)]
pub(crate) struct Idle {
    since_ms: u64,
    /// Its head, and when it was last read or claimed from. A change in either is a use between two sweeps.
    traces: (Seq, Option<u64>),
}

impl Topic {
    /// What a worker or a group has yet to be told would go with the topic.
    fn owes_a_tombstone(&self) -> bool {
        self.groups.all().any(|(_, group)| group.open_above() < self.marks.floor)
            || self.all_jobs().any(|(_, queue)| {
                !queue.unreported.is_empty() || queue.unconfirmed.gaps().next().is_some()
            })
    }
}

impl State {
    /// The sweep's part.
    pub fn delete_if_idle(&mut self, id: TopicId, now_ms: u64) {
        let Some(topic) = self.catalog.get(id).filter(|topic| topic.config.delete_when_idle_ms > 0)
        else {
            return;
        };
        // Deleting it would take a router or a declared group along.
        let is_kept = !self.catalog.routers.touching(id).is_empty()
            || topic.groups.declared().next().is_some()
            || self.check_changeable(&topic.name).is_err();
        let remains = self.catalog.update(id, |topic| {
            let is_awaited =
                topic.waiters.any() || topic.all_jobs().any(|(_, queue)| queue.waiters.any());
            if is_kept || is_awaited || topic.owes_a_tombstone() || topic.marks.live.records > 0 {
                topic.idle = None;
                return None;
            }
            let seen = topic.groups.all().filter_map(|(_, group)| group.last_seen_ts);
            let traces = (
                topic.marks.head,
                seen.chain(topic.last_read_ts).chain(topic.queue.last_claim_ts).max(),
            );
            let idle = topic
                .idle
                .filter(|idle| idle.traces == traces)
                .unwrap_or(Idle { since_ms: now_ms, traces });
            topic.idle = Some(idle);
            let is_over = now_ms.saturating_sub(idle.since_ms) >= topic.config.delete_when_idle_ms;
            is_over.then_some(StoredDeletedTopic {
                floor: topic.marks.floor,
                head: topic.marks.head,
                records: 0,
            })
        });
        if let Some(remains) = remains.flatten() {
            self.log_and_apply(&[Op::Delete { topic: id, remains, ts: now_ms }], Urgency::Now);
        }
    }
}
