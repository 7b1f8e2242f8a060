//! The TopicEngine controller: a claim, a Service and a StatefulSet of one, and the store on them.

mod advice;
mod apply;
mod archive;
mod claim;
mod context;
mod health;
mod heartbeat;
mod objects;
mod recovery;
mod storage;
mod succession;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config};
use kube::runtime::events::EventType;
use kube::runtime::{Controller, watcher};
use tokio::sync::watch;
use tokio::time::timeout;
use topics_crds::{EngineDetails, TopicEngine, TopicEngineSpec};
use topics_protocol::volume::VolumeState;

pub use self::context::Context;
pub use self::health::is_down;
use self::objects::Seat;
use self::recovery::Known;
use self::storage::Storage;
pub use self::succession::claims::Claims;
use self::succession::claims::{KEPT, LEAVES_NODE, annotation, pending_takeover};
use self::succession::{Outlook, Succession};
use crate::caches::Caches;
use crate::cluster::Scope;
use crate::controller::{RETRY, drive, periodic_full_reconcile, retry_later, watch_backoff};
use crate::names::{self, MANAGED_BY, MANAGER};
use crate::policy::compose::open_prefixes;
use crate::seen::Seen;
use crate::verdict::{Phase, Ready, Step, Verdict, reason};

const CONCURRENCY: u16 = 8;
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);
/// A new engine waits to be told how to start, and nothing announces that it does.
const WHILE_STARTING: Duration = Duration::from_secs(1);
/// Apps are waiting meanwhile.
const WHILE_TAKING_OVER: Duration = Duration::from_millis(300);

pub async fn controller(context: Arc<Context>, scope: Scope<'_>, caches: &watch::Sender<Caches>) {
    let ours = || watcher::Config::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    let (changed, changes) = futures::channel::mpsc::unbounded();
    let controller = Controller::new(context.cluster.api_in(scope), watcher::Config::default())
        .owns(context.cluster.api_in::<StatefulSet>(scope), ours())
        .owns(context.cluster.api_in::<Service>(scope), ours())
        .reconcile_on(changes)
        .reconcile_all_on(periodic_full_reconcile())
        .trigger_backoff(watch_backoff())
        .with_config(Config::default().concurrency(CONCURRENCY));
    caches.send_modify(|it| it.engines.push(controller.store()));
    let engines = controller.store();
    tokio::select! {
        () = drive(controller.run(reconcile, retry_later, context.clone())) => {}
        never = heartbeat::keep_in_touch(engines, &context.trust, changed) => match never {},
    }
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
    let next_look = match &*verdict.reason {
        health::HANDING_OVER | health::FAILING_OVER => Some(WHILE_TAKING_OVER),
        health::STARTING => Some(WHILE_STARTING),
        // A node is found to have died, or to be back, only by looking at it often.
        health::VOLUME_LOST | health::AWAITING_ARCHIVE if details.archive.is_some() => Some(RETRY),
        _ => None,
    };
    let action =
        context.cluster.report(api, &*engine, engine.status.as_ref(), verdict, details).await?;
    Ok(next_look.map_or(action, Action::requeue))
}

async fn converge(
    engine: &Seen<TopicEngine>,
    context: &Context,
    details: &mut EngineDetails,
) -> Step<Ready> {
    engine.check()?;
    let Context { cluster, nodes, .. } = context;
    let namespace = engine.namespace().unwrap_or_default();
    let (mut spec, wanted) = checked_spec(engine, context)?;
    let client = context.trust.engine(&namespace, &engine.name_any());
    let Found { volume, pod, mut claims } = find(engine, context, details).await?;
    follow_archive(engine, &mut spec, volume.as_ref(), details);
    if spec.archive.is_none() && claims.current().and_then(pending_takeover).is_some() {
        // A takeover that has begun needs its archive, to finish or to go back.
        spec.archive = details.archive.as_ref().map(|it| it.in_force.clone());
    }

    let succession = spec.archive.as_ref().map(|archive| Succession {
        cluster,
        nodes,
        engine,
        archive,
        wanted: &wanted,
        update_strategy: spec.update_strategy,
        pod: pod.as_ref(),
        volume: volume.as_ref(),
    });
    let outlook = match &succession {
        Some(succession) => succession.step(&mut claims, details).await?,
        None => Outlook::default(),
    };
    let claim = claims.current_name();
    details.claim = Some(claim.clone());
    details.old_claims = claims.retired_as(KEPT).map(ResourceExt::name_any).collect();
    let loss = outlook
        .loss
        .as_ref()
        .zip(Known::of(engine, details))
        .map(|(cause, known)| known.lost(cause, &spec));
    // An engine that is on its way out has no more say.
    let volume = volume.as_ref().filter(|it| it.claim.as_ref().is_none_or(|it| *it == claim));
    let seat = Seat {
        claim: &claim,
        owner: engine.metadata.uid.as_deref().unwrap_or_default(),
        left_node: claims.current().and_then(|it| annotation(it, LEAVES_NODE)),
    };

    let mut storage = Storage::new(cluster, engine, &client, details, &claims);
    let claim_problem = storage.converge_claim(&spec, &wanted, volume).await?;
    let problem = outlook.refusal.or(claim_problem);
    let set = apply::apply_all(engine, &spec, &seat, context).await;
    if let Some(succession) = succession.as_ref().filter(|_| set.is_ok()) {
        succession.replace_stray_pod(&claims).await?;
    }
    // A spec that Kubernetes refuses must not keep a running engine from its store.
    let stored = storage.converge_store(&spec, volume, outlook.take_over).await;
    loss.map_or(Ok(()), Err)?;
    stored.map_err(|verdict| during(outlook.progress.as_ref(), verdict))?;
    let set = set?;
    let Some(volume) = volume.filter(|it| it.store.is_some() && health::is_up(&set, &spec)) else {
        let mut verdict = storage.explain(health::why_down(&set.name_any(), pod.as_ref())).await?;
        verdict.message.extend(problem.map(|problem| format!("; also, {}", problem.message)));
        return Err(during(outlook.progress.as_ref(), verdict));
    };

    let (served, taken) =
        open_prefixes(engine, &cluster.list(&namespace).await?, &context.settings.engine_defaults);
    let mut warnings =
        warnings::gather(cluster, storage.claim.as_ref(), &set, volume, &taken).await?;
    warnings.extend(guard_volume(engine, context, succession.as_ref(), &claims, details).await?);
    details.orphans = volume.orphans.clone();
    details.warnings = warnings;
    details.open_prefixes = served;
    let of_archive = details
        .archive
        .as_ref()
        .zip(volume.archive.as_ref())
        .and_then(|(details, state)| archive::problem(details, state));
    of_archive.or(problem).map_or(Ok(Ready { reason: "Serving", message: "serving".into() }), Err)
}

fn checked_spec(
    engine: &TopicEngine,
    context: &Context,
) -> Step<(TopicEngineSpec, claim::Desired)> {
    let spec = engine.spec_with(&context.settings.engine_defaults);
    let checked = spec.check_schedule().and(spec.check_archive());
    let wanted = checked.and_then(|()| claim::Desired::of(engine, &spec));
    Ok((spec, wanted.map_err(|problem| Phase::Stalled.because(reason::INVALID_SPEC, problem))?))
}

/// What there is of an engine.
struct Found {
    /// `None` if no engine answers.
    volume: Option<VolumeState>,
    pod: Option<Pod>,
    claims: Claims,
}

async fn find(engine: &TopicEngine, context: &Context, details: &mut EngineDetails) -> Step<Found> {
    let name = engine.name_any();
    let namespace = engine.namespace().unwrap_or_default();
    let pod = context
        .cluster
        .api::<Pod>(&namespace)
        .get_opt(&format!("{}-0", names::of_engine(&name)))
        .await?;
    details.node = pod.as_ref().and_then(|pod| pod.spec.as_ref()?.node_name.clone());
    if details.store_id.is_none() {
        details.store_id = context.cluster.stores(&namespace).await?.remove(&name);
    }
    let client = context.trust.engine(&namespace, &name);
    let ask = client.call::<VolumeState>(Method::GET, "/v0/volume", None::<&()>);
    // Waiting for a pod that has no address yet would only lengthen a takeover.
    let has_address =
        pod.as_ref().is_some_and(|pod| pod.status.as_ref().is_some_and(|it| it.pod_ip.is_some()));
    let volume = if has_address {
        timeout(ENGINE_TIMEOUT, ask).await.ok().and_then(Result::ok)
    } else {
        None
    };
    Ok(Found { volume, pod, claims: Claims::find(&context.cluster, &namespace, &name).await? })
}

/// Notes how the archive stands, and puts in the spec the one that the engine is to run with.
fn follow_archive(
    engine: &TopicEngine,
    spec: &mut TopicEngineSpec,
    volume: Option<&VolumeState>,
    details: &mut EngineDetails,
) {
    if let Some(volume) = volume.filter(|it| it.store.is_some()) {
        let before = details.archive.take();
        details.archive = volume
            .archive
            .as_ref()
            .map(|state| archive::details(spec.archive.as_ref(), before, state));
    }
    let is_given_up = volume.is_none_or(|it| it.store.is_none())
        && Known::of(engine, details).is_some_and(Known::may_start_anew);
    spec.archive =
        archive::in_force(spec.archive.take(), details.archive.as_mut().filter(|_| !is_given_up));
}

/// Holds drains back while a volume that would be wiped has more than its archive. It returns why it does.
async fn guard_volume(
    engine: &TopicEngine,
    context: &Context,
    succession: Option<&Succession<'_>>,
    claims: &Claims,
    details: &EngineDetails,
) -> Step<Option<String>> {
    let mut reason = archive::reason_to_hold_drains(details.archive.as_ref());
    match (succession, claims.current()) {
        (Some(succession), Some(claim))
            if reason.is_some() && succession.only_node(claim).await?.is_some() => {}
        _ => reason = None,
    }
    apply::hold_drains(context, engine, reason.is_some()).await?;
    Ok(reason)
}

/// A wait that is only a step of a takeover is reported as that takeover.
fn during(takeover: Option<&Verdict>, step: Verdict) -> Verdict {
    match takeover {
        Some(takeover) if step.phase == Phase::Reconciling => Verdict {
            message: format!("{}: {}", takeover.message, step.message),
            ..takeover.clone()
        },
        _ => step,
    }
}
