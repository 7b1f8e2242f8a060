//! The admission webhook that adds the sidecar to labelled pods.

mod bundle;
mod inject;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use tokio::sync::watch;
use topics_service::{Server, Stop, bind, tls, with_fallbacks};

use crate::context::Context;

/// Twice the largest object that the API server accepts.
const MAX_REVIEW_BYTES: usize = 6 << 20;

/// Serves until `stop`. The port opens only once the API server trusts it, so it is readiness too.
pub async fn serve(context: Arc<Context>, stop: Stop) -> Result<()> {
    tokio::select! {
        () = bundle::establish(&context) => {}
        () = stop.requested() => return Ok(()),
    };
    // The serving key is made at each start and never leaves this process.
    let host = format!("{}.{}.svc", context.settings.name, context.settings.namespace);
    let tls = tls::server(context.authority.issue_server(host, None)?.identity(), None)?;
    let listener = bind("::", context.settings.port).await?;
    let routes = Router::new().route("/inject", post(review)).route("/readyz", get(async || "ok"));
    let router = with_fallbacks(routes).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES));
    tracing::info!("ready");
    let server = Server::new(router.with_state(context.clone()), stop);
    let serving = server.serve_tls(listener, watch::channel(tls).1);
    tokio::select! {
        () = serving => Ok(()),
        never = bundle::keep_published(&context) => match never {},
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
        // The pod mounts it, and may be in a namespace that has no Topic.
        context.publish_authority(namespace).await?;
    }
    Ok(response.with_patch(serde_json::from_value(patch.into())?)?)
}
