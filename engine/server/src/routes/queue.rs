use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};
use topics_protocol::{ApiError, ClaimRequest, Seq, SettleRequest, Tombstone};
use topics_store::{Claim, Claimed, Settle, Settled};

use crate::keys::Scope;
use crate::openapi::Operation;
use crate::render;
use crate::reply::Outcome;
use crate::request::{Call, check_node};
use crate::shapes::WithJobs;

pub(super) fn operations() -> Vec<Operation> {
    let settles = |operation: Operation| operation.takes::<SettleRequest>().gives::<SettleReply>();
    vec![
        Operation::new(Method::POST, "/v0/topics/{topic}/claim", claim)
            .named("claim", "Lease jobs")
            .takes::<ClaimRequest>()
            .gives::<WithJobs<ClaimReply>>(),
        settles(Operation::new(Method::POST, "/v0/topics/{topic}/ack", ack))
            .named("ack", "Finish jobs"),
        settles(Operation::new(Method::POST, "/v0/topics/{topic}/nack", nack))
            .named("nack", "Give jobs back"),
        settles(Operation::new(Method::POST, "/v0/topics/{topic}/extend", extend))
            .named("extend", "Keep jobs for lease_ms from now"),
    ]
}

// All of the reply but its jobs.
#[derive(Serialize, JsonSchema)]
struct ClaimReply<'a> {
    topic: &'a str,
    count: u64,
    ready: u64,
    tombstone: Option<Tombstone>,
}

#[derive(Serialize, JsonSchema)]
struct SettleReply {
    topic: String,
    #[serde(flatten)]
    done: Done,
    skipped: Vec<Seq>,
    ready: u64,
    in_flight: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Done {
    Ack { acked: usize },
    Nack { nacked: usize },
    Extend { extended: usize, deadlines: BTreeMap<u64, u64> },
}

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

async fn claim(mut call: Call) -> Outcome {
    call.grant.require_scope(Scope::Read)?;
    let (topic, config) = &call.queue().await?;
    call.query(&[])?;
    let request: ClaimRequest = call.body().await?.parse()?;
    check_worker(&call, &request.node)?;

    call.let_routers_finish([call.store.arrivals(topic, None), call.store.departures(topic)]).await;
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
    let rest = ClaimReply { topic, count, ready: queue.ready, tombstone };
    call.reply().holding(share).after(ticket).await?.json_after(body, &rest)
}

async fn ack(call: Call) -> Outcome {
    settle(call, |request| match (request.delay_ms(), request.lease_ms()) {
        (None, None) => Ok(Settle::Ack),
        _ => Err("an ack takes neither delay_ms nor lease_ms"),
    })
    .await
}

async fn nack(call: Call) -> Outcome {
    settle(call, |request| match request.lease_ms() {
        None => Ok(Settle::Nack { delay_ms: request.delay_ms().unwrap_or(0) }),
        Some(_) => Err("a nack takes delay_ms, not lease_ms"),
    })
    .await
}

async fn extend(call: Call) -> Outcome {
    settle(call, |request| match (request.delay_ms(), request.lease_ms()) {
        (None, Some(lease_ms)) => Ok(Settle::Extend { lease_ms }),
        _ => Err("an extend needs lease_ms, and takes no delay_ms"),
    })
    .await
}

async fn settle(
    mut call: Call,
    how: fn(&SettleRequest) -> Result<Settle, &'static str>,
) -> Outcome {
    let (topic, _) = call.queue().await?;
    call.query(&[])?;
    let request: SettleRequest = call.body().await?.parse()?;
    check_worker(&call, &request.node)?;
    let how = how(&request).map_err(ApiError::invalid)?;

    let seqs = request.seqs()?;
    call.let_routers_finish([call.store.departures(&topic)]).await;
    let Settled { done, skipped, due_ms, queue, ticket, .. } =
        call.store.settle(&topic, &request.node, &seqs, how)?;
    let done = match how {
        Settle::Ack => Done::Ack { acked: done.len() },
        Settle::Nack { .. } => Done::Nack { nacked: done.len() },
        _ => Done::Extend {
            extended: done.len(),
            deadlines: done.iter().map(|seq| (seq.0, due_ms)).collect(),
        },
    };
    let fields =
        SettleReply { topic, done, skipped, ready: queue.ready, in_flight: queue.in_flight };
    call.reply().after(ticket).await?.json(&fields)
}
