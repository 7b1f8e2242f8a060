//! Whether a batch fits: in its topic's caps, and in the engine's own bounds.

use topics_protocol::{Discard, Durability, TopicConfig, TopicType};

use crate::progress::Milestone;
use crate::records::Totals;
use crate::state::State;
use crate::{AppendError, Batch, Store};

impl Store {
    fn max_backlog_bytes(&self) -> u64 {
        2 * self.options.flush_bytes
    }

    pub(super) fn check_room(
        &self,
        state: &State,
        config: &TopicConfig,
        batch: &Batch,
        keyed: bool,
    ) -> Result<(), AppendError> {
        let max = self.options.max_idempotency_keys;
        if keyed && state.catalog.footprint().keys >= max {
            return Err(AppendError::Throttled { limit: "max_idempotency_keys", max });
        }
        if config.class() == Durability::Ephemeral {
            return self.check_ram(state, config, batch);
        }
        match &state.upkeep.flush_error {
            _ if state.log.unflushed_bytes() < self.max_backlog_bytes() => Ok(()),
            Some(error) => Err(error.clone().into()),
            None => Err(self.backlog(state)),
        }
    }

    pub(crate) fn backlog(&self, state: &State) -> AppendError {
        let flushed = self.ticket(Milestone::Flushed(state.log.flushed.plus(1)));
        AppendError::Backlog { flushed, max: self.max_backlog_bytes() }
    }

    pub(crate) fn check_ram(
        &self,
        state: &State,
        config: &TopicConfig,
        batch: &Batch,
    ) -> Result<(), AppendError> {
        let (held, added) = (state.catalog.footprint(), batch.encoded.len());
        let (limit, wanted, max) = match (config.kind, config.durability) {
            // A small event always goes through: its topic then holds a few blocks at most.
            (TopicType::Events, _) if added > self.options.block_bytes => {
                ("max_event_bytes", held.event_bytes, self.options.event_bytes)
            }
            (_, Durability::Ephemeral) => (
                "max_ephemeral_bytes",
                held.ephemeral_bytes + added as u64,
                self.options.ephemeral_bytes,
            ),
            _ => return Ok(()),
        };
        if wanted > max { Err(AppendError::Throttled { limit, max }) } else { Ok(()) }
    }

    pub(crate) fn check_total(
        &self,
        state: &State,
        config: &TopicConfig,
        batch: &Batch,
    ) -> Result<(), AppendError> {
        let (held, max) = (state.catalog.footprint().live_bytes, self.options.max_total_bytes);
        match max > 0 && held + batch.totals.bytes > max && config.kind != TopicType::Events {
            true => Err(AppendError::Throttled { limit: "max_total_bytes", max }),
            false => Ok(()),
        }
    }
}

pub(super) fn check_caps(
    config: &TopicConfig,
    held: Totals,
    added: Totals,
) -> Result<(), AppendError> {
    let exceeded = |totals: Totals| {
        let caps = [
            ("cap_records", config.cap_records, totals.records),
            ("cap_bytes", config.cap_bytes, totals.bytes),
        ];
        let rejects = config.discard == Discard::Reject;
        caps.into_iter().find(|&(_, max, wanted)| rejects && max > 0 && wanted > max)
    };
    match (exceeded(added), exceeded(held + added)) {
        (Some((limit, max, _)), _) => Err(AppendError::NeverFits { limit, max }),
        (_, Some((limit, max, _))) => Err(AppendError::Full { limit, max }),
        _ => Ok(()),
    }
}
