//! The routes by which workers claim jobs, on a queue or in a group, and by which others cancel
//! them.

use std::time::Duration;

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};
use topics_protocol::relay::TOMBSTONE_HEADER;
use topics_protocol::{CancelRequest, ClaimRequest, Seq, Tombstone};
use topics_store::{Claim, Claimed, Pool, PreviousReply};

use super::pool::{Target, check_worker};
use crate::access::Scope;
use crate::openapi::Operation;
use crate::render;
use crate::reply::Outcome;
use crate::request::Call;
use crate::shapes::WithJobs;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::POST, "/v0/topics/{topic}/claim", claim)
            .named("claim", "Lease jobs")
            .takes::<ClaimRequest>()
            .gives::<WithJobs<ClaimReply>>(),
        Operation::new(Method::POST, "/v0/topics/{topic}/cancel", cancel)
            .named("cancel", "Ask the present holder of each job to stop")
            .takes::<CancelRequest>()
            .gives::<CancelReply>(),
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
struct CancelReply<'a> {
    topic: &'a str,
    notified: usize,
    skipped: Vec<Seq>,
}

/// Resolves when another claim might get more than the one that gave `claimed`.
pub(super) async fn wait_for_retry(claimed: &mut Claimed, wants_jobs: bool) {
    // Nothing announces that another worker has taken a job, or has stopped waiting for one.
    const LOOK_AGAIN: Duration = Duration::from_millis(50);
    if wants_jobs && claimed.may_get_more && !claimed.left_jobs_for_others {
        return tokio::task::yield_now().await;
    }
    let look_in = claimed.left_jobs_for_others.then_some(LOOK_AGAIN);
    let change = claimed.change.take();
    let due_in = claimed.next_due_in.into_iter().chain(look_in).min();
    tokio::select! {
        Some(()) = async { change?.happened().await; Some(()) } => {}
        Some(()) = async { sleep(due_in?).await; Some(()) } => {}
        else => {}
    }
}

async fn claim(mut call: Call) -> Outcome {
    let target = Target::of(&mut call, &[Scope::Read, Scope::Write], Scope::Read).await?;
    let request: ClaimRequest = target.body(&mut call).await?;
    let Target { topic, config, .. } = &target;
    let group = request.group.as_deref();
    target.check(&call.grant, group).and(check_worker(&call, &request.node))?;
    if !request.wait().is_zero() {
        call.in_flight.become_long_poll()?;
    }
    let pool = Pool { topic, group };
    if let Some(group) = group {
        call.ensure_group(topic, group).await?;
    }

    // Routers first bring in what has been written upstream. On a queue they also copy records out,
    // since an ack or a dead letter would otherwise remove one before it was forwarded.
    let departures = group.is_none().then(|| call.store.departures(topic));
    call.let_routers_finish([call.store.arrivals(topic, None)].into_iter().chain(departures)).await;
    let app = call.app.clone();
    let store = call.store.clone();
    let deadline = Instant::now() + request.wait();
    let jitter = Duration::from_millis(config.claim_jitter_ms);
    let mut claim = Claim::by(&request.node);
    claim.max = request.max();
    claim.lease_ms = request.lease_ms();
    claim.follow = !request.wait().is_zero();
    if call.head.headers.contains_key(TOMBSTONE_HEADER) {
        claim.will_confirm = true;
        claim.previous_reply = PreviousReply::MaybeLost;
    }
    let mut body = br#"{"claimed":["#.to_vec();
    let mut presence = app.workers.join(pool, &request.node);
    let claimed = loop {
        claim.others_are_waiting = presence.set_waiting(true);
        if !jitter.is_zero() {
            let ready = || store.queue_state(pool).map_or(0, |queue| queue.ready);
            let window = format!("{topic}/{}", group.unwrap_or_default());
            claim.max = app.windows.share(&window, jitter, request.max(), ready).await;
        }
        // The grant may have gone during a wait.
        target.check(&call.grant, group)?;
        claim.max_bytes = app.bodies.page_bytes(&call.grant, u64::MAX);
        claim.max_job_bytes = app.bodies.room(&call.grant);
        let mut claimed = store
            .claim_with_errors(pool, claim, |delivery, record, last_error| {
                render::open_job(&mut body, delivery, record, last_error);
                body.extend_from_slice(b"},");
            })
            .map_err(|error| call.failure(topic, error))?;
        // Later rounds belong to the same request, so they say nothing about the previous reply.
        claim.previous_reply = PreviousReply::SameRequest;
        if claimed.lacks_room && claimed.tombstone.is_none() {
            return Err(app.bodies.refusal(&call.grant).into());
        }
        if claimed.count > 0 || claimed.tombstone.is_some() || Instant::now() >= deadline {
            break claimed;
        }
        tokio::select! {
            biased;
            () = app.stop.requested() => break claimed,
            () = wait_for_retry(&mut claimed, true) => {}
            () = sleep_until(deadline) => break claimed,
        }
    };

    drop(presence);
    render::close_list(&mut body);
    let Claimed { count, queue, tombstone, ticket, .. } = claimed;
    // The jobs are leased already, so the reply is charged even beyond the budget. A refusal would keep
    // them from every worker until their leases ran out.
    let share = app.bodies.charge(&call.grant, body.len());
    let rest = ClaimReply { topic, count, ready: queue.ready, tombstone };
    let mut response = call.reply().holding(share).after(ticket).await?.json_after(body, &rest)?;
    if let Some(tombstone) = tombstone.filter(|_| claim.will_confirm) {
        response.headers_mut().insert(TOMBSTONE_HEADER, tombstone.gap_to.0.into());
    }
    Ok(response)
}

async fn cancel(mut call: Call) -> Outcome {
    let target = Target::of(&mut call, &[Scope::Write], Scope::Write).await?;
    let request: CancelRequest = target.body(&mut call).await?;
    let pool = Pool { topic: &target.topic, group: request.group.as_deref() };
    target.check(&call.grant, pool.group)?;
    let seqs = request.seqs()?;
    let skipped = call
        .store
        .cancel(pool, &seqs, request.reason()?)
        .map_err(|error| call.failure(pool.topic, error))?;
    call.reply().json(&CancelReply {
        topic: pool.topic,
        notified: seqs.len() - skipped.len(),
        skipped,
    })
}
