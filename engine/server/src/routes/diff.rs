use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use topics_protocol::{ApiError, DiffRequest, Seq, Tombstone};
use topics_store::{Page, Read};

use crate::keys::Scope;
use crate::openapi::Operation;
use crate::render::{self, Parts};
use crate::reply::Outcome;
use crate::request::Call;
use crate::shapes::WithRecords;

pub(super) fn operations() -> Vec<Operation> {
    let diff = Operation::new(Method::POST, "/v0/topics/{topic}/diff", diff)
        .named("diff", "Read the records above a cursor")
        .takes::<DiffRequest>()
        .gives::<WithRecords<DiffReply>>();
    vec![diff]
}

// All of the reply but its records.
#[derive(Serialize, JsonSchema)]
struct DiffReply<'a> {
    topic: &'a str,
    next_from_seq: Seq,
    head_seq: Seq,
    earliest_seq: Seq,
    caught_up: bool,
    tombstone: Option<Tombstone>,
    lag: u64,
}

async fn diff(mut call: Call) -> Outcome {
    let topic = &call.existing_topic(Scope::Read).await?;
    call.query(&[])?;
    let request: DiffRequest = call.body().await?.parse()?;
    call.check_nodes(request.nodes())?;

    let mut body = br#"{"records":["#.to_vec();
    let page = poll(&mut call, topic, &request, &mut body).await?;
    render::close_list(&mut body);
    let Page { next_cursor: next_from_seq, head_seq, earliest_seq, tombstone, lag, .. } = page;
    let caught_up = page.caught_up();
    let rest =
        DiffReply { topic, next_from_seq, head_seq, earliest_seq, caught_up, tombstone, lag };
    let share = call.app.bodies.share_for(body.len())?;
    call.reply().holding(share).json_after(body, &rest)
}

/// Reads until there is something to tell, the wait is over, or the engine stops.
async fn poll(
    call: &mut Call,
    topic: &str,
    request: &DiffRequest,
    body: &mut Vec<u8>,
) -> Result<Page, ApiError> {
    let deadline = Instant::now() + request.wait();
    let mut read = Read::above(request.cursor());
    (read.limit, read.max_bytes) = (request.limit(), request.max_batch_bytes());
    (read.skip_nodes, read.follow) = (request.nodes(), !request.wait().is_zero());
    let parts = Parts { data: true, meta: request.include_meta(), tag: request.include_tags() };
    call.let_routers_finish([call.store.arrivals(topic, Some(read))]).await;
    loop {
        let page = call.store.read(topic, read, |seq, ts, record| {
            render::put_record(body, parts, seq, ts, record);
        });
        let mut page = page.map_err(|error| call.read_failure(topic, error))?;
        if page.records > 0 || page.tombstone.is_some() || Instant::now() >= deadline {
            return Ok(page);
        }
        // A reader from 0 keeps its cursor, so that it is never told of a deleted predecessor.
        if page.next_cursor >= page.earliest_seq {
            read.cursor = page.next_cursor;
        }
        let change = page.change.take().filter(|_| page.caught_up());
        let more = async {
            match change {
                Some(change) => change.happened().await,
                None => tokio::task::yield_now().await,
            }
        };
        tokio::select! {
            biased;
            () = call.app.stop.requested() => return Ok(page),
            () = more => {}
            // One more read, since the topic's marks may have moved without a write.
            () = sleep_until(deadline) => {}
        }
    }
}
