//! Telling workers what a queue or a group has lost. One claim gets each tombstone, and it is given
//! again unless it is known to have arrived.

use topics_protocol::{Seq, Tombstone};

use super::claim::Claim;
use super::error::QueueError;
use super::pool::Pool;
use super::unconfirmed::{PreviousReply, Recipient};
use crate::core::{State, Store};
use crate::format::{Op, TombstoneStep, TopicId};
use crate::log::Urgency;

impl State {
    /// It need not be synced: if a crash undoes it, the tombstone is only given again.
    fn log_tombstone_step(&mut self, (topic, pool): (TopicId, Pool<'_>), step: TombstoneStep) {
        self.log_and_apply(&[Op::Tell { topic, group: pool.group, step }], Urgency::Never);
    }

    /// Confirms the tombstones that count as received, now that `heard_from` has made a request.
    pub(crate) fn confirm_implied(
        &mut self,
        (id, pool): (TopicId, Pool<'_>),
        heard_from: Option<&str>,
        now_ms: u64,
    ) -> Result<(), QueueError> {
        let queue = self.catalog.get(id).and_then(|topic| topic.jobs(pool.group));
        for gap_to in queue.ok_or_else(|| pool.missing())?.unconfirmed.implied(heard_from, now_ms) {
            self.log_tombstone_step((id, pool), TombstoneStep::Confirmed(gap_to));
        }
        Ok(())
    }

    /// The tombstone that this claim is to carry, if there is one.
    pub(crate) fn give_tombstone(
        &mut self,
        (id, pool): (TopicId, Pool<'_>),
        claim: Claim<'_>,
        now_ms: u64,
    ) -> Result<Option<Tombstone>, QueueError> {
        let heard_from = (claim.previous_reply == PreviousReply::Received).then_some(claim.node);
        self.confirm_implied((id, pool), heard_from, now_ms)?;
        let (head, again, new) = self.with_pool((id, pool), now_ms, |topic, queue| {
            let again = queue.unconfirmed.next_for(claim.node, claim.previous_reply);
            let again = again.filter(|(due_ms, _)| *due_ms <= now_ms).map(|(_, gap)| gap);
            let new = queue.unreported.first().copied().filter(|_| !queue.unconfirmed.is_full());
            (topic.visible_head(), again, new)
        })?;
        let Some(gap) = again.or(new).filter(|gap| gap.gap_to <= head) else { return Ok(None) };
        if again.is_none() {
            self.log_tombstone_step((id, pool), TombstoneStep::Given(gap.into()));
        }
        let recipient = Recipient {
            node: claim.node.into(),
            given_ms: now_ms,
            will_confirm: claim.will_confirm,
        };
        self.with_pool((id, pool), now_ms, |_, queue| {
            queue.unconfirmed.note_recipient(gap.gap_to, recipient);
            // Those who wait must look again when the time to confirm it runs out.
            queue.waiters.wake();
        })?;
        self.catalog.update(id, |it| it.counters.count_tombstone(gap.reason, pool.group, now_ms));
        Ok(Some(gap.tombstone(head)))
    }
}

impl Store {
    /// Says that the tombstone which ends at `gap_to` has arrived. See [`Claim::will_confirm`].
    pub fn confirm_tombstone<'a>(
        &self,
        pool: impl Into<Pool<'a>>,
        gap_to: Seq,
    ) -> Result<(), QueueError> {
        let pool = pool.into();
        let mut state = self.lock();
        state.check_writable()?;
        let (topic, queue) = state.pool(pool)?;
        if queue.unconfirmed.gaps().any(|gap| gap.gap_to == gap_to) {
            let id = topic.id;
            state.log_tombstone_step((id, pool), TombstoneStep::Confirmed(gap_to));
        }
        Ok(())
    }
}
