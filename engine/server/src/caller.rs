//! Who is asking, apart from any one request: a WebSocket keeps its caller for many.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use topics_protocol::{
    ApiError, ConfigRequest, ErrorCode, Expect, ExpectRequest, Object, Seq, TopicConfig, check_name,
};
use topics_service::budget::Share;
use topics_store::{GroupError, InTransit, Store};

use crate::access::{Grant, Scope};
use crate::admission::Counted;
use crate::app::App;
use crate::limit::{Limit, check_node};
use crate::reply::wait_for_disk;

/// Past this, a request goes ahead of routers that are behind, as in a long backfill.
const TRANSIT_TIMEOUT: Duration = Duration::from_secs(5);

/// An authenticated caller of a ready engine. It is a handler's only way to the store.
#[derive(Clone)]
pub(crate) struct Caller {
    pub app: Arc<App>,
    pub store: Arc<Store>,
    pub grant: Arc<Grant>,
}

impl Caller {
    pub fn new(app: &Arc<App>, grant: Arc<Grant>) -> Result<Caller, ApiError> {
        Ok(Caller { store: app.ready()?.clone(), app: app.clone(), grant })
    }

    /// With its request's place among those in flight.
    pub fn admit(app: &Arc<App>, grant: Arc<Grant>) -> Result<(Caller, Counted), ApiError> {
        let caller = Caller::new(app, grant)?;
        caller.enter_request().map(|in_flight| (caller, in_flight))
    }

    /// Takes a place among the requests in flight.
    pub fn enter_request(&self) -> Result<Counted, ApiError> {
        let max = self.app.access.per_key(self.app.settings.max_inflight_per_key);
        self.grant.requests.enter("max_inflight_per_key", max)
    }

    pub fn check_topic(&self, name: &str, scope: Scope) -> Result<(), ApiError> {
        self.grant.require_somewhere(scope)?;
        check_name("topic", name)?;
        self.grant.require(scope, name)?;
        Ok(self.store.check_readable(name)?)
    }

    pub fn may_create(&self, topic: &str) -> bool {
        !self.app.settings.declared_only && self.grant.may_create(topic)
    }

    pub fn check_nodes(&self, nodes: &[String]) -> Result<(), ApiError> {
        let limits = &self.app.settings.limits;
        nodes.iter().try_for_each(|node| check_node(Some(node), limits, || "node".into()))
    }

    /// What the store refused, with what only this request knows: the topic that it was about.
    pub fn failure(&self, topic: &str, error: impl Into<ApiError>) -> ApiError {
        let error = error.into();
        match error.code {
            ErrorCode::TopicNotFound if error.detail.is_none() => self.missing(topic),
            _ => self.with_holder(error.about(topic)),
        }
    }

    /// Says who holds the limit that an error is about, if it is about one.
    pub fn with_holder(&self, error: impl Into<ApiError>) -> ApiError {
        let error = error.into();
        let limit = match error.code {
            ErrorCode::StorageFull => Some("volume_bytes"),
            ErrorCode::Throttled => {
                error.detail.as_ref().and_then(|detail| detail["limit"].as_str())
            }
            _ => None,
        };
        match limit.and_then(|limit| self.store.usages().into_iter().find(|it| it.limit == limit)) {
            Some(usage) => usage.explain(error, |topic| self.grant.may_know(topic)),
            None => error,
        }
    }

    pub fn missing(&self, topic: &str) -> ApiError {
        let advice = if self.may_create(topic) { "" } else { "; declare it with a Topic manifest" };
        ApiError::new(ErrorCode::TopicNotFound, format!("topic {topic:?} does not exist{advice}"))
            .about(topic)
    }

    /// Resolves a config that the caller may set.
    pub fn config(&self, topic: &str, request: ConfigRequest) -> Result<TopicConfig, ApiError> {
        self.grant.require(Scope::Admin, topic)?;
        let config = request.resolve(topic)?;
        config
            .dead_letter
            .iter()
            .try_for_each(|name| self.grant.require_other(Scope::Admin, name))?;
        Ok(config)
    }

    /// Resolves the condition of an append.
    pub fn expectation(
        &self,
        request: Option<Object<ExpectRequest>>,
    ) -> Result<Option<Expect>, ApiError> {
        let expect = request.map(|request| request.0.resolve()).transpose()?;
        if let Some(Expect::Newest(tag, _)) = &expect {
            Limit(
                ErrorCode::InvalidRequest,
                "max_tag_bytes",
                self.app.settings.limits.max_tag_bytes,
            )
            .check(tag.len() as u64, || "the size of expect.tag".into())?;
        }
        Ok(expect)
    }

    /// Makes the group if this is its first use, and returns where to read from. See [`Store::use_group`].
    pub async fn use_group(
        &self,
        topic: &str,
        group: &str,
        reader_cursor: Seq,
        commit: bool,
    ) -> Result<Seq, ApiError> {
        check_name("group", group)?;
        self.grant.require_in(Scope::Read, topic, Some(group))?;
        let use_it = |commit| {
            self.store.use_group_by(&self.grant.creator, topic, group, reader_cursor, commit)
        };
        let (cursor, ticket) = match use_it(commit) {
            // The cursor is from some other history, which the read will say with a tombstone.
            Err(GroupError::AboveHead { .. }) => use_it(false),
            used => used,
        }
        .map_err(|error| self.failure(topic, error))?;
        wait_for_disk(ticket).await.map(|_| cursor)
    }

    /// Makes the group if this is its first use.
    pub async fn ensure_group(&self, topic: &str, group: &str) -> Result<(), ApiError> {
        self.use_group(topic, group, Seq::ZERO, false).await.map(drop)
    }

    /// Takes a place among the open streams.
    pub fn enter_stream(&self) -> Result<(Share, Counted), ApiError> {
        let App { streams, settings, access, .. } = &*self.app;
        let account = streams.account(self.grant.holder());
        let per_key = access.per_key(settings.max_sse_connections_per_key);
        let share = account.try_take(1).ok_or_else(|| account.at_limit())?;
        Ok((share, self.grant.streams.enter("max_sse_connections_per_key", per_key)?))
    }

    /// Lets routers finish with what has been written so far.
    pub async fn let_routers_finish(&self, transits: impl IntoIterator<Item = InTransit>) {
        let mut deadline = None;
        for mut transit in transits {
            while let Some(change) = self.store.still_in_transit(&mut transit) {
                let deadline = *deadline.get_or_insert_with(|| Instant::now() + TRANSIT_TIMEOUT);
                tokio::select! {
                    biased;
                    () = sleep_until(deadline) => return,
                    () = change.happened() => {}
                }
            }
        }
    }
}
