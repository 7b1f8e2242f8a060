//! A queue's or a group's backlog as JSON, on the metrics port, for a scaler that cannot read Prometheus text.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::Uri;
use topics_protocol::{ApiError, check_name};
use topics_store::Pool;

use crate::app::App;
use crate::reply::{Outcome, Reply};
use crate::request::{Parameter, Query};

pub(super) async fn backlog(State(app): State<Arc<App>>, uri: Uri) -> Outcome {
    let reply = Reply::since(Instant::now());
    let query = Query::parse(
        uri.query().unwrap_or_default(),
        &[Parameter::Required("topic"), Parameter::Text("group")],
    )?;
    let pool = Pool { topic: query.text("topic").unwrap_or_default(), group: query.text("group") };
    check_name("topic", pool.topic)?;
    pool.group.map_or(Ok(()), |group| check_name("group", group))?;
    let backlog = app.ready()?.backlog_of_pool(pool);
    reply.json(&backlog.map_err(|error| ApiError::from(error).about(pool.topic))?)
}
