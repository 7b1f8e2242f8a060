//! Gives each engine its namespace's policy: the grants, the signing keys and the directory. It is
//! a controller of its own, so that a grant is taken back whatever else is stalled.

pub mod compose;
pub mod signing_keys;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use axum::http::Method;
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{Controller, watcher};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;
use topics_crds::{Topic, TopicEngine};
use topics_protocol::policy::{Policy, digest};

use crate::cluster::{Cluster, Scope};
use crate::controller::{RESYNC, changes, drive, retry_later, watch_backoff};
use crate::seen::Seen;
use crate::settings::Settings;
use crate::trust::Trust;

type Engine = Seen<TopicEngine>;

const CONCURRENCY: u16 = 16;
const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
/// An engine that comes back has the grants that it went down with, so it is looked for often.
const RETRY: Duration = Duration::from_secs(1);

/// What is known of one engine.
#[derive(Default)]
struct Delivery {
    in_force: Option<Policy>,
    failure: Option<String>,
}

/// What the policy controller works with, and what it has delivered to each engine.
pub struct AccessPolicies {
    cluster: Cluster,
    settings: Arc<Settings>,
    trust: Arc<Trust>,
    deliveries: watch::Sender<HashMap<ObjectRef<Engine>, Delivery>>,
    /// Or why they are not known.
    signing_keys: watch::Sender<Result<Vec<Value>, String>>,
}

impl AccessPolicies {
    pub fn new(cluster: Cluster, settings: Arc<Settings>, trust: Arc<Trust>) -> Self {
        let signing_keys = watch::Sender::new(Err("they have not been read yet".into()));
        AccessPolicies { cluster, settings, trust, deliveries: Default::default(), signing_keys }
    }
    /// Another leader may have delivered since.
    pub fn forget(&self) {
        self.deliveries.send_replace(HashMap::new());
    }

    /// Whether the last policy that an engine took declares this topic on it.
    pub fn declares(&self, namespace: &str, engine: &str, topic: &str) -> bool {
        let all = self.deliveries.borrow();
        all.get(&ObjectRef::new(engine).within(namespace))
            .is_some_and(|it| it.in_force.as_ref().is_some_and(|it| it.rules(topic).is_some()))
    }

    /// Waits until the Topic's engine has its grants. An error is why it has not.
    pub async fn until_in_force(&self, topic: &Topic) -> Result<(), String> {
        let name = topic.name_any();
        let namespace = topic.namespace().unwrap_or_default();
        let engine = ObjectRef::new(topic.spec.engine_name()).within(&namespace);
        let rules = topic.rules_in_force(&namespace);
        let mut deliveries = self.deliveries.subscribe();
        let failure = || self.deliveries.borrow().get(&engine).and_then(|it| it.failure.clone());
        // An engine that keeps failing must not use up every worker.
        let patience = if failure().is_some() { RETRY * 3 / 2 } else { ENGINE_TIMEOUT };
        let delivered = deliveries.wait_for(|all| {
            all.get(&engine).and_then(|it| it.in_force.as_ref()?.rules(&name)) == Some(&rules)
        });
        timeout(patience, delivered)
            .await
            .map(drop)
            .map_err(|_| failure().unwrap_or_else(|| "they are on their way".into()))
    }
}

pub async fn controller(policies: Arc<AccessPolicies>, scope: Scope<'_>) {
    let watch = watcher::Config::default;
    let controller = Controller::new(policies.cluster.api_in::<Engine>(scope), watch());
    let engines = controller.store();
    let also_engines = controller.store();
    let known = controller.store();
    let controller = controller
        .watches(policies.cluster.api_in::<Seen<Topic>>(scope), watch(), move |it| {
            engines_beside(&engines, &it)
        })
        .watches(policies.cluster.api_in::<Engine>(scope), watch(), move |it| {
            engines_beside(&also_engines, &it)
        })
        .reconcile_all_on(changes(&policies.signing_keys))
        .trigger_backoff(watch_backoff())
        .with_config(Config::default().concurrency(CONCURRENCY));
    let is_kept = |it: &ObjectRef<Engine>| {
        scope.is_some() && it.namespace.as_deref() != scope || known.get(it).is_some()
    };
    let forget_deleted = async {
        loop {
            tokio::time::sleep(RESYNC).await;
            policies.deliveries.send_modify(|all| all.retain(|it, _| is_kept(it)));
        }
    };
    tokio::select! {
        () = drive(controller.run(reconcile, retry_later, policies.clone())) => {}
        () = forget_deleted => {}
    }
}

/// The engines in an object's namespace.
fn engines_beside(engines: &Store<Engine>, object: &impl ResourceExt) -> Vec<ObjectRef<Engine>> {
    let all =
        engines.state().into_iter().filter(|it| it.metadata.namespace == object.meta().namespace);
    all.map(|engine| ObjectRef::from_obj(&*engine)).collect()
}

async fn reconcile(engine: Arc<Engine>, policies: Arc<AccessPolicies>) -> kube::Result<Action> {
    let late = |_| Err(anyhow!("no answer within {ENGINE_TIMEOUT:?}"));
    let delivered = timeout(ENGINE_TIMEOUT, deliver(&engine, &policies)).await.unwrap_or_else(late);
    let action = Action::requeue(if delivered.is_ok() { RESYNC } else { RETRY });
    policies.deliveries.send_modify(|all| {
        let delivery = all.entry(ObjectRef::from_obj(&*engine)).or_default();
        match delivered {
            Ok(policy) => *delivery = Delivery { in_force: Some(policy), failure: None },
            Err(error) => delivery.failure = Some(topics_service::describe(&error)),
        }
    });
    Ok(action)
}

/// At rest it only reads.
async fn deliver(engine: &Engine, policies: &AccessPolicies) -> Result<Policy> {
    let name = engine.name_any();
    let namespace = engine.namespace().unwrap_or_default();
    let client = policies.trust.engine(&namespace, &name);
    let stored: Value = client.call(Method::GET, "/v0/policy", None::<&()>).await?;
    // No pod is served by a store whose loss would go unnoticed, or by one in a lost one's place.
    let known = engine.status.as_ref().and_then(|it| it.details.store_id.as_deref());
    if known.is_none() || stored["store"].as_str() != known {
        if known.is_some() && stored["digest"].is_string() {
            client.delete("/v0/policy").await?;
        }
        bail!("its store is not the one in its status");
    }
    let keys = policies.signing_keys.borrow().clone();
    let keys =
        keys.map_err(anyhow::Error::msg).context("the cluster's signing keys are not known")?;
    // A cache that was behind would close topics, or open them again.
    let (topics, engines) =
        tokio::try_join!(policies.cluster.list(&namespace), policies.cluster.list(&namespace))?;
    let mut policy =
        compose::policy(&namespace, &engines, &topics, &policies.settings.engine_defaults);
    policy.engine = name;
    policy.signing_keys = keys;
    if stored["digest"] != digest(&serde_json::to_vec(&policy)?) {
        client.put("/v0/policy", &policy).await?;
    }
    Ok(policy)
}
