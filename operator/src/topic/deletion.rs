//! `deletionPolicy: Delete`. Only such a Topic has a finalizer, and every doubt ends in keeping.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::events::EventType;
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::json;
use tokio::time::timeout;
use topics_crds::{DeletionPolicy, Topic, TopicEngine};

use super::context::Context;
use crate::controller::RETRY;
use crate::engine::is_down;
use crate::seen::Seen;

const FINALIZER: &str = "topics.dev/delete-records";
/// As long as a restart may take. A namespace that is being deleted waits no longer than this.
const WAIT_FOR_ENGINE: SignedDuration = SignedDuration::from_secs(30);
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
enum Next {
    Reconcile,
    SetFinalizer(bool),
    DeleteRecords,
    Nothing,
}

fn decide(topic: &Seen<Topic>) -> Next {
    let has_finalizer = topic.finalizers().iter().any(|it| it == FINALIZER);
    let deletes = topic.spec.deletion_policy == Some(DeletionPolicy::Delete);
    match (topic.metadata.deletion_timestamp.is_some(), has_finalizer) {
        (true, false) => Next::Nothing,
        (true, true) if deletes && topic.check().is_ok() => Next::DeleteRecords,
        (true, true) => Next::SetFinalizer(false),
        (false, _) if deletes != has_finalizer && topic.check().is_ok() => {
            Next::SetFinalizer(deletes)
        }
        (false, _) => Next::Reconcile,
    }
}

/// `None` if there was nothing of this kind to do, and the Topic is to be reconciled.
pub async fn handle(topic: &Seen<Topic>, context: &Context) -> kube::Result<Option<Action>> {
    let wanted = match decide(topic) {
        Next::Reconcile => return Ok(None),
        Next::Nothing => return Ok(Some(Action::await_change())),
        Next::DeleteRecords if !delete_records(topic, context).await? => {
            return Ok(Some(Action::requeue(RETRY)));
        }
        Next::DeleteRecords => false,
        Next::SetFinalizer(wanted) => wanted,
    };
    let others = topic.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
    let finalizers = Vec::from_iter(others.chain(wanted.then_some(FINALIZER)));
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": topic.resource_version(), "finalizers": finalizers}}),
    );
    let api = context.cluster.api::<Seen<Topic>>(&topic.namespace().unwrap_or_default());
    match api.patch(&topic.name_any(), &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        patched => _ = patched?,
    }
    Ok(Some(Action::requeue(RETRY)))
}

/// Whether the object may go.
async fn delete_records(topic: &Seen<Topic>, context: &Context) -> kube::Result<bool> {
    let name = topic.name_any();
    let namespace = topic.namespace().unwrap_or_default();
    let definition = Api::<CustomResourceDefinition>::all(context.cluster.client.clone())
        .get_metadata_opt(Topic::crd_name())
        .await?;
    if definition.is_none_or(|it| it.metadata.deletion_timestamp.is_some()) {
        return Ok(true);
    }
    // A cache may still show an object that has gone, and whose name has been declared again.
    let live = context.cluster.api::<Seen<Topic>>(&namespace).get_opt(&name).await?;
    if live.is_none_or(|it| it.resource_version() != topic.resource_version()) {
        return Ok(false);
    }
    let client = context.trust.engine_of(topic);
    let path = format!("/v0/topics/{name}");
    // It may be up, with a store that is not its own.
    let engine = context
        .cluster
        .api::<Seen<TopicEngine>>(&namespace)
        .get_opt(topic.spec.engine_name())
        .await?;
    let is_up = engine.is_some_and(|it| !is_down(&it.status.clone().unwrap_or_default()));
    if is_up && let Ok(Ok(())) = timeout(ENGINE_TIMEOUT, client.delete(&path)).await {
        return Ok(true);
    }
    let since =
        topic.metadata.deletion_timestamp.as_ref().map(|it| Timestamp::now().duration_since(it.0));
    let is_over = since.is_none_or(|it| it.abs() >= WAIT_FOR_ENGINE);
    if is_over {
        let note = "its engine did not answer, so the records are kept, as an orphan";
        context.cluster.event(topic, EventType::Warning, "RecordsKept", note).await;
    }
    Ok(is_over)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_go_only_with_a_running_topic_that_still_says_delete() {
        let step = |policy: &str, state: &str| {
            let metadata = json!({
                "finalizers": state.contains("finalizer").then_some([FINALIZER]),
                "deletionTimestamp": state.contains("deleted").then_some("2026-01-01T00:00:00Z"),
                "annotations": {"topics.dev/paused": state.contains("paused").to_string()},
            });
            decide(
                &serde_json::from_value(
                    json!({"metadata": metadata, "spec": {"deletionPolicy": policy}}),
                )
                .unwrap(),
            )
        };
        assert_eq!(
            [step("Retain", ""), step("Delete", "paused")],
            [Next::Reconcile, Next::Reconcile]
        );
        assert_eq!(step("Delete", ""), Next::SetFinalizer(true));
        assert_eq!(step("Delete", "finalizer deleted"), Next::DeleteRecords);
        assert_eq!(step("Delete", "deleted"), Next::Nothing);
        for (policy, state) in [
            ("Retain", "finalizer"),
            ("Retain", "finalizer deleted"),
            ("Delete", "finalizer deleted paused"),
            ("Shred", "finalizer deleted"),
        ] {
            assert_eq!(step(policy, state), Next::SetFinalizer(false), "{policy} {state}");
        }
    }
}
