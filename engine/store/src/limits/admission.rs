//! Whether a batch fits: in its topic's caps, and in its share of the engine's limits.

use topics_protocol::{Discard, Durability, TopicConfig, TopicType, sharing};

use super::shares::{OfTopics, Refusal};
use crate::core::{Milestone, State, Store};
use crate::format::{Batch, Totals};
use crate::topic::{AppendError, Topic};

impl From<Refusal> for AppendError {
    fn from(Refusal { limit, max }: Refusal) -> Self {
        AppendError::Throttled { limit, max }
    }
}

/// A batch, and where it is to go.
#[derive(Clone, Copy)]
pub(crate) struct Addition<'a> {
    /// `None` if it is still to be made.
    pub topic: Option<&'a Topic>,
    pub config: &'a TopicConfig,
    pub batch: &'a Batch,
}

impl Store {
    pub(crate) fn max_backlog_bytes(&self) -> u64 {
        2 * self.options.flush_bytes
    }

    pub(crate) fn check_memory_and_backlog(
        &self,
        state: &State,
        addition: Addition<'_>,
        keyed: bool,
    ) -> Result<(), AppendError> {
        if keyed {
            self.check_topic_share(state, addition.topic, OfTopics::IdempotencyKeys, 1)?;
        }
        if addition.config.class() == Durability::Ephemeral {
            return self.check_ram(state, addition);
        }
        match &state.maintenance.flush_error {
            _ if state.log.unflushed_bytes() < self.max_backlog_bytes() => Ok(()),
            Some(error) => Err(error.clone().into()),
            None if self.fits_past_backlog(state, addition) => Ok(()),
            None => Err(self.backlog(state)),
        }
    }

    /// Whether a topic has so little part in the backlog that it need not wait for the flush. What
    /// routers copy from it counts as its own, or its writers could outrun them.
    fn fits_past_backlog(
        &self,
        state: &State,
        Addition { topic, batch, .. }: Addition<'_>,
    ) -> bool {
        let fed = state.catalog.routers.downstream(topic.map(|topic| topic.id), "").into_keys();
        let logged = |id| Some(state.catalog.get(id)?.logged.at_most(state.maintenance.flushes));
        // Routers have a bound of their own, so what they logged beyond this one is left out.
        let max = self.max_backlog_bytes();
        let own = fed.filter_map(logged).sum();
        batch.encoded.len() as u64
            <= sharing::room(max, max + state.maintenance.bytes_past_backlog_limit, own)
    }

    pub(crate) fn backlog(&self, state: &State) -> AppendError {
        let flushed = self.ticket(Milestone::Flushed(state.log.flushed.plus(1)));
        AppendError::Backlog { flushed, max: self.max_backlog_bytes() }
    }

    pub(crate) fn check_ram(
        &self,
        state: &State,
        addition: Addition<'_>,
    ) -> Result<(), AppendError> {
        let Addition { topic, config, .. } = addition;
        let added = addition.batch.encoded.len();
        let (limit, wanted) = match (config.kind, config.durability) {
            // A small event always goes through: its topic then holds a few blocks at most. A large
            // one needs only some room, since the topic drops what it held before.
            (TopicType::Events, _) if added > self.options.block_bytes => (OfTopics::EventBytes, 1),
            (_, Durability::Ephemeral) => (OfTopics::EphemeralBytes, added as u64),
            _ => return Ok(()),
        };
        Ok(self.check_topic_share(state, topic, limit, wanted)?)
    }

    pub(crate) fn check_engine_total_bytes(
        &self,
        state: &State,
        addition: Addition<'_>,
    ) -> Result<(), AppendError> {
        let Addition { topic, config, batch } = addition;
        if config.kind != TopicType::Events {
            self.check_topic_share(state, topic, OfTopics::TotalBytes, batch.totals.bytes)?;
        }
        Ok(())
    }
}

pub(crate) fn check_topic_caps(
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
