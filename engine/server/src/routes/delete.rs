//! Removal on purpose: of records, and of whole topics.

use std::time::Duration;

use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::sleep;
use topics_protocol::{ApiError, DeleteRequest, ErrorCode, TopicState};
use topics_store::{Remove, Ticket};

use crate::keys::Scope;
use crate::reply::{Outcome, Reply};
use crate::request::Call;

/// Short enough for a client or a proxy to still be listening.
const ERASE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn records(mut call: Call) -> Outcome {
    let topic = call.existing_topic(Scope::Delete).await?;
    let erase = call.query(&["erase"])?.flag("erase")?.unwrap_or(false);
    let request: DeleteRequest = call.body().await?.parse()?;
    let mut remove = Remove::default();
    (remove.above, remove.below, remove.tag) =
        (request.above(), request.below(), request.tag().cloned());
    if remove.below.is_none() && remove.tag.is_none() {
        return Err(ApiError::invalid("a delete needs before_seq, match, or both").into());
    }

    let done = block_in_place(|| call.store.remove(&topic, &remove));
    let done = done.map_err(|error| call.read_failure(&topic, error))?;
    let TopicState { earliest_seq, head_seq, count, bytes, .. } = done.state;
    reply_when_gone(&mut call, done.ticket, erase).await?.json(&json!({
        "topic": topic, "deleted": done.records, "earliest_seq": earliest_seq,
        "head_seq": head_seq, "count": count, "bytes": bytes,
    }))
}

pub(super) async fn topic(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Delete).await?;
    let query = call.query(&["if_empty", "erase"])?;
    let (if_empty, erase) = (query.flag("if_empty")?, query.flag("erase")?);
    let done = call.store.delete_topic(&topic, if_empty.unwrap_or(false))?;
    let reply = reply_when_gone(&mut call, done.ticket, erase.unwrap_or(false)).await?;
    reply.json(&json!({"topic": topic, "deleted": done.deleted, "routers_removed": []}))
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
