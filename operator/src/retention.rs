//! RetentionPolicies: which of them cover a Topic, and their own status.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::controller::Action;
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use topics_crds::{APPROVE, PolicyDetails, RetentionPolicy, Terms, Topic};

use crate::cluster::Cluster;
use crate::controller::{RETRY, drive, retry_later, watch_backoff};
use crate::seen::Seen;
use crate::verdict::{Phase, Ready, Step, Verdict, reason};

type Labels = BTreeMap<String, String>;
type Policy = Seen<RetentionPolicy>;

/// Every usable policy, and the labels of every namespace.
pub struct Known {
    policies: Vec<Terms>,
    namespaces: BTreeMap<String, Labels>,
}

/// What this replica knows of the cluster's RetentionPolicies.
pub struct Retention {
    cluster: Cluster,
    /// `None` until both lists are whole: a Topic must never be applied without its policies. It
    /// announces only changes that could concern some Topic.
    pub known: watch::Sender<Option<Known>>,
}

fn terms(policy: &Policy) -> Result<Terms, String> {
    policy.problem().map_or_else(|| policy.terms(), |problem| Err(problem.into()))
}

/// Keeps `retention` up to date, until a watch ends.
pub async fn follow(retention: &Retention) {
    let (policies, for_policies) = reflector::store();
    let (namespaces, for_namespaces) = reflector::store();
    let all = watcher::Config::default;
    let policy_events = watcher(Api::<Policy>::all(retention.cluster.client.clone()), all())
        .backoff(watch_backoff())
        .reflect(for_policies);
    let namespace_events =
        watcher(Api::<PartialObjectMeta<Namespace>>::all(retention.cluster.client.clone()), all())
            .modify(|it| (it.metadata.managed_fields, it.metadata.annotations) = (None, None))
            .backoff(watch_backoff())
            .reflect(for_namespaces);
    let events = stream::select(
        policy_events.map(|it| it.map(drop)),
        namespace_events.map(|it| it.map(drop)),
    );
    let mut batches = std::pin::pin!(events.ready_chunks(1000));
    let mut is_whole = false;
    while let Some(batch) = batches.next().await {
        batch
            .into_iter()
            .filter_map(Result::err)
            .for_each(|error| tracing::warn!(%error, "a watch failed"));
        let both =
            async { policies.wait_until_ready().await.and(namespaces.wait_until_ready().await) };
        is_whole = is_whole || futures::FutureExt::now_or_never(both).is_some();
        if !is_whole {
            continue;
        }
        let mut policies = Vec::from_iter(policies.state().iter().filter_map(|it| terms(it).ok()));
        policies.sort_by(|a, b| a.name.cmp(&b.name));
        let namespaces = BTreeMap::from_iter(
            namespaces.state().iter().map(|it| (it.name_any(), it.labels().clone())),
        );
        retention.known.send_if_modified(|known| {
            let differs = known.as_ref().is_none_or(|known| {
                let is_relabelled =
                    |(name, labels)| namespaces.get(name).is_some_and(|it| it != labels);
                known.policies != policies
                    || !policies.is_empty() && known.namespaces.iter().any(is_relabelled)
            });
            *known = Some(Known { policies, namespaces });
            differs
        });
    }
}

impl Retention {
    pub fn new(cluster: Cluster) -> Self {
        Retention { cluster, known: watch::Sender::default() }
    }

    /// The policies that cover a Topic, with `instead` in place of the one of its name.
    pub async fn covering(&self, topic: &Topic, instead: Option<&Terms>) -> Step<Vec<Terms>> {
        let namespace = topic.namespace().unwrap_or_default();
        let mut updates = self.known.subscribe();
        let _ = tokio::time::timeout(RETRY, updates.wait_for(Option::is_some)).await;
        let known = updates
            .borrow()
            .as_ref()
            .map(|it| (it.policies.clone(), it.namespaces.get(&namespace).cloned()));
        let unknown = || {
            Phase::Reconciling.because(
                "PoliciesUnknown",
                "RetentionPolicies or namespaces cannot be listed; see the operator's log",
            )
        };
        let (mut policies, labels) = known.ok_or_else(unknown)?;
        policies.retain(|it| instead.is_none_or(|instead| instead.name != it.name));
        policies.extend(instead.cloned());
        let labels = match labels {
            None if !policies.is_empty() => Api::<Namespace>::all(self.cluster.client.clone())
                .get(&namespace)
                .await?
                .labels()
                .clone(),
            known => known.unwrap_or_default(),
        };
        policies.retain(|it| it.covers(&labels, topic.labels()));
        Ok(policies)
    }
}

fn held_by(topic: &Topic) -> &[String] {
    topic.status.as_ref().and_then(|it| it.details.hold.as_ref()).map_or(&[], |hold| &hold.policies)
}

pub async fn controller(cluster: Arc<Cluster>) {
    let mut controller =
        Controller::new(Api::<Policy>::all(cluster.client.clone()), Default::default())
            .trigger_backoff(watch_backoff());
    for scope in cluster.scopes() {
        let policies = |topic: Seen<Topic>| {
            Vec::from_iter(held_by(&topic).iter().map(|name| ObjectRef::new(name)))
        };
        controller = controller.watches(cluster.api_in(scope), Default::default(), policies);
    }
    // Each reconcile holds a list of every Topic.
    let controller = controller.with_config(kube::runtime::Config::default().concurrency(1));
    drive(controller.run(reconcile, retry_later, cluster.clone())).await;
}

async fn reconcile(policy: Arc<Policy>, cluster: Arc<Cluster>) -> kube::Result<Action> {
    let mut details = PolicyDetails::default();
    let mut held = Vec::new();
    let ending = match terms(&policy) {
        Err(problem) => {
            Err(Phase::Stalled
                .because(reason::INVALID_SPEC, format!("it has no effect: {problem}")))
        }
        Ok(terms) => {
            let topics = cluster.list_everywhere::<Seen<Topic>>(&ListParams::default()).await?;
            let own = topics.iter().filter(|it| held_by(it).contains(&terms.name));
            held.extend(
                own.map(|it| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any())),
            );
            details.token = Some(terms.token.clone());
            check_not_held(&terms, &held)
        }
    };
    let action = cluster
        .report(
            Api::all(cluster.client.clone()),
            &*policy,
            policy.status.as_ref(),
            Verdict::of(ending),
            details,
        )
        .await?;
    // A Topic that is no longer held does not say whose hold that was.
    Ok(if held.is_empty() { action } else { Action::requeue(3 * RETRY) })
}

fn check_not_held(terms: &Terms, held: &[String]) -> Step<Ready> {
    let Some(first) = held.first() else {
        return Ok(Ready { reason: "Applied", message: "no Topic holds it up".into() });
    };
    let count = held.len();
    let token = &terms.token;
    let message = format!(
        "it is held on {count} Topics, such as {first}, whose status gives the cost. To approve it for all, set its annotation {APPROVE}: {token}"
    );
    Err(Phase::Stalled.because(reason::CHANGE_HELD, message))
}
