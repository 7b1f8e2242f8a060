//! `POST /v0/topics/{topic}/diff`: reading one page from a cursor, and waiting for one if asked to.

use std::time::Duration;

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use topics_protocol::{DiffRequest, Seq, Tombstone, Window};
use topics_store::{Page, Read, ReadError};

use crate::access::Scope;
use crate::caller::Caller;
use crate::clock;
use crate::openapi::Operation;
use crate::render::{Parts, RecordList};
use crate::reply::Outcome;
use crate::request::Call;
use crate::shapes::WithRecords;

/// A window whose time has passed may still wait for a sync.
const MIN_PAUSE: Duration = Duration::from_millis(5);

pub(super) fn operations() -> Vec<Operation> {
    let diff = Operation::new(Method::POST, "/v0/topics/{topic}/diff", diff)
        .named("diff", "Read the records above a cursor")
        .takes::<DiffRequest>()
        .or_no_body()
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
    if !request.wait().is_zero() {
        call.in_flight.become_long_poll()?;
    }
    let mut window = request.window()?;
    let mut read = Read::above(request.cursor());
    read.limit = request.limit();
    read.max_bytes = call.app.bodies.page_bytes(&call.grant, request.max_batch_bytes());
    read.skip_nodes = request.nodes();
    read.tag = request.tag();
    read.follow = !request.wait().is_zero();
    read.group = request.group.as_deref();
    read.quiet = request.is_quiet();
    if let Some(group) = &request.group {
        let cursor = call.use_group(topic, group, read.cursor, request.commits()).await?;
        read.cursor = cursor;
        read.had_position = true;
    }
    let by_cursor = Some(read).filter(|_| window == Window::default());
    call.let_routers_finish([call.store.arrivals(topic, by_cursor)]).await;
    let listener = call.store.listen(topic, read.cursor);
    if let Some(listener) = &listener {
        read.cursor = listener.cursor();
        window.from_ts = None;
        window.last = None;
    }

    let parts = Parts { data: true, meta: request.include_meta(), tag: request.include_tags() };
    let mut records = RecordList::new(parts);
    let page = poll(&call, topic, (read, window), request.wait(), &mut records).await;
    let page = page.map_err(|error| call.failure(topic, error))?;
    // The grant may have gone during the wait.
    call.grant.require_in(Scope::Read, topic, request.group.as_deref())?;
    if let Some(listener) = listener.filter(|_| !page.caught_up() || request.will_return()) {
        listener.reach(page.next_cursor);
        call.store.expect_back(topic, listener);
    }
    let body = records.close();
    let Page { next_cursor: next_from_seq, head_seq, earliest_seq, tombstone, lag, .. } = page;
    let caught_up = page.caught_up();
    let rest =
        DiffReply { topic, next_from_seq, head_seq, earliest_seq, caught_up, tombstone, lag };
    let share = call.app.bodies.for_reply(&call.grant, body.len())?;
    call.reply().holding(share).json_after(body, &rest)
}

/// Reads until there is something to tell, the wait is over, or the engine stops.
async fn poll(
    caller: &Caller,
    topic: &str,
    (mut read, mut window): (Read<'_>, Window),
    wait: Duration,
    records: &mut RecordList,
) -> Result<Page, ReadError> {
    let deadline = Instant::now() + wait;
    loop {
        let mut is_closed = false;
        // Each time anew, since a window in the future has no seqs yet.
        if window != Window::default() {
            let bounds = caller.store.bounds_matching(topic, window, read.tag)?;
            read.cursor = read.cursor.max(bounds.cursor.unwrap_or_default());
            read.through = Some(bounds.through);
            is_closed = bounds.is_closed;
            window.last = None;
        } else {
            read.through = None;
        }
        let mut page =
            caller.store.read(topic, read, |seq, ts, record| records.push(seq, ts, record))?;
        let is_over = is_closed && page.caught_up() || Instant::now() >= deadline;
        if page.records > 0 || page.tombstone.is_some() || is_over {
            return Ok(page);
        }
        // A reader from 0 keeps its cursor, so that it is never told of a deleted predecessor.
        if page.next_cursor >= page.earliest_seq {
            read.cursor = page.next_cursor;
            read.had_position = true;
        }
        let change = page.change.take().filter(|_| page.caught_up());
        let more = async {
            match change {
                Some(change) => caller.app.turns.clone().after(page.life, change).await,
                None => tokio::task::yield_now().await,
            }
        };
        let closes_in =
            window.to_ts.map(|ts| Duration::from_millis(ts.saturating_sub(clock::now_ms())));
        let closes_in = closes_in.map_or(wait, |time| time.clamp(MIN_PAUSE.min(wait), wait));
        tokio::select! {
            biased;
            () = caller.app.stop.requested() => return Ok(page),
            () = more => {}
            // One more read, since the topic's marks may have moved without a write.
            () = sleep_until(deadline.min(Instant::now() + closes_in)) => {}
        }
    }
}
