//! Tells whoever applies a Topic or a RetentionPolicy, in a dry run too, what it would destroy. It
//! refuses nothing: the hold is the controller's, and stands even when this is down.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use serde_json::{from_value, json};
use tokio::time::timeout;
use topics_crds::{RetentionPolicy, Terms, Topic, pricing};

use crate::seen::Seen;
use crate::topic::{Context, preview};
use crate::verdict::{Step, Verdict};

/// Inside the webhook's own timeout.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_WARNINGS: usize = 10;
const AT_ONCE: usize = 16;

pub async fn review(
    State(context): State<Arc<Context>>,
    Json(review): Json<AdmissionReview<DynamicObject>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let request: AdmissionRequest<DynamicObject> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Json(AdmissionResponse::invalid(error).into_review()),
    };
    let mut response = AdmissionResponse::from(&request);
    let mut warnings = Vec::new();
    let is_whole =
        matches!(timeout(PATIENCE, price(&context, &request, &mut warnings)).await, Ok(Ok(())));
    let summary = match (is_whole, warnings.is_empty()) {
        (false, _) => pricing::UNKNOWN,
        (true, true) => pricing::HARMLESS,
        (true, false) => pricing::DESTROYS,
    };
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.split_off(MAX_WARNINGS).len();
        warnings.push(format!("and {more} more Topics"));
    }
    if !is_whole {
        warnings.push("not all that this would destroy could be worked out; see the status once it is applied".into());
    }
    if request.kind.kind == "Topic"
        && let Ok(topic) = from_value::<Topic>(json!(request.object))
    {
        warnings.extend(topic.spec.warnings().into_iter().take(MAX_WARNINGS));
    }
    if request.options.as_ref().is_some_and(|it| it.0["fieldManager"] == pricing::PLANNER) {
        warnings.insert(0, summary.into());
    }
    response.warnings = Some(warnings);
    Json(response.into_review())
}

async fn price(
    context: &Context,
    request: &AdmissionRequest<DynamicObject>,
    warnings: &mut Vec<String>,
) -> Step<()> {
    let object = json!(request.object);
    if request.kind.kind == "Topic" {
        let topic: Topic = from_value(object).map_err(Verdict::unexpected)?;
        warnings.extend(
            preview(context, &topic, &context.retention.covering(&topic, None).await?).await?,
        );
        return Ok(());
    }
    let terms = from_value::<RetentionPolicy>(object).map_err(Verdict::unexpected)?.terms();
    let Ok(terms) =
        terms.map_err(|problem| warnings.push(format!("it would have no effect: {problem}")))
    else {
        return Ok(());
    };
    let topics = context.cluster.list_everywhere::<Seen<Topic>>(&ListParams::default()).await?;
    let mut outcome = Ok(());
    let prices = Vec::from_iter(topics.iter().map(|topic| price_under(context, topic, &terms)));
    let mut prices = stream::iter(prices).buffered(AT_ONCE);
    while let Some(price) = prices.next().await {
        outcome = outcome.and(price.map(|it| warnings.extend(it)));
    }
    outcome
}

async fn price_under(context: &Context, topic: &Topic, terms: &Terms) -> Step<Option<String>> {
    let policies = context.retention.covering(topic, Some(terms)).await?;
    if !policies.contains(terms) {
        return Ok(None);
    }
    let namespace = topic.namespace().unwrap_or_default();
    let name = topic.name_any();
    Ok(preview(context, topic, &policies)
        .await?
        .map(|it| format!("Topic {namespace}/{name}: {it}")))
}
