//! `GET /v0/topics/:q/work`: a stream that keeps a worker supplied with jobs.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use topics_protocol::{ApiError, ClaimRequest, LeaseId, Seq};
use topics_store::{Claim, QueueError, Settle, Store};

use super::queue::{check_worker, worth_retrying};
use crate::app::App;
use crate::caller::Caller;
use crate::keys::Scope;
use crate::openapi::Operation;
use crate::render;
use crate::reply::Outcome;
use crate::request::{Parameter, Streaming};
use crate::stream::{self, HEARTBEAT, Source};

/// Room under the engine's lease limit can come from any queue, so it is polled for.
const LEASE_RETRY: Duration = Duration::from_millis(250);
const QUERY: &[Parameter] = &[
    Parameter::Required("node"),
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
}

async fn work(Streaming(mut call): Streaming) -> Outcome {
    call.grant.require_scope(Scope::Read)?;
    let (topic, _) = call.queue().await?;
    let query = call.query(QUERY)?;
    let request = ClaimRequest::new(
        query.text("node").unwrap_or_default(),
        query.number("max")?,
        query.number("lease_ms")?,
    );
    check_worker(&call, &request.node)?;
    let Caller { app, store, .. } = Caller::clone(&call);
    stream::open(&call, || Worker { app, store, topic, request, in_flight: Vec::new() })
}

impl Source for Worker {
    async fn next(&mut self) -> Result<Vec<u8>, ApiError> {
        let Worker { app, store, topic, request, in_flight } = self;
        let (mut events, heartbeat_at) = (Vec::new(), Instant::now() + HEARTBEAT);
        loop {
            let mut claim = Claim::by(&request.node);
            store.retain_in_flight(topic, &request.node, in_flight);
            (claim.max, claim.lease_ms, claim.follow) =
                (request.max() - in_flight.len() as u64, request.lease_ms(), true);
            let claimed = store.claim(topic, claim, |delivery, record| {
                in_flight.push((delivery.seq, Some(delivery.lease_id)));
                // Writing into memory cannot fail, and a topic's name needs no escapes.
                let _ = write!(events, "event: job\nid: {}\ndata: ", delivery.seq);
                render::open_job(&mut events, delivery, record);
                let _ = write!(events, ",\"topic\":\"{topic}\"}}\n\n");
            });
            let mut claimed = match claimed {
                Ok(claimed) => claimed,
                Err(QueueError::TooManyLeases { .. }) => {
                    sleep(LEASE_RETRY).await;
                    return Ok(events);
                }
                Err(error) => {
                    // The worker has not gone, and may still finish the jobs that it has.
                    in_flight.clear();
                    return Err(error.into());
                }
            };
            if let Some(tombstone) = claimed.tombstone {
                let mut fields = json!(tombstone);
                fields["topic"] = json!(topic);
                events.splice(..0, stream::event("tombstone", &fields));
            }
            if !events.is_empty() {
                return Ok(claimed.ticket.due().await.map(|()| events)?);
            }
            // An ack between the count above and the claim would have woken nobody.
            store.retain_in_flight(topic, &request.node, in_flight);
            let has_room = (in_flight.len() as u64) < request.max();
            tokio::select! {
                biased;
                () = app.stop.requested() => return Ok(events),
                () = sleep_until(heartbeat_at) => return Ok(events),
                () = std::future::ready(()), if has_room && claimed.queue.ready > 0 => tokio::task::yield_now().await,
                () = worth_retrying(&mut claimed) => {}
            }
        }
    }
}

impl Drop for Worker {
    /// Others need not wait out the leases of a worker that has gone. When it is the engine that
    /// stops, the worker is still at its jobs, so it keeps them.
    fn drop(&mut self) {
        if !self.app.stop.is_requested() {
            let _ = self.store.settle(
                &self.topic,
                &self.request.node,
                &self.in_flight,
                Settle::Nack { delay_ms: 0 },
            );
        }
    }
}
