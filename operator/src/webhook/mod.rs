//! The admission webhook that adds the sidecar to labelled pods.

mod inject;
mod trust;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use topics_service::{Server, Stop, bind, with_fallbacks};

use crate::context::Context;

/// Twice the largest object that the API server accepts.
const MAX_REVIEW_BYTES: usize = 6 << 20;

/// Serves until `stop`. The port opens only once the API server trusts it, so it is readiness too.
pub async fn serve(context: Arc<Context>, stop: Stop) -> Result<()> {
    let (authority, acceptor) = tokio::select! {
        established = trust::establish(&context) => established?,
        () = stop.requested() => return Ok(()),
    };
    let listener = bind("::", context.settings.port).await?;
    let routes = Router::new().route("/inject", post(review)).route("/readyz", get(async || "ok"));
    let router = with_fallbacks(routes).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES));
    tracing::info!("ready");
    let server = Server::new(router.with_state(context.clone()), stop);
    let serving = server.serve_through(listener, |stream| acceptor.accept(stream));
    tokio::select! {
        () = serving => Ok(()),
        never = trust::keep_published(&context, &authority) => match never {},
    }
}

async fn review(
    State(context): State<Arc<Context>>,
    Json(review): Json<AdmissionReview<Pod>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let response = match TryInto::<AdmissionRequest<Pod>>::try_into(review) {
        Ok(request) => admit(&context, &request)
            .await
            .unwrap_or_else(|error| AdmissionResponse::from(&request).deny(format!("{error:#}"))),
        Err(error) => AdmissionResponse::invalid(error),
    };
    Json(response.into_review())
}

async fn admit(context: &Context, request: &AdmissionRequest<Pod>) -> Result<AdmissionResponse> {
    let response = AdmissionResponse::from(request);
    let (Some(pod), Some(namespace)) = (&request.object, &request.namespace) else {
        return Ok(response);
    };
    let patch = inject::patch(pod, namespace, &context.settings)?;
    if !request.dry_run {
        // The pod mounts its key, and may come before the namespace's first Topic.
        context.keys(namespace).await?;
    }
    Ok(response.with_patch(serde_json::from_value(patch.into())?)?)
}
