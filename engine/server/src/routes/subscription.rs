//! What a watch and a WebSocket's `subscribe` have in common: checking it, and where it begins.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use topics_protocol::{ApiError, Seq, Start, TopicState, WatchOptions, WatchRequest};

use crate::caller::Caller;
use crate::keys::Scope;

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
        let (starts, options) = (request.starts()?, request.options());
        check_width(caller, starts.len())?;
        starts.iter().try_for_each(|(name, _)| caller.check_topic(name, Scope::Read))?;
        caller.check_nodes(&options.nodes)?;
        let tails = starts.iter().filter(|(_, start)| *start == Start::Tail);
        caller
            .let_routers_finish(Vec::from_iter(
                tails.map(|(name, _)| caller.store.arrivals(name, None)),
            ))
            .await;

        let (mut topics, mut missing) = (BTreeMap::new(), None);
        for (name, start) in starts {
            let Some(TopicState { head_seq, earliest_seq, .. }) = caller.store.topic(name) else {
                missing.get_or_insert(name);
                continue;
            };
            let from_seq = if let Start::Above(seq) = start { seq } else { head_seq };
            topics.insert(name.into(), Position { from_seq, head_seq, earliest_seq });
        }
        match missing {
            Some(name) if !lenient || topics.is_empty() => Err(caller.missing(name)),
            _ => Ok(Subscription { options, topics }),
        }
    }
}
