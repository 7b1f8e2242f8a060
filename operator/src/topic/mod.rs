//! The Topic controller: applies each Topic's spec to its engine, and reads it back.

mod apply;
mod ceilings;
mod deletion;
mod hold;
mod neighbours;
mod past;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config};
use kube::runtime::events::EventType;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, watcher};
use serde_json::json;
use tokio::time::timeout;
use topics_crds::{
    DEFAULT_ENGINE, EngineDetails, EngineStatus, Terms, Topic, TopicDetails, TopicEngine,
};
use topics_protocol::ErrorCode;
use topics_protocol::client::ClientError;

use self::apply::{Applied, Beginning, apply, read};
use self::ceilings::impose_ceilings;
use self::past::Past;
pub use self::plan::preview;
use self::plan::{Wanted, plan};
use crate::context::{Context, Scope};
use crate::controller::{RESYNC, changes, drive, reminders, retry_later, watch_backoff};
use crate::engine::is_down;
use crate::owned::get_or_create;
use crate::seen::Seen;
use crate::status::{Phase, Verdict, reason};

const ENGINE_MISSING: &str = "EngineMissing";
const ENGINE_NOT_READY: &str = "EngineNotReady";
const REFUSED: &str = "RefusedByEngine";
const CONCURRENCY: u16 = 32;
/// An engine that has stopped answering must not use up every worker.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
/// The default engine is made only once it has been missing this long, since a TopicEngine may be
/// about to be applied, or the Topic about to be deleted.
const ENGINE_GRACE: SignedDuration = SignedDuration::from_secs(2);

pub async fn controller(context: Arc<Context>, scope: Scope<'_>) {
    let watch = watcher::Config::default;
    let controller = Controller::new(context.api_in::<Seen<Topic>>(scope), watch());
    let topics = controller.store();
    context.caches.send_modify(|it| it.topics.push(topics.clone()));
    let topics_on = move |engine: Seen<TopicEngine>| {
        let is_on = |topic: &Arc<Seen<Topic>>| {
            topic.metadata.namespace == engine.metadata.namespace
                && Some(topic.spec.engine_name()) == engine.metadata.name.as_deref()
        };
        Vec::from_iter(
            topics.state().into_iter().filter(is_on).map(|topic| ObjectRef::from_obj(&*topic)),
        )
    };
    let controller = controller
        .watches(context.api_in(scope), watch(), topics_on)
        .reconcile_all_on(changes(&context.retention))
        .reconcile_all_on(reminders())
        .trigger_backoff(watch_backoff())
        .with_config(Config::default().concurrency(CONCURRENCY));
    drive(controller.run(reconcile, retry_later, context)).await;
}

async fn reconcile(topic: Arc<Seen<Topic>>, context: Arc<Context>) -> kube::Result<Action> {
    if let Some(action) = deletion::handle(&topic, &context).await? {
        return Ok(action);
    }
    // What cannot be looked at now stays as it was last seen.
    let mut details = topic.status.clone().unwrap_or_default().details;
    // Whatever else stalls, since the grants reach the engine by another controller.
    details.access = topic.access_in_force().map(Vec::from);
    let verdict = converge(&topic, &context, &mut details).await.unwrap_or_else(Verdict::from);
    if matches!(&*verdict.reason, reason::PAUSED | reason::INVALID_SPEC | REFUSED) {
        details.hold = None;
        if let Ok(Err(error)) = timeout(ENGINE_TIMEOUT, impose_ceilings(&context, &topic)).await {
            tracing::warn!(name = topic.name_any(), %error, "cannot impose the approved ceilings");
        }
    }
    let api = context.api(&topic.namespace().unwrap_or_default());
    let awaits_engine = verdict.reason == ENGINE_NOT_READY;
    let action = context.report(api, &*topic, topic.status.as_ref(), verdict, details).await?;
    // Its engine's next status brings it back sooner.
    Ok(if awaits_engine { Action::requeue(RESYNC) } else { action })
}

async fn converge(
    topic: &Seen<Topic>,
    context: &Context,
    details: &mut TopicDetails,
) -> Result<Verdict> {
    topic.check()?;
    let (namespace, engine_name) =
        (topic.namespace().unwrap_or_default(), topic.spec.engine_name());
    let engines = context.list::<TopicEngine>(&namespace).await?;
    let Some(engine) = engines.iter().find(|it| it.name_any() == engine_name) else {
        return await_engine(topic, context).await;
    };
    let status = engine.status.clone().unwrap_or_default();
    if is_down(&status) {
        return Ok(held_up_by(engine_name, &status));
    }
    let policies = context.covering(topic, None).await?;
    let unavailable = |cause: String| match status.is("Ready") {
        true => Phase::Reconciling.because(reason::ENGINE_UNAVAILABLE, cause),
        false => held_up_by(engine_name, &status),
    };
    let applied = match timeout(
        ENGINE_TIMEOUT,
        enforce(topic, context, &policies, (&status.details, &engines), details),
    )
    .await
    {
        Err(_) => {
            return Ok(unavailable(format!(
                "engine {engine_name} did not answer within {ENGINE_TIMEOUT:?}"
            )));
        }
        Ok(Ok(applied)) => applied,
        Ok(Err(error)) => {
            // A verdict, or an error from Kubernetes, ends the reconcile here.
            let error: ClientError = error.downcast()?;
            return Ok(judge(error, unavailable));
        }
    };
    match applied {
        Applied::TargetMissing(target) => {
            return neighbours::explain_missing(topic, &target, context).await;
        }
        Applied::Differs => {
            let message = "the engine reads back another config; check that its image matches the operator's version";
            return Ok(Phase::Stalled.because("ConfigDiffers", message));
        }
        Applied::Changed => note_repair(topic, context, details).await,
        Applied::Already => {}
    }
    if let Some(hold) = &details.hold {
        return Ok(Phase::Stalled.because(reason::CHANGE_HELD, hold::message(hold)));
    }
    if let Err(cause) = context.policies.until_in_force(topic).await {
        return Ok(Phase::Reconciling.because(
            "AccessPending",
            format!("engine {engine_name} does not have its grants yet: {cause}"),
        ));
    }
    neighbours::check_targets(topic, context).await?;
    Ok(Phase::Ready.because("Applied", format!("in force on engine {engine_name}")))
}

/// Applies all of the Topic that is not held.
async fn enforce(
    topic: &Topic,
    context: &Context,
    policies: &[Terms],
    (engine, engines): (&EngineDetails, &[Seen<TopicEngine>]),
    details: &mut TopicDetails,
) -> Result<Applied> {
    let (name, wanted) = (topic.name_any(), Wanted::of(topic, policies)?);
    let client = context.engine_of(topic);
    let found = read(&client, &name).await?;
    if found.state.is_none() {
        neighbours::check_not_retained(topic, context, engines).await?;
        // An app may write as soon as the topic is there, and this reconcile may get no further.
        // So the status says first that the routes and groups are to start at the first record.
        if !details.is_being_made && apply::depends_on_the_head(&wanted.declaration) {
            details.is_being_made = true;
            return Err(Phase::Reconciling.because("Creating", "making the topic").into());
        }
    }
    let past = Past::of(topic, engine, found.state.is_some());
    let beginning = Beginning { past, is_being_made: details.is_being_made };
    let plan = plan(context, &client, &wanted, &found).await?;
    let mut declared = wanted.declaration.clone();
    declared.config = plan.config;
    let applied = apply(&client, &name, &declared, &found, beginning, plan.max_drop).await?;
    if matches!(applied, Applied::Already | Applied::Changed) {
        details.store_id = engine.store_id.clone();
        details.is_being_made = false;
    }
    if found.state.is_some() || !matches!(applied, Applied::TargetMissing(_)) {
        details.retention = Some(wanted.in_force(&declared.config));
    }
    if plan.hold.is_none() {
        details.basis = Some(wanted.basis());
    }
    details.hold =
        hold::with_opening(plan.hold, topic).map(|new| hold::steady(details.hold.take(), new));
    Ok(applied)
}

/// Tells an engine that refuses from one that is only unavailable.
fn judge(error: ClientError, unavailable: impl FnOnce(String) -> Verdict) -> Verdict {
    let ClientError::Api(error) = error else { return unavailable(error.to_string()) };
    let detail = error.detail.clone().unwrap_or_default();
    match error.code.status().as_u16() {
        _ if error.code == ErrorCode::RouterCycle => {
            let cycle = detail["cycle"].as_array().into_iter().flatten();
            neighbours::route_cycle_of(&Vec::from_iter(cycle.filter_map(|it| it.as_str())))
        }
        409 if detail["would_drop"].is_object() => {
            Phase::Reconciling.because("Repricing", "the change's cost grew as it was made")
        }
        400 | 409 | 429 | 507 => Phase::Stalled.because(REFUSED, error.message),
        _ => unavailable(error.message),
    }
}

async fn await_engine(topic: &Topic, context: &Context) -> Result<Verdict> {
    let name = topic.spec.engine_name();
    if name != DEFAULT_ENGINE {
        return Ok(Phase::Reconciling.because(
            ENGINE_MISSING,
            format!("create a TopicEngine named {name} in this namespace"),
        ));
    }
    let ready = topic.status.as_ref().and_then(|status| status.condition("Ready"));
    let waited = ready
        .filter(|it| it.reason == ENGINE_MISSING)
        .map(|it| Timestamp::now().duration_since(it.last_transition_time.0));
    if waited.is_some_and(|it| it.abs() >= ENGINE_GRACE) {
        let api = context.api::<TopicEngine>(&topic.namespace().unwrap_or_default());
        get_or_create(&api, name, || Ok(json!({"metadata": {"name": name}, "spec": {}}))).await?;
    }
    Ok(Phase::Reconciling.because(ENGINE_MISSING, "creating TopicEngine default"))
}

fn held_up_by(engine: &str, status: &EngineStatus) -> Verdict {
    let phase = if status.is("Stalled") { Phase::Stalled } else { Phase::Reconciling };
    let cause = status.condition("Ready").map_or("starting", |ready| &ready.message);
    phase.because(ENGINE_NOT_READY, format!("TopicEngine {engine}: {cause}"))
}

/// A change that neither the spec nor a policy accounts for was someone else's.
async fn note_repair(topic: &Topic, context: &Context, details: &TopicDetails) {
    let was_ready = topic.status.as_ref().is_some_and(|status| {
        status.is("Ready")
            && Some(status.observed_generation) == topic.metadata.generation
            && status.details.retention == details.retention
    });
    if was_ready {
        let note = "the engine differed from the manifest, and was put back";
        context.event(topic, EventType::Warning, "DriftRepaired", note).await;
    }
}
