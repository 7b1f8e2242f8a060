//! The routes that answer during recovery and a stop too.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use axum::extract::State;
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::block_in_place;
use topics_protocol::{ApiError, ErrorCode};
use topics_service::metrics::TEXT_FORMAT;

use crate::access::Scope;
use crate::app::App;
use crate::openapi::{self, Gives, Operation};
use crate::reply::{Outcome, Reply};

pub(super) fn operations() -> Vec<Operation> {
    let health = |path, id| {
        Operation::new(Method::GET, path, health)
            .named(id, "Whether it runs")
            .gives::<Health>()
            .probe()
    };
    let ready = |path, id| {
        Operation::new(Method::GET, path, ready)
            .named(id, "Whether it serves")
            .gives::<Ready>()
            .probe()
    };
    vec![
        health("/v0/health", "health"),
        health("/healthz", "healthz"),
        ready("/v0/ready", "ready"),
        ready("/readyz", "readyz"),
        Operation::new(Method::GET, "/v0/metrics", metrics)
            .named("metrics", "Prometheus metrics")
            .gives_other(Gives::Media("text/plain")),
        Operation::new(Method::GET, "/v0/openapi.json", document)
            .named("openapi", "This document")
            .probe(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
    version: &'static str,
    uptime_ms: u64,
}

#[derive(Serialize, JsonSchema)]
struct Ready {
    status: &'static str,
    wal_replay_complete: bool,
    topics: u64,
}

fn admit(app: &App, head: &Parts) -> Result<Reply, ApiError> {
    let reply = Reply::since(Instant::now());
    if app.settings.probe_auth {
        app.access.authenticate(head, None)?;
    }
    Ok(reply)
}

async fn health(State(app): State<Arc<App>>, head: Parts) -> Outcome {
    let version = env!("CARGO_PKG_VERSION");
    let uptime_ms = app.started.elapsed().as_millis() as u64;
    admit(&app, &head)?.json(&Health { status: "ok", version, uptime_ms })
}

async fn ready(State(app): State<Arc<App>>, head: Parts) -> Outcome {
    let reply = admit(&app, &head)?;
    let topics = app.ready()?.statistics().topics;
    reply.json(&Ready { status: "ready", wal_replay_complete: true, topics })
}

async fn document(State(app): State<Arc<App>>, head: Parts) -> Outcome {
    static TEXT: LazyLock<String> =
        LazyLock::new(|| openapi::document(&super::operations()).to_string());
    admit(&app, &head)?;
    Ok(([(CONTENT_TYPE, "application/json")], TEXT.as_str()).into_response())
}

async fn metrics(State(app): State<Arc<App>>, head: Parts) -> Outcome {
    let grant = app.access.authenticate_patiently(&head, None).await?;
    grant.require_somewhere(Scope::Read)?;
    scrape(&app, |topic| grant.allows(Scope::Read, topic)).await
}

pub(super) async fn open_metrics(State(app): State<Arc<App>>) -> Outcome {
    scrape(&app, |_| true).await
}

async fn scrape(app: &App, keep: impl Fn(&str) -> bool) -> Outcome {
    let _turn = app.scraping.lock().await;
    let text = block_in_place(|| crate::metrics::gather(app, keep).finish());
    let text = text.map_err(|error| ApiError::new(ErrorCode::Internal, error.to_string()))?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}
