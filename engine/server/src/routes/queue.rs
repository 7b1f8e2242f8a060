use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use topics_protocol::{ApiError, ClaimRequest, SettleRequest};
use topics_store::{Claim, Claimed, Settle};

use crate::keys::Scope;
use crate::render;
use crate::reply::Outcome;
use crate::request::{Call, check_node};

pub(super) fn check_worker(call: &Call, node: &str) -> Result<(), ApiError> {
    if node.is_empty() {
        return Err(ApiError::invalid("node must name the worker"));
    }
    check_node(Some(node), &call.app.settings.limits, || "node".into())
}

/// Resolves when another claim might get more than the one that gave `claimed`.
pub(super) async fn worth_retrying(claimed: &mut Claimed) {
    let (change, due_in) = (claimed.change.take(), claimed.next_due_in);
    tokio::select! {
        Some(()) = async { change?.happened().await; Some(()) } => {}
        Some(()) = async { sleep(due_in?).await; Some(()) } => {}
        else => {}
    }
}

pub(super) async fn claim(mut call: Call) -> Outcome {
    call.grant.require_scope(Scope::Read)?;
    let (topic, config) = &call.queue().await?;
    call.query(&[])?;
    let request: ClaimRequest = call.body().await?.parse()?;
    check_worker(&call, &request.node)?;

    let (app, store) = (call.app.clone(), call.store.clone());
    let (deadline, jitter) =
        (Instant::now() + request.wait(), Duration::from_millis(config.claim_jitter_ms));
    let mut claim = Claim::by(&request.node);
    (claim.max, claim.lease_ms, claim.follow) =
        (request.max(), request.lease_ms(), !request.wait().is_zero());
    let mut body = br#"{"claimed":["#.to_vec();
    let claimed = loop {
        if !jitter.is_zero() {
            let ready =
                || store.topic(topic).and_then(|state| state.queue).map_or(0, |queue| queue.ready);
            claim.max = app.windows.share(topic, jitter, request.max(), ready).await;
        }
        let mut claimed = store.claim(topic, claim, |delivery, record| {
            render::open_job(&mut body, delivery, record);
            body.extend_from_slice(b"},");
        })?;
        if claimed.count > 0 || claimed.tombstone.is_some() || Instant::now() >= deadline {
            break claimed;
        }
        tokio::select! {
            biased;
            () = app.stop.requested() => break claimed,
            () = std::future::ready(()), if claimed.queue.ready > 0 => tokio::task::yield_now().await,
            () = worth_retrying(&mut claimed) => {}
            () = sleep_until(deadline) => break claimed,
        }
    };

    render::close_list(&mut body);
    let Claimed { count, queue, tombstone, ticket, .. } = claimed;
    // Refusing now would leave the jobs leased to nobody, so a reply over the budget goes anyway.
    let share = app.bodies.share_for(body.len()).unwrap_or_default();
    let rest =
        json!({"topic": topic, "count": count, "ready": queue.ready, "tombstone": tombstone});
    call.reply().holding(share).after(ticket).await?.json_after(body, &rest)
}

pub(super) async fn ack(call: Call) -> Outcome {
    settle(call, "acked", |request| match (request.delay_ms(), request.lease_ms()) {
        (None, None) => Ok(Settle::Ack),
        _ => Err("an ack takes neither delay_ms nor lease_ms"),
    })
    .await
}

pub(super) async fn nack(call: Call) -> Outcome {
    settle(call, "nacked", |request| match request.lease_ms() {
        None => Ok(Settle::Nack { delay_ms: request.delay_ms().unwrap_or(0) }),
        Some(_) => Err("a nack takes delay_ms, not lease_ms"),
    })
    .await
}

pub(super) async fn extend(call: Call) -> Outcome {
    settle(call, "extended", |request| match (request.delay_ms(), request.lease_ms()) {
        (None, Some(lease_ms)) => Ok(Settle::Extend { lease_ms }),
        _ => Err("an extend needs lease_ms, and takes no delay_ms"),
    })
    .await
}

async fn settle(
    mut call: Call,
    counted_as: &str,
    how: fn(&SettleRequest) -> Result<Settle, &'static str>,
) -> Outcome {
    let (topic, _) = call.queue().await?;
    call.query(&[])?;
    let request: SettleRequest = call.body().await?.parse()?;
    check_worker(&call, &request.node)?;
    let how = how(&request).map_err(ApiError::invalid)?;

    let settled = call.store.settle(&topic, &request.node, &request.seqs()?, how)?;
    let mut fields = json!({
        "topic": topic, counted_as: settled.done.len(), "skipped": settled.skipped,
        "ready": settled.queue.ready, "in_flight": settled.queue.in_flight,
    });
    if let Settle::Extend { .. } = how {
        fields["deadlines"] =
            json!(BTreeMap::from_iter(settled.done.iter().map(|seq| (seq.0, settled.due_ms))));
    }
    call.reply().after(settled.ticket).await?.json(&fields)
}
