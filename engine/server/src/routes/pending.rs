//! The lists of jobs that are neither waiting for a first claim nor finished.

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use topics_protocol::{ApiError, PendingJob, Seq};

use super::groups::names;
use crate::access::Scope;
use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::{Call, Listing, Parameter};

const QUERY: &[Parameter] = &[Parameter::Number("page_size"), Parameter::Number("cursor")];

pub(super) fn operations() -> Vec<Operation> {
    let lists = |operation: Operation| operation.query(QUERY).gives::<PendingList>();
    vec![
        lists(Operation::new(Method::GET, "/v0/topics/{topic}/groups/{group}/pending", of_group))
            .named("listPending", "What a group's workers have claimed and not acked"),
        lists(Operation::new(Method::GET, "/v0/topics/{topic}/pending", of_queue))
            .named("listQueuePending", "A queue's leased, retrying and scheduled jobs"),
    ]
}

#[derive(Serialize, JsonSchema)]
struct PendingList<'a> {
    topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    pending: Vec<PendingJob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

async fn of_group(mut call: Call) -> Outcome {
    let (topic, group) = names(&mut call, Scope::Read).await?;
    list(&call, &topic, Some(&group))
}

async fn of_queue(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    list(&call, &topic, None)
}

fn list(call: &Call, topic: &str, group: Option<&str>) -> Outcome {
    let query = call.query(QUERY)?;
    let cursor = Seq(query.number("cursor")?.unwrap_or(0));
    let page = Listing::of(&query)?;
    let found = match group {
        Some(group) => {
            call.store.pending(topic, group, cursor, page.limit()).map_err(ApiError::from)
        }
        None => call.store.pending_in_queue(topic, cursor, page.limit()).map_err(ApiError::from),
    };
    let mut pending = found.map_err(|error| call.failure(topic, error))?;
    let next_cursor = page.cut(&mut pending, |job| job.seq.to_string());
    call.reply().json(&PendingList { topic, group, pending, next_cursor })
}
