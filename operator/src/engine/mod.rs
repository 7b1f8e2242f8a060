//! The TopicEngine controller: a claim, a Service and a StatefulSet of one, and the store on them.

mod advice;
mod claim;
mod health;
mod objects;
mod recovery;
mod storage;

mod warnings;

use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Config};
use kube::runtime::events::EventType;
use kube::runtime::{Controller, watcher};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;
use topics_crds::{EngineDetails, TopicEngine, TopicEngineSpec};
use topics_protocol::policy::{ADMIN_ACCOUNT, VIEWER_ACCOUNT};
use topics_protocol::volume::VolumeState;

pub use self::health::is_down;
use self::storage::Storage;
use crate::caches::Caches;
use crate::cluster::{Cluster, Object, Scope};
use crate::controller::{drive, periodic_full_reconcile, retry_later, watch_backoff};
use crate::names::{self, DIRECTORY, MANAGED_BY, MANAGER};
use crate::owned::{check_ours, get_or_create, is_ours};
use crate::policy::compose::open_prefixes;
use crate::seen::Seen;
use crate::settings::Settings;
use crate::trust::Trust;
use crate::verdict::Step;
use crate::verdict::{Phase, Ready, Verdict, reason};

const CONCURRENCY: u16 = 8;
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);
/// A new engine waits to be told how to start, and nothing announces that it does.
const WHILE_STARTING: Duration = Duration::from_secs(1);

/// What this controller works with.
pub struct Context {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub trust: Arc<Trust>,
}

pub async fn controller(context: Arc<Context>, scope: Scope<'_>, caches: &watch::Sender<Caches>) {
    let ours = || watcher::Config::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    let controller = Controller::new(context.cluster.api_in(scope), watcher::Config::default())
        .owns(context.cluster.api_in::<StatefulSet>(scope), ours())
        .owns(context.cluster.api_in::<Service>(scope), ours())
        .reconcile_all_on(periodic_full_reconcile())
        .trigger_backoff(watch_backoff())
        .with_config(Config::default().concurrency(CONCURRENCY));
    caches.send_modify(|it| it.engines.push(controller.store()));
    drive(controller.run(reconcile, retry_later, context)).await;
}

async fn reconcile(engine: Arc<Seen<TopicEngine>>, context: Arc<Context>) -> kube::Result<Action> {
    if engine.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let before = engine.status.clone().unwrap_or_default().details;
    let mut details = before.clone();
    let verdict = Verdict::of(converge(&engine, &context, &mut details).await);
    for warning in details.warnings.iter().filter(|it| !before.warnings.contains(it)) {
        context.cluster.event(&*engine, EventType::Warning, "AtRisk", warning).await;
    }
    let api = context.cluster.api(&engine.namespace().unwrap_or_default());
    let is_starting = verdict.reason == health::STARTING;
    let action =
        context.cluster.report(api, &*engine, engine.status.as_ref(), verdict, details).await?;
    Ok(if is_starting { Action::requeue(WHILE_STARTING) } else { action })
}

async fn converge(
    engine: &Seen<TopicEngine>,
    context: &Context,
    details: &mut EngineDetails,
) -> Step<Ready> {
    engine.check()?;
    let namespace = engine.namespace().unwrap_or_default();
    let name = names::of_engine(&engine.name_any());
    let spec = engine.spec.clone().or(context.settings.engine_defaults.clone());
    let wanted = spec.check_schedule().and_then(|()| claim::Desired::of(engine, &spec));
    let wanted = wanted.map_err(|problem| Phase::Stalled.because(reason::INVALID_SPEC, problem))?;
    let client = context.trust.engine(&namespace, &engine.name_any());
    let volume =
        timeout(ENGINE_TIMEOUT, client.call::<VolumeState>(Method::GET, "/v0/volume", None::<&()>))
            .await;
    let volume = volume.ok().and_then(Result::ok);

    let mut storage = Storage::find(&context.cluster, engine, &client, details).await?;
    let claim_problem = storage.converge_claim(&spec, &wanted, volume.as_ref()).await?;
    let set = apply_all(engine, &spec, context).await;
    // A spec that Kubernetes refuses must not keep a running engine from its store.
    storage.converge_store(&spec, volume.as_ref()).await?;
    let set = set?;
    if let Some(volume) = volume.filter(|it| it.store.is_some() && health::is_up(&set, &spec)) {
        let (served, taken) = open_prefixes(
            engine,
            &context.cluster.list(&namespace).await?,
            &context.settings.engine_defaults,
        );
        let warnings =
            warnings::gather(&context.cluster, storage.claim.as_ref(), &set, &volume, &taken)
                .await?;
        details.orphans = volume.orphans;
        details.warnings = warnings;
        details.open_prefixes = served;
        return claim_problem
            .map_or(Ok(Ready { reason: "Serving", message: "serving".into() }), Err);
    }
    let pod = context.cluster.api::<Pod>(&namespace).get_opt(&format!("{name}-0")).await?;
    let verdict = health::why_down(&name, pod.as_ref());
    let mut verdict = storage.explain(verdict).await?;
    verdict.message.extend(claim_problem.map(|problem| format!("; also, {}", problem.message)));
    Err(verdict)
}

async fn apply_all(
    engine: &TopicEngine,
    spec: &TopicEngineSpec,
    context: &Context,
) -> Step<StatefulSet> {
    let namespace = &engine.namespace().unwrap_or_default();
    let name = &names::of_engine(&engine.name_any());
    context.trust.certify_engines(namespace).await?;
    // For the command line, whose users need not be able to read Secrets.
    context.trust.publish_authority(namespace).await?;
    for account in [VIEWER_ACCOUNT, ADMIN_ACCOUNT] {
        let api = context.cluster.api::<ServiceAccount>(namespace);
        check_ours(&get_or_create(&api, account, || Ok(objects::account(account))).await?)?;
    }
    let policies = context.cluster.api::<NetworkPolicy>(namespace);
    match objects::network_policy(engine, &context.settings) {
        Some(wanted) => _ = apply::<NetworkPolicy>(context, engine, name, wanted).await?,
        None if policies.get_opt(name).await?.is_some_and(|it| is_ours(&it)) => {
            policies.delete(name, &DeleteParams::default()).await?;
        }
        None => {}
    }
    apply::<Service>(context, engine, DIRECTORY, objects::directory()).await?;
    apply::<Service>(context, engine, name, objects::service(engine)).await?;
    apply(context, engine, name, objects::stateful_set(engine, spec)).await
}

/// Applies `wanted` unless the object already matches it, so that nothing is written at rest.
async fn apply<K: Object>(
    context: &Context,
    engine: &TopicEngine,
    name: &str,
    wanted: Value,
) -> Step<K> {
    let api = context.cluster.api::<K>(&engine.namespace().unwrap_or_default());
    let live = api.get_opt(name).await?;
    if let Some(live) = &live {
        check_ours(live)?;
        if objects::contains(&json!(live), &wanted) {
            return Ok(live.clone());
        }
    }
    let applied =
        api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&wanted)).await?;
    if live.is_some_and(|live| objects::contains(&json!(live.meta()), &wanted["metadata"])) {
        let note = format!("{} {name} had been edited, and was put back", K::kind(&()));
        context.cluster.event(engine, EventType::Warning, "DriftRepaired", &note).await;
    }
    Ok(applied)
}
