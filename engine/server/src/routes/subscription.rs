//! What a watch and a WebSocket's `subscribe` have in common: checking it, and where it begins.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use topics_protocol::{
    ApiError, ErrorCode, Seq, Start, TopicState, TopicType, WatchOptions, WatchRequest, Watched,
    Window, check_name,
};

use crate::access::Scope;
use crate::caller::Caller;

#[derive(Serialize, JsonSchema)]
pub(super) struct Position {
    pub from_seq: Seq,
    head_seq: Seq,
    earliest_seq: Seq,
}

pub(super) struct Subscription {
    pub options: WatchOptions,
    pub topics: BTreeMap<Arc<str>, Position>,
}

pub(super) fn check_width(caller: &Caller, topics: usize) -> Result<(), ApiError> {
    let max = caller.app.settings.limits.max_watch_topics;
    if topics as u64 > max {
        let error = ApiError::invalid(format!(
            "{topics} topics are more than the max_watch_topics of {max}"
        ));
        return Err(error.with_limit("max_watch_topics", max));
    }
    Ok(())
}

impl Subscription {
    /// If `lenient`, a missing topic is left out, unless all of them are.
    pub async fn of(
        caller: &Caller,
        request: &WatchRequest,
        lenient: bool,
    ) -> Result<Self, ApiError> {
        let watched = request.topics()?;
        let options = request.options();
        check_width(caller, watched.len())?;
        for Watched { topic, group, .. } in &watched {
            match caller.check_topic(topic, Scope::Read) {
                Err(error) if lenient && error.code == ErrorCode::TopicNotFound => {}
                checked => {
                    checked.and_then(|()| caller.grant.require_in(Scope::Read, topic, *group))?
                }
            }
        }
        caller.check_nodes(&options.nodes)?;
        let (watched, missing): (Vec<_>, Vec<_>) = watched.into_iter().partition(|it| {
            let is_awaited =
                options.wait_for_topic && it.group.is_none() && caller.may_create(it.topic);
            (is_awaited || caller.store.exists(it.topic))
                && caller.grant.allows(Scope::Read, it.topic)
        });
        if let Some(missing) = missing.first().filter(|_| !lenient || watched.is_empty()) {
            return Err(caller.missing(missing.topic));
        }
        // All are checked before any is made.
        for Watched { topic, group, .. } in &watched {
            if let Some(group) = group {
                check_name("group", group)?;
                caller.store.groups(topic, "", None, 0)?;
            }
        }
        let tails = watched.iter().filter(|it| it.start == Start::Latest);
        caller
            .let_routers_finish(Vec::from_iter(
                tails.map(|it| caller.store.arrivals(it.topic, None)),
            ))
            .await;

        let mut topics = BTreeMap::new();
        for watched in watched {
            let position = match Position::of(caller, watched).await {
                // All that it will ever hold is later than this request, so only a cursor is kept.
                Err(error) if options.wait_for_topic && error.code == ErrorCode::TopicNotFound => {
                    let from_seq =
                        if let Start::Above(seq) = watched.start { seq } else { Seq::ZERO };
                    Position { from_seq, head_seq: Seq::ZERO, earliest_seq: Seq(1) }
                }
                found => found?,
            };
            topics.insert(watched.topic.into(), position);
        }
        Ok(Subscription { options, topics })
    }
}

impl Position {
    async fn of(
        caller: &Caller,
        Watched { topic, start, group, .. }: Watched<'_>,
    ) -> Result<Self, ApiError> {
        let given = match (start, group) {
            (Start::Above(seq), Some(group)) => {
                Some(caller.use_group(topic, group, seq, false).await?)
            }
            (Start::Above(seq), None) => Some(seq),
            (Start::At(ts), _) => {
                let mut window = Window::default();
                window.from_ts = Some(ts);
                caller.store.bounds(topic, window)?.cursor
            }
            _ => None,
        };
        let state = caller.store.topic(topic).ok_or_else(|| caller.missing(topic))?;
        let TopicState { kind, head_seq, earliest_seq, .. } = state;
        let from_seq = given.filter(|_| kind != TopicType::Events).unwrap_or(head_seq);
        Ok(Position { from_seq, head_seq, earliest_seq })
    }
}
