//! Making, reading and removing routers. The forwarding itself is a step.

use std::sync::Arc;

use topics_protocol::{RouterConfig, RouterState, Seq, TopicConfig};

use super::error::RouterError;
use super::graph::Router;
use crate::core::{State, Store, Ticket};
use crate::format::{Op, OwnedItem};
use crate::limits::{Creator, OfCallers};
use crate::log::Urgency;
use crate::topic::{ConfigureError, Topic, page_start};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    pub config: RouterConfig,
    /// Where a router that is new to its source starts, in place of the head.
    pub backfill_above: Option<Seq>,
    pub creator: Creator,
}

impl Route {
    pub fn to(config: RouterConfig) -> Self {
        Route { config, backfill_above: None, creator: Creator::default() }
    }
}

impl Store {
    /// Creates a router or replaces its config, and says whether it is new. `may_replace` is asked
    /// about the one that is there.
    pub fn put_router(
        &self,
        name: &str,
        route: Route,
        may_replace: impl FnOnce(&RouterConfig) -> bool,
    ) -> Result<(bool, Ticket), RouterError> {
        let mut state = self.lock();
        let now_ms = self.clock.now_ms();
        state.check_writable()?;
        let old = state.catalog.routers.get(name).cloned();
        match &old {
            Some(old) if !may_replace(&old.config) => return Err(RouterError::Forbidden),
            Some(old) if *old.config == route.config => {
                return Ok((false, self.ticket_for(&mut state, &route.config.source)));
            }
            Some(_) => {}
            None => (self.check_caller_share(&state, &route.creator, OfCallers::Routers, 1))
                .map_err(|refusal| RouterError::TooMany { max: refusal.max })?,
        }
        let Route { config, backfill_above, creator } = route;
        self.check_ends(&state, name, &config, &creator)?;
        let head = state.catalog.named(&config.source).map(Topic::visible_head);
        let kept = old.as_ref().filter(|old| old.config.source == config.source);
        if kept.is_none() && backfill_above > Some(head.unwrap_or_default()) {
            return Err(RouterError::AboveHead { head: head.unwrap_or_default() });
        }

        let [source, dest] =
            [&config.source, &config.dest].map(|end| match state.catalog.named(end) {
                Some(topic) => topic.id,
                None => state.create(end, TopicConfig::default(), &creator, now_ms),
            });
        // A source that was just made may continue above a deleted topic of its name.
        let (origin, head) = state
            .catalog
            .get(source)
            .map(|it| (it.marks.origin, it.visible_head()))
            .unwrap_or_default();
        let backfill_above = backfill_above.map(|seq| if seq == Seq::ZERO { origin } else { seq });
        let cursor = kept.map(|kept| kept.cursor).or(backfill_above).unwrap_or(head);
        let forwarded = old.as_ref().map_or(0, |old| old.forwarded);
        let name = name.into();
        let source_name = config.source.clone();
        let config = Arc::new(config);
        let router = Router { name, config, source, dest, cursor, forwarded, paused: None };
        let owning =
            creator.owning(OwnedItem::Router(router.name.clone())).filter(|_| old.is_none());
        state.log_and_apply(
            &Vec::from_iter([Op::Route(router.into())].into_iter().chain(owning)),
            Urgency::Now,
        );
        Ok((old.is_none(), self.ticket_for(&mut state, &source_name)))
    }

    /// Everything that could refuse the router, before either end is created.
    fn check_ends(
        &self,
        state: &State,
        name: &str,
        config: &RouterConfig,
        creator: &Creator,
    ) -> Result<(), RouterError> {
        let ends = [&config.source, &config.dest].map(|end| state.catalog.named(end));
        let missing = ends.iter().filter(|end| end.is_none()).count() as u64;
        match ends {
            _ if config.source == config.dest => Err(RouterError::SameEnds),
            [Some(source), _] if source.is_events() => {
                Err(ConfigureError::NotForEvents("router out of it").into())
            }
            [_, None] if !config.create_dest => Err(RouterError::DestNotFound(config.dest.clone())),
            _ if missing > 0 => Ok(self.check_new_topics(state, creator, missing)?),
            [Some(source), Some(dest)] if !config.allow_cycle => {
                let ways = state.catalog.routers.downstream([dest.id], name);
                let way_to = |topic| ways.get(&topic).copied().flatten();
                let back = std::iter::successors(way_to(source.id), |hop| way_to(hop.source));
                let mut cycle = Vec::from_iter(back.map(|hop| hop.config.dest.clone()));
                if cycle.is_empty() {
                    return Ok(());
                }
                cycle.extend([config.dest.clone(), config.source.clone()]);
                cycle.reverse();
                Err(RouterError::Cycle(cycle))
            }
            _ => Ok(()),
        }
    }

    /// Says whether there was one. `may_delete` is asked about it first.
    pub fn delete_router(
        &self,
        name: &str,
        may_delete: impl FnOnce(&RouterConfig) -> bool,
    ) -> Result<(bool, Ticket), RouterError> {
        let mut state = self.lock();
        state.check_writable()?;
        let source = state.catalog.routers.get(name).map(|router| router.config.source.clone());
        let allowed = state.catalog.routers.get(name).map(|router| may_delete(&router.config));
        match allowed {
            Some(true) => _ = state.log_and_apply(&[Op::Unroute { router: name }], Urgency::Now),
            Some(false) => return Err(RouterError::Forbidden),
            None => {}
        }
        Ok((allowed.is_some(), self.ticket_for(&mut state, &source.unwrap_or_default())))
    }

    pub fn router(&self, name: &str) -> Option<RouterState> {
        let source = self.lock().catalog.routers.get(name)?.config.source.clone();
        let state = self.lock_after_eviction(&source, self.clock.now_ms());
        Some(state.describe_router(state.catalog.routers.get(name)?))
    }

    /// Up to `limit` routers, sorted, whose names start with `prefix` and follow `after`, and that
    /// pass `keep`.
    pub fn routers(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
        keep: impl Fn(&str, &RouterConfig) -> bool,
    ) -> Vec<RouterState> {
        let state = self.lock();
        let routers = state.catalog.routers.named_from(page_start(prefix, after));
        (routers.take_while(|router| router.name.starts_with(prefix)))
            .filter(|router| keep(&router.name, &router.config))
            .take(limit)
            .map(|router| state.describe_router(router))
            .collect()
    }
}

impl State {
    pub(crate) fn describe_router(&self, router: &Router) -> RouterState {
        let mut described = RouterState::new(&router.name, (*router.config).clone());
        described.forwarded_total = router.forwarded;
        described.cursor = router.cursor;
        described.paused = router.paused.as_deref().map(str::to_owned);
        described.lag = (self.catalog.get(router.source))
            .map_or(0, |source| source.live_between(router.cursor, source.visible_head()));
        described
    }
}
