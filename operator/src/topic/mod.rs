//! The Topic controller: applies each Topic's spec to its engine, and reads it back.

mod apply;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::runtime::controller::{Action, Config};
use kube::runtime::events::EventType;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use topics_crds::{DEFAULT_ENGINE, Status, Topic, TopicEngine, route_cycle};
use topics_protocol::ErrorCode;
use topics_protocol::client::ClientError;

use self::apply::{Applied, apply};
use crate::context::{Context, drive, get_or_create, retry_later};
use crate::names;
use crate::status::{Phase, Verdict};

const ENGINE_MISSING: &str = "EngineMissing";
const CONCURRENCY: u16 = 32;
/// An engine that has stopped answering must not use up every worker.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
/// The default engine is made only once it has been missing this long, since a TopicEngine may be
/// about to be applied, or the Topic about to be deleted.
const ENGINE_GRACE: SignedDuration = SignedDuration::from_secs(2);

pub async fn controller(context: Arc<Context>) {
    let watch = watcher::Config::default;
    let controller = Controller::new(Api::<Topic>::all(context.client.clone()), watch());
    let topics = controller.store();
    let topics_on = move |engine: TopicEngine| {
        let is_on = |topic: &Arc<Topic>| {
            topic.metadata.namespace == engine.metadata.namespace
                && Some(topic.spec.engine_name()) == engine.metadata.name.as_deref()
        };
        Vec::from_iter(
            topics.state().into_iter().filter(is_on).map(|topic| ObjectRef::from_obj(&*topic)),
        )
    };
    let controller = controller
        .watches(Api::all(context.client.clone()), watch(), topics_on)
        .with_config(Config::default().concurrency(CONCURRENCY));
    drive(controller.run(reconcile, retry_later, context)).await;
}

async fn reconcile(topic: Arc<Topic>, context: Arc<Context>) -> kube::Result<Action> {
    if topic.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let verdict = converge(&topic, &context).await.unwrap_or_else(Verdict::from);
    context.report(&*topic, topic.status.as_ref(), verdict).await
}

async fn converge(topic: &Topic, context: &Context) -> Result<Verdict> {
    let name = topic.name_any();
    let declared = match topic.spec.declare(&name) {
        Ok(declared) => declared,
        Err(error) => return Ok(Phase::Stalled.because("InvalidSpec", error.to_string())),
    };
    let (namespace, engine_name) =
        (topic.namespace().unwrap_or_default(), topic.spec.engine_name());
    let engine = if engine_name == DEFAULT_ENGINE && has_waited_for_engine(topic) {
        let empty = || Ok(json!({"metadata": {"name": DEFAULT_ENGINE}, "spec": {}}));
        Some(get_or_create(&context.api(&namespace), DEFAULT_ENGINE, empty).await?)
    } else {
        context.api::<TopicEngine>(&namespace).get_opt(engine_name).await?
    };
    let Some(engine) = engine else {
        let message = match engine_name {
            DEFAULT_ENGINE => "creating TopicEngine default".to_owned(),
            _ => format!("create a TopicEngine named {engine_name} in this namespace"),
        };
        return Ok(Phase::Reconciling.because(ENGINE_MISSING, message));
    };
    let engine_status = engine.status.unwrap_or_default();
    if engine_status.condition("Ready").is_none_or(|ready| crate::engine::is_down(&ready.reason)) {
        return Ok(held_up_by(engine_name, &engine_status));
    }

    let url = names::engine_url(&namespace, engine_name);
    let client = context.engines.clone().at(&url);
    let applied = tokio::time::timeout(ENGINE_TIMEOUT, apply(&client, &name, &declared)).await;
    let unavailable = |cause: String| match engine_status.is("Ready") {
        true => Phase::Reconciling.because("EngineUnavailable", cause),
        false => held_up_by(engine_name, &engine_status),
    };
    if let Ok(Ok(Applied::Changed)) = applied {
        note_repair(topic, context).await;
    }
    Ok(match applied {
        Ok(Ok(Applied::TargetMissing(target))) => explain_missing(topic, &target, context).await?,
        Ok(Err(ClientError::Api(error))) if error.code == ErrorCode::RouterCycle => {
            let cycle = error.detail.as_ref().and_then(|detail| detail["cycle"].as_array());
            route_cycle_of(&Vec::from_iter(cycle.into_iter().flatten().filter_map(|it| it.as_str())))
        }
        Ok(Ok(Applied::Already | Applied::Changed)) => match context.policies.until_in_force(topic, ENGINE_TIMEOUT).await {
            Ok(()) => Phase::Ready.because("Applied", format!("in force on engine {engine_name}")),
            Err(cause) => Phase::Reconciling.because("AccessPending", format!("engine {engine_name} does not have its grants yet: {cause}")),
        },
        Ok(Ok(Applied::Differs)) => Phase::Stalled.because("ConfigDiffers", "the engine reads back another config; check that its image matches the operator's version"),
        Ok(Err(ClientError::Api(error))) if matches!(error.code.status().as_u16(), 400 | 409 | 429 | 507) => {
            Phase::Stalled.because("RefusedByEngine", error.message)
        }
        Ok(Err(error)) => unavailable(error.to_string()),
        Err(_) => unavailable(format!("{url} did not answer within {ENGINE_TIMEOUT:?}")),
    })
}

fn has_waited_for_engine(topic: &Topic) -> bool {
    let ready = topic.status.as_ref().and_then(|status| status.condition("Ready"));
    ready.is_some_and(|ready| {
        let waited = Timestamp::now().duration_since(ready.last_transition_time.0);
        ready.reason == ENGINE_MISSING && waited.abs() >= ENGINE_GRACE
    })
}

fn held_up_by(engine: &str, status: &Status) -> Verdict {
    let phase = if status.is("Stalled") { Phase::Stalled } else { Phase::Reconciling };
    let cause = status.condition("Ready").map_or("starting", |ready| &ready.message);
    phase.because("EngineNotReady", format!("TopicEngine {engine}: {cause}"))
}

/// Why a route's target is not on the engine, as far as the manifests say.
async fn explain_missing(topic: &Topic, target: &str, context: &Context) -> Result<Verdict> {
    let api = context.api::<Topic>(&topic.namespace().unwrap_or_default());
    let (name, all) = (topic.name_any(), api.list(&ListParams::default()).await?.items);
    let spec = |name: &str| all.iter().find(|it| it.name_any() == name).map(|it| &it.spec);
    let targets = |name: &str| {
        Vec::from_iter(spec(name).into_iter().flat_map(|it| it.routes()).map(|it| &*it.to))
    };
    let (engine, reason) = (topic.spec.engine_name(), "RouteTargetMissing");
    Ok(match (route_cycle(&name, targets), spec(target).map(|it| it.engine_name())) {
        (Some(cycle), _) => route_cycle_of(&cycle),
        (_, None) => Phase::Reconciling.because(
            reason,
            format!("declare Topic {target} on engine {engine}, or remove the route"),
        ),
        (_, Some(other)) if other != engine => Phase::Stalled.because(
            reason,
            format!("Topic {target} is on engine {other}, and a route stays on its engine"),
        ),
        _ => Phase::Reconciling.because(reason, format!("waiting for Topic {target}")),
    })
}

fn route_cycle_of(cycle: &[&str]) -> Verdict {
    Phase::Stalled
        .because("RouteCycle", format!("remove one of the routes in {}", cycle.join(" -> ")))
}

async fn note_repair(topic: &Topic, context: &Context) {
    let was_ready = topic.status.as_ref().is_some_and(|status| {
        status.is("Ready") && Some(status.observed_generation) == topic.metadata.generation
    });
    if was_ready {
        let note = "the engine differed from the manifest, and was put back";
        context.event(topic, EventType::Warning, "DriftRepaired", note).await;
    }
}
