//! The requests that create a topic, change its config and delete it.

use topics_protocol::{Durability, RouterState, TopicConfig, WouldDrop};

use super::error::{ConfigureError, DeleteError};
use super::state::Topic;
use crate::core::{Milestone, State, Store, Ticket};
use crate::format::{Op, OwnedItem, StoredConfig, StoredDeletedTopic, TopicId, Totals};
use crate::limits::{Creator, OfCallers};
use crate::log::Urgency;
use crate::retention::EvictionTurn;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Configure {
    pub config: TopicConfig,
    /// Only says what would happen.
    pub dry_run: bool,
    /// Refuses a change that would evict more records than this.
    pub max_drop: Option<u64>,
    pub creator: Creator,
}

impl Configure {
    pub fn to(config: TopicConfig) -> Self {
        Configure { config, dry_run: false, max_drop: None, creator: Creator::default() }
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Configured {
    pub created: bool,
    pub would_drop: WouldDrop,
    pub ticket: Ticket,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Deleted {
    /// False if there was no such topic.
    pub deleted: bool,
    /// The routers that had an end at it.
    pub routers: Vec<RouterState>,
    pub ticket: Ticket,
}

impl Store {
    /// Creates a topic, or replaces its config.
    pub fn configure(&self, name: &str, request: Configure) -> Result<Configured, ConfigureError> {
        let mut turn = EvictionTurn::default();
        let now_ms = self.clock.now_ms();
        let (mut state, preview) = self.lock_with_preview(name, &request, now_ms, &mut turn);
        let Configure { config, dry_run, max_drop, creator } = request;
        let would_drop =
            state.catalog.named(name).map(|it| it.would_drop(&preview, now_ms)).unwrap_or_default();
        if let Some(error) = preview.unreadable.filter(|_| dry_run || max_drop.is_some()) {
            // The count is too low, and the caller relies on it.
            return Err(error.into());
        }
        state.check_changeable(name)?;
        let topic = state.catalog.named(name);
        self.check_config(&state, topic, &config, &creator)?;
        if config.await_archive && !state.awaits_archive(name) {
            state.check_may_begin_awaiting()?;
        }

        if max_drop.is_some_and(|max_drop| would_drop.records > max_drop) {
            return Err(ConfigureError::DropsTooMuch(would_drop));
        }
        let created = topic.is_none();
        if dry_run {
            return Ok(Configured { created, would_drop, ticket: Ticket::DUE });
        }

        match topic {
            None => _ = state.create(name, config, &creator, now_ms),
            Some(topic) if *topic.config == config => {}
            Some(&Topic { id, .. }) => {
                state.reconfigure(id, config, now_ms);
                drop(state);
                state = self.lock_after_eviction_in_turn(name, now_ms, &mut turn);
            }
        }
        let mut ticket = self.ticket_for(&mut state, name);
        let durable = state.catalog.named(name).filter(|topic| !topic.is_ephemeral());
        if let Some(durable_at) =
            durable.map(|topic| topic.durable_at).filter(|at| *at > state.log.flushed)
        {
            state.request_flush();
            let flushed = durable_at.max(state.log.end);
            ticket = self.ticket(if ticket.waits_for_archive() {
                Milestone::FlushedAndArchived(flushed, state.log.end)
            } else {
                Milestone::Flushed(flushed)
            });
        }
        Ok(Configured { created, would_drop, ticket })
    }

    pub(crate) fn check_config(
        &self,
        state: &State,
        existing: Option<&Topic>,
        config: &TopicConfig,
        creator: &Creator,
    ) -> Result<(), ConfigureError> {
        let dead_letter = config.dead_letter.as_ref().and_then(|name| state.catalog.named(name));
        match existing {
            Some(topic) if topic.config.kind != config.kind => Err(ConfigureError::TypeChanged),
            _ if let Some(field) = config.unfit_for_events() => {
                Err(ConfigureError::NotForEvents(field))
            }
            _ if dead_letter.is_some_and(Topic::is_ephemeral) => {
                Err(ConfigureError::EphemeralDeadLetter)
            }
            _ if config.await_archive && state.archive.is_none() => Err(ConfigureError::NoArchive),
            None => self.check_new_topics(state, creator, 1),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_new_topics(
        &self,
        state: &State,
        creator: &Creator,
        count: u64,
    ) -> Result<(), ConfigureError> {
        let fits = self.check_caller_share(state, creator, OfCallers::Topics, count);
        fits.map_err(|refusal| ConfigureError::TooManyTopics { max: refusal.max })
    }

    pub fn delete_topic(&self, name: &str, if_empty: bool) -> Result<Deleted, DeleteError> {
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(name, now_ms);
        state.check_changeable(name)?;
        let found =
            state.catalog.named(name).map(|topic| (topic.id, topic.marks, topic.is_events()));
        let routers = found.iter().flat_map(|(id, ..)| state.catalog.routers.touching(*id));
        let routers = routers.map(|router| state.describe_router(&router)).collect();
        if let Some((topic, marks, is_events)) = found {
            let Totals { records, bytes } = if is_events { Totals::default() } else { marks.live };
            if if_empty && records > 0 {
                return Err(DeleteError::NotEmpty { count: records });
            }
            let remains = StoredDeletedTopic { floor: marks.floor, head: marks.head, records };
            state.log_and_apply(&[Op::Delete { topic, remains, ts: now_ms }], Urgency::Now);
            state.maintenance.freed_bytes += bytes;
        }
        // Even "it was not there" waits: it may be the work of a delete that is not yet synced.
        Ok(Deleted { deleted: found.is_some(), routers, ticket: self.ticket_for(&mut state, name) })
    }
}

impl State {
    pub(crate) fn create(
        &mut self,
        name: &str,
        config: TopicConfig,
        creator: &Creator,
        now_ms: u64,
    ) -> TopicId {
        let topic = self.catalog.next_id;
        let config = StoredConfig(config.into());
        let is_not_lost = creator.knows_it_is_new && self.catalog.deleted.unknown_heads.is_some();
        let mut ops = Vec::from_iter(is_not_lost.then_some(Op::NotLost { name }));
        ops.push(Op::Create { topic, name, config, ts: now_ms });
        ops.extend(creator.owning(OwnedItem::Topic(topic)));
        self.log_and_apply(&ops, Urgency::Now);
        self.reserve_for_class(topic, now_ms);
        topic
    }

    fn reconfigure(&mut self, id: TopicId, config: TopicConfig, now_ms: u64) {
        let Some(topic) = self.catalog.get(id) else { return };
        let head = topic.marks.head;
        let through = topic.reservation.through;
        // A replay must know the head before the class changes, in case it was `ephemeral`.
        let mark = Op::Reserve { topic: id, head, through };
        let configure =
            Op::Configure { topic: id, config: StoredConfig(config.into()), ts: now_ms };
        self.log_and_apply(&[mark, configure], Urgency::Now);
        self.reserve_for_class(id, now_ms);
    }

    /// Rides on the sync that a config needs anyway, so that the first write need not wait.
    fn reserve_for_class(&mut self, id: TopicId, now_ms: u64) {
        match self.catalog.get(id) {
            Some(topic) if topic.config.durability != Durability::Fsync => {
                self.reserve_ahead(id, topic.marks.head, now_ms);
            }
            _ => self.mark_clean(id),
        }
    }
}
