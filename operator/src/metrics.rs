//! The operator's metrics. Only the leader has objects to report.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use tokio::sync::watch;
use topics_crds::{Status, TopicEngine};
use topics_service::metrics::{Families, Sample, TEXT_FORMAT, label, unlabelled};
use topics_service::with_fallbacks;

use crate::caches::Caches;
use crate::engine::is_down;
use crate::seen::Seen;

pub fn router(caches: watch::Sender<Caches>) -> Router {
    with_fallbacks(Router::new().route("/metrics", get(scrape))).with_state(caches)
}

async fn scrape(State(caches): State<watch::Sender<Caches>>) -> impl IntoResponse {
    let caches = caches.borrow();
    let mut families = Families::default();
    let topics = Vec::from_iter(caches.topics.iter().flat_map(Store::state));
    let engines = Vec::from_iter(caches.engines.iter().flat_map(Store::state));
    let is_leader = unlabelled((!caches.topics.is_empty()).into());
    families.add("topics_operator_leader", "1 on the replica that leads.", [is_leader]);
    let is_up = |it: &Arc<Seen<TopicEngine>>| {
        it.status.as_ref().is_some_and(|it| it.details.store_id.is_some() && !is_down(it))
    };
    families.add(
        "topics_operator_engine_up",
        "1 if the TopicEngine has a pod that serves.",
        engines.iter().map(|it| sample("engine", &**it, is_up(it))),
    );
    families.add(
        "topics_operator_engine_stalled",
        "There for each TopicEngine that waits for someone to act.",
        engines.iter().filter_map(|it| stalled("engine", &**it, it.status.as_ref()?)),
    );
    families.add(
        "topics_operator_topic_stalled",
        "There for each Topic that waits for someone to act.",
        topics.iter().filter_map(|it| stalled("topic", &**it, it.status.as_ref()?)),
    );
    ([(CONTENT_TYPE, TEXT_FORMAT)], families.finish().unwrap_or_default())
}

/// Prometheus puts the operator's own namespace in `namespace`.
fn sample(kind: &str, object: &impl ResourceExt, value: bool) -> Sample {
    let namespace = label("resource_namespace", &object.namespace().unwrap_or_default());
    (vec![namespace, label(kind, &object.name_any())], f64::from(value))
}

fn stalled<D>(kind: &str, object: &impl ResourceExt, status: &Status<D>) -> Option<Sample> {
    let condition = status.condition("Stalled").filter(|it| it.status == "True")?;
    let mut sample = sample(kind, object, true);
    sample.0.push(label("reason", &condition.reason));
    Some(sample)
}
