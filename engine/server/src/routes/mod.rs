//! Each module lists its own operations, above their handlers.

mod append;
mod backlog;
mod backup;
mod channel;
mod delete;
mod diff;
mod express;
mod groups;
mod pending;
mod policy;
mod pool;
mod probes;
mod queue;
mod routers;
mod settle;
mod socket;
mod step;
mod subscription;
mod topics;
mod volume;
mod watch;
mod work;
mod write;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::map_response_with_state;
use axum::response::Response;
use axum::routing::get;
use topics_service::with_fallbacks;

pub(crate) use self::express::Appends;
use crate::app::App;
use crate::openapi::{self, Operation};

fn operations() -> Vec<Operation> {
    let modules = [
        append::operations,
        backup::operations,
        channel::operations,
        delete::operations,
        diff::operations,
        groups::operations,
        pending::operations,
        policy::operations,
        probes::operations,
        queue::operations,
        routers::operations,
        settle::operations,
        socket::operations,
        topics::operations,
        volume::operations,
        watch::operations,
        work::operations,
    ];
    modules.into_iter().flat_map(|operations| operations()).collect()
}

pub(crate) fn api(app: Arc<App>) -> Router {
    let mut router = with_fallbacks(openapi::router(operations()));
    if let Some(cors) = app.settings.allowed_origins.cors() {
        router = router.layer(cors);
    }
    router.layer(map_response_with_state(app.clone(), count)).with_state(app)
}

pub(crate) fn metrics_only(app: Arc<App>) -> Router {
    with_fallbacks(
        Router::new()
            .route("/metrics", get(probes::open_metrics))
            .route("/backlog", get(backlog::backlog)),
    )
    .with_state(app)
}

async fn count(State(app): State<Arc<App>>, response: Response) -> Response {
    app.responses.count(response.status());
    response
}
