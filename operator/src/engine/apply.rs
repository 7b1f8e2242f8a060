//! Making the objects that run an engine, and putting them back when they have been edited.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::events::EventType;
use serde_json::{Value, json};
use topics_crds::{TopicEngine, TopicEngineSpec};
use topics_protocol::policy::{ADMIN_ACCOUNT, VIEWER_ACCOUNT};

use super::context::Context;
use super::objects;
use super::pod::digest;
use crate::cluster::Object;
use crate::names::{self, DIRECTORY, MANAGER};
use crate::owned::{check_ours, get_or_create, is_ours};
use crate::verdict::Step;

pub async fn apply_all(
    engine: &TopicEngine,
    spec: &TopicEngineSpec,
    template: &Value,
    is_stopped: bool,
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
    apply_or_remove::<NetworkPolicy>(
        context,
        engine,
        objects::network_policy(engine, &context.settings),
    )
    .await?;
    apply::<Service>(context, engine, DIRECTORY, objects::directory()).await?;
    apply::<Service>(context, engine, name, objects::service(engine)).await?;
    apply(context, engine, name, objects::stateful_set(engine, spec, template, is_stopped)).await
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
    let outcome = |object: &K| digest(&json!([wanted, declared_part(object)]).to_string());
    if let Some(live) = &live {
        check_ours(live)?;
        if objects::contains(&json!(live), &wanted)
            || context.admitted.get(&live.uid()) == Some(outcome(live))
        {
            return Ok(live.clone());
        }
    }
    let applied =
        api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&wanted)).await?;
    if !objects::contains(&json!(applied), &wanted) {
        context.admitted.insert(applied.uid(), outcome(&applied));
    }
    let was_edited = |live: K| {
        objects::contains(&json!(live.meta()), &wanted["metadata"])
            && declared_part(&live) != declared_part(&applied)
    };
    if live.is_some_and(was_edited) {
        let note = format!("{} {name} had been edited, and was put back", K::kind(&()));
        context.cluster.event(engine, EventType::Warning, "DriftRepaired", &note).await;
    }
    Ok(applied)
}

/// All of an object that an apply sets.
fn declared_part(object: &impl Object) -> Value {
    json!([object.labels(), object.annotations(), object.owner_references(), json!(object)["spec"]])
}

pub async fn hold_drains(context: &Context, engine: &TopicEngine, holds: bool) -> Step<()> {
    apply_or_remove::<PodDisruptionBudget>(
        context,
        engine,
        holds.then(|| objects::disruption_budget(engine)),
    )
    .await
}

async fn apply_or_remove<K: Object>(
    context: &Context,
    engine: &TopicEngine,
    wanted: Option<Value>,
) -> Step<()> {
    let name = &names::of_engine(&engine.name_any());
    let api = context.cluster.api::<K>(&engine.namespace().unwrap_or_default());
    match wanted {
        Some(wanted) => _ = apply::<K>(context, engine, name, wanted).await?,
        None if api.get_opt(name).await?.is_some_and(|it| is_ours(&it)) => {
            _ = api.delete(name, &DeleteParams::default()).await?
        }
        None => {}
    }
    Ok(())
}
