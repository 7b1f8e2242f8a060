//! Removal on purpose: of records, and of whole topics.

use std::time::Duration;

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::sleep;
use topics_protocol::relay::THROUGH_HEADER;
use topics_protocol::{ApiError, DeleteRequest, ErrorCode, Seq, TopicState};
use topics_store::{Remove, Ticket};

use super::routers::covers;
use crate::access::Scope;
use crate::openapi::{Operation, having};
use crate::reply::{Outcome, Reply};
use crate::request::{Call, Parameter};

/// Short enough for a client or a proxy to still be listening.
const ERASE_TIMEOUT: Duration = Duration::from_secs(60);
const RECORDS_QUERY: &[Parameter] = &[Parameter::Flag("erase")];
const TOPIC_QUERY: &[Parameter] = &[Parameter::Flag("if_empty"), Parameter::Flag("erase")];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::POST, "/v0/topics/{topic}/delete", records)
            .named("deleteRecords", "Delete records by seq range, tag, or both")
            .query(RECORDS_QUERY)
            .takes::<DeleteRequest>()
            .narrowed(json!({"anyOf": [having(&["before_seq"], &[]), having(&["match"], &[])]}))
            .gives::<RecordsDeleted>(),
        Operation::new(Method::DELETE, "/v0/topics/{topic}", topic)
            .named("deleteTopic", "Delete a topic and its routers")
            .query(TOPIC_QUERY)
            .gives::<TopicDeleted>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct RecordsDeleted {
    topic: String,
    deleted: u64,
    earliest_seq: Seq,
    head_seq: Seq,
    count: u64,
    bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct TopicDeleted {
    topic: String,
    deleted: bool,
    routers_removed: Vec<String>,
}

async fn records(mut call: Call) -> Outcome {
    let topic = call.existing_topic(Scope::Delete).await?;
    let erase = call.query(RECORDS_QUERY)?.flag("erase")?.unwrap_or(false);
    let request: DeleteRequest = call.body().await?.parse()?;
    let mut remove = Remove::default();
    remove.above = request.above();
    remove.below = request.below();
    remove.tag = request.tag().cloned();
    if remove.below.is_none() && remove.tag.is_none() {
        return Err(ApiError::invalid("a delete needs before_seq, match, or both").into());
    }
    let pinned = call.header(THROUGH_HEADER)?.map(|through: u64| Seq(through.saturating_add(1)));
    remove.below = remove.below.into_iter().chain(pinned).min();

    call.grant.require(Scope::Delete, &topic)?;
    call.let_routers_finish([call.store.arrivals(&topic, None), call.store.departures(&topic)])
        .await;
    let done = block_in_place(|| call.store.remove(&topic, &remove));
    let done = done.map_err(|error| call.failure(&topic, error))?;
    let TopicState { earliest_seq, head_seq, count, bytes, .. } = done.state;
    let fields =
        RecordsDeleted { topic, deleted: done.records, earliest_seq, head_seq, count, bytes };
    reply_when_gone(&mut call, done.ticket, erase).await?.json(&fields)
}

async fn topic(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Destroy).await?;
    let query = call.query(TOPIC_QUERY)?;
    let if_empty = query.flag("if_empty")?;
    let erase = query.flag("erase")?;
    call.let_routers_finish([call.store.arrivals(&topic, None), call.store.departures(&topic)])
        .await;
    let done = call.store.delete_topic(&topic, if_empty.unwrap_or(false))?;
    let reply = reply_when_gone(&mut call, done.ticket, erase.unwrap_or(false)).await?;
    let known = done
        .routers
        .into_iter()
        .filter(|it| covers(&call.grant, Scope::Destroy, &it.router, &it.config));
    let routers_removed = known.map(|router| router.router).collect();
    reply.json(&TopicDeleted { topic, deleted: done.deleted, routers_removed })
}

/// Erasure covers earlier deletes too, so repeating a delete with `erase` waits for the first one's.
async fn reply_when_gone(call: &mut Call, synced: Ticket, erase: bool) -> Result<Reply, ApiError> {
    let erased = erase.then(|| call.store.erase());
    let reply = call.reply().after(synced).await?;
    let Some(mut erased) = erased else { return Ok(reply) };
    let unfinished = |code| {
        ApiError::new(code, "deleted, but not yet erased; send the request again to wait for that")
    };
    tokio::select! {
        biased;
        erased = erased.due() => Ok(erased.map(|()| reply)?),
        () = call.app.stop.requested() => Err(unfinished(ErrorCode::ShuttingDown)),
        () = sleep(ERASE_TIMEOUT) => Err(unfinished(ErrorCode::NotReady)),
    }
}
