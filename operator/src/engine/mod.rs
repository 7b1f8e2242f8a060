//! The TopicEngine controller: a claim, a Service and a StatefulSet of one, and the store on them.

mod advice;
mod apply;
mod archive;
mod claim;
mod context;
mod converge;
mod health;
mod heartbeat;
mod launch;
mod objects;
mod pod;
mod recovery;
mod storage;
mod succession;
mod task;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config};
use kube::runtime::events::EventType;
use kube::runtime::{Controller, watcher};
use tokio::sync::watch;
use topics_crds::TopicEngine;

pub use self::context::Context;
use self::converge::converge;
pub use self::health::is_down;
pub use self::succession::claims::Claims;
use crate::caches::Caches;
use crate::cluster::Scope;
use crate::controller::{RETRY, drive, periodic_full_reconcile, retry_later, watch_backoff};
use crate::names::{MANAGED_BY, MANAGER};
use crate::seen::Seen;
use crate::verdict::Verdict;

const CONCURRENCY: u16 = 8;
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
        health::STARTING | health::RUNNING_TASK => Some(WHILE_STARTING),
        health::POD_REFUSED => Some(RETRY),
        // A node is found to have died, or to be back, only by looking at it often.
        health::VOLUME_LOST | health::AWAITING_ARCHIVE if details.archive.is_some() => Some(RETRY),
        _ => None,
    };
    let action =
        context.cluster.report(api, &*engine, engine.status.as_ref(), verdict, details).await?;
    Ok(next_look.map_or(action, Action::requeue))
}
