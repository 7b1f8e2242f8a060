//! `GET /v0/topics/:q/work`: a stream that keeps a worker supplied with jobs.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use topics_protocol::{ApiError, ClaimRequest, LeaseId, Seq};
use topics_store::{Cancel, Claim, Pool, QueueError, Settle, Store};

use super::pool::{Target, check_worker};
use super::queue::worth_retrying;
use crate::access::{Grant, Scope};
use crate::app::App;
use crate::caller::Caller;
use crate::openapi::Operation;
use crate::render;
use crate::reply::Outcome;
use crate::request::{Parameter, Streaming};
use crate::stream::{HEARTBEAT, Source, Stream};
use topics_service::sse;

/// Room under the engine's lease limit can come from any queue, so it is polled for.
const LEASE_RETRY: Duration = Duration::from_millis(250);
const QUERY: &[Parameter] = &[
    Parameter::Required("node"),
    Parameter::Text("group"),
    Parameter::Number("max"),
    Parameter::Number("lease_ms"),
    Parameter::Text("token"),
];

pub(super) fn operations() -> Vec<Operation> {
    let work = Operation::new(Method::GET, "/v0/topics/{topic}/work", work)
        .named("work", "Stream jobs, keeping up to max in flight")
        .query(QUERY)
        .streams();
    vec![work]
}

struct Worker {
    app: Arc<App>,
    store: Arc<Store>,
    topic: String,
    request: ClaimRequest,
    in_flight: Vec<(Seq, Option<LeaseId>)>,
    /// The leases whose cancel has been sent.
    told: BTreeSet<u128>,
}

async fn work(Streaming(mut call): Streaming) -> Outcome {
    let target = Target::of(&mut call, &[Scope::Read, Scope::Write], Scope::Read).await?;
    let query = call.query(QUERY)?;
    target.check(&call.grant, query.text("group"))?;
    let mut request = ClaimRequest::new(
        query.text("node").unwrap_or_default(),
        query.number("max")?,
        query.number("lease_ms")?,
    );
    check_worker(&call, &request.node)?;
    let stream = Stream::admit(&call)?;
    request.group = query.text("group").map(str::to_owned);
    if let Some(group) = &request.group {
        call.use_group(&target.topic, group, Seq::ZERO, false).await?;
    }
    let (topic, group, (in_flight, told)) =
        (target.topic.clone(), request.group.clone(), Default::default());
    let allowed = move |grant: &Grant| target.check(grant, group.as_deref());
    let Caller { app, store, .. } = Caller::clone(&call);
    stream.open(allowed, || Worker { app, store, topic, request, in_flight, told })
}

impl Source for Worker {
    async fn next(&mut self) -> Result<Vec<u8>, ApiError> {
        let supplied = self.supply().await;
        if supplied.is_err() {
            // The worker has not gone, and may still finish the jobs that it has.
            self.in_flight.clear();
        }
        Ok(supplied?)
    }
}

impl Worker {
    async fn supply(&mut self) -> Result<Vec<u8>, QueueError> {
        let Worker { app, store, topic, request, in_flight, told } = self;
        let pool = Pool { topic, group: request.group.as_deref() };
        let heartbeat_at = Instant::now() + HEARTBEAT;
        loop {
            let holding = store.retain_in_flight(pool, &request.node, in_flight)?;
            let mut events = new_cancels(topic, &holding.cancels, told);
            let mut claim = Claim::by(&request.node);
            (claim.max, claim.lease_ms, claim.follow) =
                (request.max() - in_flight.len() as u64, request.lease_ms(), true);
            let claimed = store.claim(pool, claim, |delivery, record| {
                in_flight.push((delivery.seq, Some(delivery.lease_id)));
                // Writing into memory cannot fail, and a topic's name needs no escapes.
                let _ = write!(events, "event: job\nid: {}\ndata: ", delivery.seq);
                render::open_job(&mut events, delivery, record);
                let _ = write!(events, ",\"topic\":\"{topic}\"}}\n\n");
            });
            if let Err(QueueError::TooManyLeases { .. }) = claimed {
                sleep(LEASE_RETRY).await;
                return Ok(events);
            }
            let mut claimed = claimed?;
            if let Some(tombstone) = claimed.tombstone {
                let mut fields = json!(tombstone);
                fields["topic"] = json!(topic);
                events.splice(..0, sse::event("tombstone", &fields));
            }
            if !events.is_empty() {
                return Ok(claimed.ticket.due().await.map(|()| events)?);
            }
            let has_room = (in_flight.len() as u64) < request.max();
            tokio::select! {
                biased;
                () = app.stop.requested() => return Ok(events),
                () = sleep_until(heartbeat_at) => return Ok(events),
                () = std::future::ready(()), if has_room && claimed.queue.ready > 0 => tokio::task::yield_now().await,
                // This one also covers an ack or a cancel that came just before the claim.
                () = holding.change.happened() => {}
                () = worth_retrying(&mut claimed) => {}
            }
        }
    }
}

fn new_cancels(topic: &str, cancels: &[Cancel], told: &mut BTreeSet<u128>) -> Vec<u8> {
    let before = std::mem::replace(told, cancels.iter().map(|it| it.lease_id.0).collect());
    let event = |Cancel { seq, lease_id, reason, .. }: &Cancel| {
        let fields = json!({"topic": topic, "$seq": seq, "lease_id": lease_id.to_string(), "reason": reason});
        sse::event("cancel", &fields)
    };
    cancels.iter().filter(|it| !before.contains(&it.lease_id.0)).flat_map(event).collect()
}

impl Drop for Worker {
    /// Others need not wait out the leases of a worker that has gone. When it is the engine that
    /// stops, the worker is still at its jobs, so it keeps them.
    fn drop(&mut self) {
        if !self.app.stop.is_requested() {
            let _ = self.store.settle(
                Pool { topic: &self.topic, group: self.request.group.as_deref() },
                &self.request.node,
                &self.in_flight,
                Settle::Nack { delay_ms: 0 },
            );
        }
    }
}
