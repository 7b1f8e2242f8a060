//! The routes that answer during recovery and a stop too.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::json;
use tokio::task::block_in_place;
use topics_protocol::{ApiError, ErrorCode};

use crate::app::App;
use crate::keys::Scope;
use crate::reply::{Outcome, Reply};

fn admit(app: &App, headers: &HeaderMap) -> Result<Reply, ApiError> {
    let reply = Reply::since(Instant::now());
    if app.settings.probe_auth {
        app.keys.authenticate(headers)?;
    }
    Ok(reply)
}

pub(super) async fn health(State(app): State<Arc<App>>, headers: HeaderMap) -> Outcome {
    let (version, uptime_ms) =
        (env!("CARGO_PKG_VERSION"), app.started.elapsed().as_millis() as u64);
    admit(&app, &headers)?
        .json(&json!({"status": "ok", "version": version, "uptime_ms": uptime_ms}))
}

pub(super) async fn ready(State(app): State<Arc<App>>, headers: HeaderMap) -> Outcome {
    let reply = admit(&app, &headers)?;
    let topics = app.ready()?.statistics().topics;
    reply.json(&json!({"status": "ready", "wal_replay_complete": true, "topics": topics}))
}

pub(super) async fn metrics(State(app): State<Arc<App>>, headers: HeaderMap) -> Outcome {
    let grant = app.keys.authenticate(&headers)?;
    grant.require_scope(Scope::Read)?;
    scrape(&app, |topic| grant.covers(topic)).await
}

pub(super) async fn open_metrics(State(app): State<Arc<App>>) -> Outcome {
    scrape(&app, |_| true).await
}

async fn scrape(app: &App, keep: impl Fn(&str) -> bool) -> Outcome {
    let _turn = app.scraping.lock().await;
    let text = block_in_place(|| crate::metrics::render(app, keep));
    let text = text.map_err(|error| ApiError::new(ErrorCode::Internal, error.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
