//! The TopicEngine controller: a claim, a Service and a StatefulSet of one.

mod claim;
mod health;
mod objects;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, Service, ServiceAccount};
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Config};
use kube::runtime::{Controller, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use topics_crds::TopicEngine;
use topics_protocol::policy::{ADMIN_ACCOUNT, VIEWER_ACCOUNT};

use crate::context::{Context, Object, check_ours, drive, get_or_create, retry_later};
use crate::names::{self, DIRECTORY, MANAGED_BY, MANAGER};
use crate::status::{Phase, Verdict};

pub use health::is_down;

const CONCURRENCY: u16 = 8;

pub async fn controller(context: Arc<Context>) {
    let client = &context.client;
    let ours = || watcher::Config::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    let controller = Controller::new(Api::all(client.clone()), watcher::Config::default())
        .owns(Api::<StatefulSet>::all(client.clone()), ours())
        .owns(Api::<Service>::all(client.clone()), ours())
        .with_config(Config::default().concurrency(CONCURRENCY));
    drive(controller.run(reconcile, retry_later, context)).await;
}

async fn reconcile(engine: Arc<TopicEngine>, context: Arc<Context>) -> kube::Result<Action> {
    if engine.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let verdict = converge(&engine, &context).await.unwrap_or_else(Verdict::from);
    context.report(&*engine, engine.status.as_ref(), verdict).await
}

async fn converge(engine: &TopicEngine, context: &Context) -> Result<Verdict> {
    let (namespace, name) =
        (engine.namespace().unwrap_or_default(), names::of_engine(&engine.name_any()));
    let spec = engine.spec.clone().or(context.settings.engine_defaults.clone());
    let wanted = match claim::Wanted::of(engine, &spec) {
        Ok(wanted) => wanted,
        Err(problem) => return Ok(Phase::Stalled.because("InvalidSpec", problem)),
    };
    context.certify_engines(&namespace).await?;
    for account in [VIEWER_ACCOUNT, ADMIN_ACCOUNT] {
        let api = context.api::<ServiceAccount>(&namespace);
        check_ours(&get_or_create(&api, account, || Ok(objects::account(account))).await?)?;
    }
    apply::<Service>(context, &namespace, DIRECTORY, objects::directory()).await?;
    let volume_problem = claim::converge(context, engine, &wanted).await?;
    apply::<Service>(context, &namespace, &name, objects::service(engine)).await?;
    let set = objects::stateful_set(engine, &spec);
    let set = apply::<StatefulSet>(context, &namespace, &name, set).await?;

    if health::is_up(&set) {
        return Ok(volume_problem.unwrap_or_else(|| Phase::Ready.because("Serving", "serving")));
    }
    let pod = context.api::<Pod>(&namespace).get_opt(&format!("{name}-0")).await?;
    let mut verdict = health::why_down(&name, pod.as_ref());
    verdict.message.extend(volume_problem.map(|problem| format!("; also, {}", problem.message)));
    Ok(verdict)
}

/// Applies `wanted` unless the object already matches it, so that nothing is written at rest.
async fn apply<K: Object>(
    context: &Context,
    namespace: &str,
    name: &str,
    wanted: Value,
) -> Result<K> {
    let api = context.api::<K>(namespace);
    if let Some(live) = api.get_opt(name).await? {
        check_ours(&live)?;
        if objects::contains(&json!(live), &wanted) {
            return Ok(live);
        }
    }
    let parameters = PatchParams::apply(MANAGER).force();
    Ok(api.patch(name, &parameters, &Patch::Apply(wanted)).await?)
}
