//! The admission webhooks: one adds the sidecar to labelled pods, and one warns of held changes.

mod annotations;
mod inject;
mod variables;
mod warn;

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use topics_service::{Server, Stop, bind, with_fallbacks};

use crate::sizing::Rules;
use crate::topic::Context;
use crate::verdict::Verdict;

/// Twice the largest object that the API server accepts.
const MAX_REVIEW_BYTES: usize = 6 << 20;

/// Serves until `stop`. The port opens only once the API server trusts it, so it is readiness too.
pub async fn serve(context: Arc<Context>, stop: Stop) -> Result<()> {
    tokio::select! {
        () = crate::trust::establish(&context.trust) => {}
        () = stop.requested() => return Ok(()),
    };
    let listener = bind("::", context.settings.port).await?;
    let routes = Router::new()
        .route("/inject", post(review))
        .route("/warn", post(warn::review))
        .route("/readyz", get(async || "ok"));
    let router = with_fallbacks(routes).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES));
    tracing::info!("ready");
    let server = Server::new(router.with_state(context.clone()), stop);
    server.serve_tls(listener, context.trust.webhook.subscribe()).await;
    Ok(())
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
    ensure!(annotations::is_namespace(namespace), "the request names no namespace");
    // Kubernetes enforces them either way, so a pod is not refused for want of them.
    let rules = Rules::read(&context.cluster, namespace).await.unwrap_or_else(|error| {
        tracing::warn!(namespace, %error, "cannot read the LimitRanges and ResourceQuotas");
        Rules::default()
    });
    let patch = inject::patch(pod, namespace, &context.settings, &rules)?;
    if !request.dry_run {
        // The pod mounts it, and may be in a namespace that has no Topic.
        context.trust.publish_authority(namespace).await.map_err(Verdict::into_error)?;
    }
    Ok(response.with_patch(serde_json::from_value(patch.into())?)?)
}
