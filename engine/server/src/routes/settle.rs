//! The routes by which a worker answers for its jobs: `ack`, `nack` and `extend`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use topics_protocol::relay::{ATTEMPT_HEADER, TOMBSTONE_HEADER};
use topics_protocol::{ApiError, Seq, SettleRequest};
use topics_store::{Pool, Settle, Settled, Settlement};

use super::pool::{Target, check_worker};
use super::step::{self, OutputReply};
use crate::access::Scope;
use crate::caller::Caller;
use crate::openapi::{Operation, having};
use crate::reply::Outcome;
use crate::request::{Call, Outputs, WithOutputs};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::POST, "/v0/topics/{topic}/ack", ack)
            .named("ack", "Finish jobs, and append their outputs")
            .takes::<WithOutputs<SettleRequest>>()
            .gives::<SettleReply<Ack>>()
            .narrowed(having(&[], &["delay_ms", "lease_ms", "release", "reason", "dead_letter"])),
        Operation::new(Method::POST, "/v0/topics/{topic}/nack", nack)
            .named("nack", "Give jobs back")
            .takes::<SettleRequest>()
            .gives::<SettleReply<Nack>>()
            .narrowed(having(&[], &["lease_ms"])),
        Operation::new(Method::POST, "/v0/topics/{topic}/extend", extend)
            .named("extend", "Keep jobs for lease_ms from now")
            .takes::<SettleRequest>()
            .gives::<SettleReply<Extend>>()
            .narrowed(having(&["lease_ms"], &["delay_ms", "release", "reason", "dead_letter"])),
    ]
}

const ONLY_ON_A_NACK: &str = "release, reason and dead_letter are for a nack";

fn is_of_a_nack(request: &SettleRequest) -> bool {
    request.releases() || request.reason().is_some() || request.dead_letters()
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{Part}Reply")]
struct SettleReply<Part> {
    topic: String,
    #[serde(flatten)]
    done: Part,
    skipped: Vec<Seq>,
    ready: u64,
    in_flight: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    appended: Option<Vec<OutputReply>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Done {
    Ack(Ack),
    Nack(Nack),
    Extend(Extend),
}

#[derive(Serialize, JsonSchema)]
struct Ack {
    acked: usize,
}

#[derive(Serialize, JsonSchema)]
struct Nack {
    nacked: usize,
}

#[derive(Serialize, JsonSchema)]
struct Extend {
    extended: usize,
    deadlines: BTreeMap<u64, u64>,
    cancelled: BTreeMap<u64, Option<Arc<str>>>,
}

async fn ack(call: Call) -> Outcome {
    settle(call, |request| match (request.delay_ms(), request.lease_ms()) {
        _ if is_of_a_nack(request) => Err(ONLY_ON_A_NACK),
        (None, None) => Ok(Settle::Ack),
        _ => Err("an ack takes neither delay_ms nor lease_ms"),
    })
    .await
}

async fn nack(call: Call) -> Outcome {
    settle(call, |request| match (request.delay_ms(), request.releases(), request.dead_letters()) {
        _ if request.lease_ms().is_some() => Err("a nack takes delay_ms, not lease_ms"),
        (None, false, true) => Ok(Settle::DeadLetter),
        (_, _, true) => Err("dead_letter goes with neither delay_ms nor release"),
        (delay_ms, true, _) => Ok(Settle::Release { delay_ms: delay_ms.unwrap_or(0) }),
        (Some(delay_ms), ..) => Ok(Settle::Nack { delay_ms }),
        (None, ..) => Ok(Settle::Retry),
    })
    .await
}

async fn extend(call: Call) -> Outcome {
    settle(call, |request| match (request.delay_ms(), request.lease_ms()) {
        _ if is_of_a_nack(request) => Err(ONLY_ON_A_NACK),
        (None, Some(lease_ms)) => Ok(Settle::Extend { lease_ms }),
        _ => Err("an extend needs lease_ms, and takes no delay_ms"),
    })
    .await
}

async fn settle(
    mut call: Call,
    how: fn(&SettleRequest) -> Result<Settle, &'static str>,
) -> Outcome {
    let on_queue = call.grant.to_settle();
    let target = Target::of(&mut call, on_queue, Scope::Read).await?;
    let (request, body): (SettleRequest, _) = target.body_with_text(&mut call).await?;
    let pool = Pool { topic: &target.topic, group: request.group.as_deref() };
    target.check(&call.grant, pool.group).and(check_worker(&call, &request.node))?;
    let how = how(&request).map_err(ApiError::invalid)?;

    request.check()?;
    let seqs = request.seqs()?;
    let outputs = match request.appends()? {
        false => Outputs::default(),
        true if matches!(how, Settle::Ack) && !seqs.is_empty() => Outputs::read(&call, &body)?,
        true => return Err(ApiError::invalid("append is for an ack that has seqs").into()),
    };
    // A sidecar confirms a tombstone by an ack with this header and no seqs. That is not the worker speaking.
    if let Some(gap_to) = call.header(TOMBSTONE_HEADER)? {
        call.store
            .confirm_tombstone(pool, Seq(gap_to))
            .map_err(|error| call.failure(pool.topic, error))?;
    } else {
        // Before the store wakes the node's streams, or they would take this for a lease that lapsed.
        call.app.workers.tell(pool, &request.node, |news| news.answers += 1);
    }
    call.let_routers_finish(pool.group.is_none().then(|| call.store.departures(pool.topic))).await;
    let caller: &Caller = &call;
    let for_store = outputs.for_store(caller, call.header(ATTEMPT_HEADER)?);
    let mut settlement = Settlement::new(&request.node, &seqs, how);
    settlement.reason = request.reason();
    settlement.outputs = &for_store;
    let Settled { done, skipped, due_ms, cancels, queue, written, ticket, .. } =
        step::take(caller, pool.topic, || caller.store.settle_with(pool, settlement)).await?;
    drop(body);
    let done = match how {
        Settle::Ack => Done::Ack(Ack { acked: done.len() }),
        Settle::Extend { .. } => Done::Extend(Extend {
            extended: done.len(),
            deadlines: done.iter().map(|seq| (seq.0, due_ms)).collect(),
            cancelled: cancels.into_iter().map(|it| (it.seq.0, it.reason)).collect(),
        }),
        _ => Done::Nack(Nack { nacked: done.len() }),
    };
    let fields = SettleReply {
        topic: target.topic,
        done,
        skipped,
        ready: queue.ready,
        in_flight: queue.in_flight,
        appended: step::report(caller, &outputs, written),
    };
    call.reply().after(ticket).await?.json(&fields)
}
