//! The engine-wide limits, and who holds them. The rule is in [`topics_protocol::sharing`].

use std::sync::Arc;

use topics_protocol::sharing::{self, Holder, Holdings, Usage};

use super::creator::Creator;
use super::footprint::Resource;
use super::owners::ItemKind;
use crate::core::{State, Store};
use crate::format::{Op, OwnedItem};
use crate::topic::Topic;

/// A limit that topics share.
#[derive(Clone, Copy)]
pub(crate) enum OfTopics {
    TotalBytes,
    EphemeralBytes,
    EventBytes,
    IdempotencyKeys,
    Leases,
    LookaheadBytes,
}

/// A limit that callers share.
#[derive(Clone, Copy)]
pub(crate) enum OfCallers {
    Topics,
    Groups,
    Routers,
    Sessions,
    SessionBytes,
    Receipts,
}

/// The limit that had no room.
pub(crate) struct Refusal {
    pub limit: &'static str,
    pub max: u64,
}

impl Creator {
    /// Goes in the frame that makes `item`.
    pub(crate) fn owning(&self, item: OwnedItem) -> Option<Op<'static>> {
        Some(Op::Own { item, owner: self.name.clone()? })
    }
}

impl Store {
    fn of_topics(&self, limit: OfTopics) -> (&'static str, u64, Resource) {
        let options = &self.options;
        match limit {
            OfTopics::TotalBytes => {
                ("max_total_bytes", options.max_total_bytes, Resource::LiveBytes)
            }
            OfTopics::EphemeralBytes => {
                ("max_ephemeral_bytes", options.ephemeral_bytes, Resource::EphemeralBytes)
            }
            OfTopics::EventBytes => ("max_event_bytes", options.event_bytes, Resource::EventBytes),
            OfTopics::IdempotencyKeys => {
                ("max_idempotency_keys", options.max_idempotency_keys, Resource::IdempotencyKeys)
            }
            OfTopics::LookaheadBytes => {
                ("max_lookahead_bytes", options.lookahead_bytes, Resource::LookaheadBytes)
            }
            OfTopics::Leases => ("max_leases", options.max_leases, Resource::Leases),
        }
    }

    /// Its name and value, how much is in use, and what of that named callers hold.
    fn of_callers<'a>(
        &self,
        state: &'a State,
        limit: OfCallers,
    ) -> (&'static str, u64, u64, &'a Holdings<Arc<str>>) {
        let options = &self.options;
        let catalog = &state.catalog;
        let sessions = &catalog.sessions;
        let receipts = &catalog.receipts;
        let (name, max, used, owned) = match limit {
            OfCallers::Topics => {
                ("max_topics", options.max_topics, catalog.count(), ItemKind::Topics)
            }
            OfCallers::Groups => (
                "max_groups",
                options.max_groups,
                catalog.footprint()[Resource::Groups],
                ItemKind::Groups,
            ),
            OfCallers::Routers => {
                ("max_routers", options.max_routers, catalog.routers.count(), ItemKind::Routers)
            }
            OfCallers::Sessions => (
                "max_watch_sessions",
                options.max_watch_sessions,
                sessions.count(),
                ItemKind::Sessions,
            ),
            OfCallers::SessionBytes => (
                "max_watch_session_bytes",
                options.watch_session_bytes,
                sessions.memory_bytes(),
                ItemKind::SessionBytes,
            ),
            OfCallers::Receipts => {
                return (
                    "max_receipts",
                    options.max_receipts,
                    receipts.count(),
                    &receipts.holdings,
                );
            }
        };
        (name, max, used, catalog.owners.holdings(owned))
    }

    /// How much more a topic may take. `None` is one that is still to be made.
    pub(crate) fn room_for_topic(
        &self,
        state: &State,
        topic: Option<&Topic>,
        limit: OfTopics,
    ) -> u64 {
        let (_, max, held) = self.of_topics(limit);
        let own = topic.map_or(0, |topic| topic.footprint[held]);
        sharing::room(max, state.catalog.footprint()[held], own)
    }

    pub(crate) fn check_topic_share(
        &self,
        state: &State,
        topic: Option<&Topic>,
        limit: OfTopics,
        wanted: u64,
    ) -> Result<(), Refusal> {
        let (name, max, _) = self.of_topics(limit);
        let is_lifted = max == 0 && matches!(limit, OfTopics::TotalBytes);
        if is_lifted || wanted <= self.room_for_topic(state, topic, limit) {
            Ok(())
        } else {
            Err(Refusal { limit: name, max })
        }
    }

    /// All callers with no name count as one.
    pub(crate) fn check_caller_share(
        &self,
        state: &State,
        caller: &Creator,
        limit: OfCallers,
        wanted: u64,
    ) -> Result<(), Refusal> {
        let (name, max, used, named) = self.of_callers(state, limit);
        let own = caller.name.as_deref().map_or(used - named.used(), |name| named.of(name));
        let is_lifted = max == 0 && !matches!(limit, OfCallers::SessionBytes | OfCallers::Receipts);
        if is_lifted || wanted <= sharing::room(max, used, own) {
            Ok(())
        } else {
            Err(Refusal { limit: name, max })
        }
    }

    /// Every limit of the store's, and the volume as `volume_bytes`.
    pub fn usages(&self) -> Vec<Usage> {
        use {OfCallers as Callers, OfTopics as Topics};
        let state = self.lock();
        let largest = |held| {
            state
                .catalog
                .largest(held)
                .map(|(topic, amount)| (Holder::Topic(topic.name.clone()), amount))
        };
        let of_topics = [
            Topics::TotalBytes,
            Topics::EphemeralBytes,
            Topics::EventBytes,
            Topics::IdempotencyKeys,
            Topics::Leases,
            Topics::LookaheadBytes,
        ]
        .map(|limit| {
            let (name, max, held) = self.of_topics(limit);
            Usage::new(name, max, state.catalog.footprint()[held], largest(held))
        });
        let of_callers = [
            Callers::Topics,
            Callers::Groups,
            Callers::Routers,
            Callers::Sessions,
            Callers::SessionBytes,
            Callers::Receipts,
        ]
        .map(|limit| {
            let (name, max, used, named) = self.of_callers(&state, limit);
            Usage::new(
                name,
                max,
                used,
                named.largest().map(|(name, held)| (Holder::Caller(name.clone()), held)),
            )
        });
        let volume_bytes = state.volume.space.total_bytes;
        let others = [
            Usage::new(
                "max_unflushed_bytes",
                self.max_backlog_bytes(),
                state.log.unflushed_bytes(),
                largest(Resource::UnflushedBytes),
            ),
            Usage::new(
                "volume_bytes",
                volume_bytes,
                volume_bytes.saturating_sub(state.free_bytes()),
                largest(Resource::VolumeBytes),
            ),
        ];
        of_topics.into_iter().chain(of_callers).chain(others).collect()
    }
}
