mod append;
mod delete;
mod diff;
mod probes;
mod queue;
mod topics;
mod work;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::map_response_with_state;
use axum::response::Response;
use axum::routing::{get, post};
use topics_service::with_fallbacks;

use crate::app::App;

pub(crate) fn api(app: Arc<App>) -> Router {
    let topic = get(topics::state).put(topics::put).delete(delete::topic).post(append::append);
    let routes = Router::new()
        .route("/v0/topics", get(topics::list))
        .route("/v0/topics/{topic}", topic)
        .route("/v0/topics/{topic}/diff", post(diff::diff))
        .route("/v0/topics/{topic}/delete", post(delete::records))
        .route("/v0/topics/{topic}/gaps", get(topics::gaps))
        .route("/v0/topics/{topic}/claim", post(queue::claim))
        .route("/v0/topics/{topic}/ack", post(queue::ack))
        .route("/v0/topics/{topic}/nack", post(queue::nack))
        .route("/v0/topics/{topic}/extend", post(queue::extend))
        .route("/v0/topics/{topic}/work", get(work::work))
        .route("/v0/health", get(probes::health))
        .route("/healthz", get(probes::health))
        .route("/v0/ready", get(probes::ready))
        .route("/readyz", get(probes::ready))
        .route("/v0/metrics", get(probes::metrics));
    with_fallbacks(routes).layer(map_response_with_state(app.clone(), count)).with_state(app)
}

pub(crate) fn metrics_only(app: Arc<App>) -> Router {
    with_fallbacks(Router::new().route("/metrics", get(probes::open_metrics))).with_state(app)
}

async fn count(State(app): State<Arc<App>>, response: Response) -> Response {
    app.responses.count(response.status());
    response
}
