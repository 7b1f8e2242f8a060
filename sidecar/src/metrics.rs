//! The pod-wide port: health and metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::core::Collector;
use prometheus::{IntCounter, IntGauge, Registry, TEXT_FORMAT, TextEncoder};
use topics_service::push::PushMetrics;
use topics_service::with_fallbacks;

use crate::Sidecar;

pub struct Metrics {
    registry: Registry,
    pub push: PushMetrics,
    pub retries: IntCounter,
    pub unavailable: IntCounter,
    pub channel_appends: IntCounter,
    buffered_bytes: IntGauge,
    memory_bytes: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let metrics = Metrics {
            push: PushMetrics::in_registry(&registry)?,
            registry,
            retries: IntCounter::new(
                "topics_sidecar_retries_total",
                "Times that a request had to wait for an engine.",
            )?,
            unavailable: IntCounter::new(
                "topics_sidecar_unavailable_total",
                "Requests whose wait ran out.",
            )?,
            channel_appends: IntCounter::new(
                "topics_sidecar_channel_appends_total",
                "Appends that an engine took on its channel, and so needed no request of their own.",
            )?,
            buffered_bytes: IntGauge::new(
                "topics_sidecar_buffered_bytes",
                "What the requests in flight take of the buffer.",
            )?,
            memory_bytes: IntGauge::new(
                "topics_sidecar_memory_bytes",
                "What connections, streams, requests and replies take of the budget.",
            )?,
        };
        let all: [Box<dyn Collector>; 5] = [
            Box::new(metrics.channel_appends.clone()),
            Box::new(metrics.retries.clone()),
            Box::new(metrics.unavailable.clone()),
            Box::new(metrics.buffered_bytes.clone()),
            Box::new(metrics.memory_bytes.clone()),
        ];
        all.into_iter().try_for_each(|metric| metrics.registry.register(metric)).map(|()| metrics)
    }
}

pub fn router(sidecar: Arc<Sidecar>) -> Router {
    let routes = Router::new().route("/healthz", get(async || "ok")).route("/metrics", get(scrape));
    with_fallbacks(routes).with_state(sidecar)
}

async fn scrape(State(sidecar): State<Arc<Sidecar>>) -> impl IntoResponse {
    sidecar.metrics.buffered_bytes.set(sidecar.memory.requests.account.held() as i64);
    sidecar.metrics.memory_bytes.set(sidecar.memory.budget.usage().used as i64);
    let text = TextEncoder.encode_to_string(&sidecar.metrics.registry.gather());
    ([(CONTENT_TYPE, TEXT_FORMAT)], text.unwrap_or_default())
}
