use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, PostParams};
use kube::runtime::controller::{self, Action};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;

use crate::metrics::Caches;
use crate::names::{self, MANAGED_BY, MANAGER};
use crate::policy::Policies;
use crate::retention::Retention;
use crate::seen::Seen;
use crate::settings::Settings;
use crate::status::{Phase, Verdict};
use crate::trust::Trust;

/// How often a healthy object is checked for drift.
pub const RESYNC: Duration = Duration::from_secs(30);
/// How soon an object that is waiting for something is looked at again.
pub const RETRY: Duration = Duration::from_secs(3);

pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

pub type Scope<'a> = Option<&'a str>;

/// What the controllers and the webhook share.
pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub trust: Trust,
    pub policies: Policies,
    pub retention: Retention,
    pub caches: watch::Sender<Caches>,
}

/// The object of this name, made from `make` if there is none. It never changes one that exists.
pub async fn get_or_create<K: Object>(
    api: &Api<K>,
    name: &str,
    make: impl FnOnce() -> anyhow::Result<Value>,
) -> anyhow::Result<K> {
    if let Some(found) = api.get_opt(name).await? {
        return Ok(found);
    }
    let parameters = PostParams { field_manager: Some(MANAGER.into()), dry_run: false };
    match api.create(&parameters, &serde_json::from_value(make()?)?).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(api.get(name).await?),
        created => Ok(created?),
    }
}

/// Stalls on an object that only has the name of one of ours.
pub fn check_ours<K: Object>(object: &K) -> Result<(), Verdict> {
    if is_ours(object) {
        return Ok(());
    }
    let message = format!(
        "{} {} exists and is not the operator's; rename one",
        K::kind(&()),
        object.name_any()
    );
    Err(Phase::Stalled.because("NameTaken", message))
}

pub fn is_ours(object: &impl Object) -> bool {
    object.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}

impl Context {
    pub async fn new(client: Client, settings: Settings) -> anyhow::Result<Self> {
        Ok(Context {
            trust: Trust::load(&client, &settings).await?,
            policies: Policies::default(),
            retention: Retention::default(),
            caches: watch::Sender::default(),
            client,
            settings,
        })
    }

    pub fn api<K: Object>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Each namespace that is served, or `None` for all.
    pub fn scopes(&self) -> Vec<Scope<'_>> {
        match &self.settings.watch_namespaces[..] {
            [] => vec![None],
            listed => listed.iter().map(|it| Some(it.as_str())).collect(),
        }
    }

    pub fn api_in<K: Object>(&self, scope: Scope<'_>) -> Api<K> {
        scope.map_or_else(|| Api::all(self.client.clone()), |namespace| self.api(namespace))
    }

    /// From the API server, not from a cache.
    pub async fn list<K: Object>(&self, namespace: &str) -> kube::Result<Vec<Seen<K>>> {
        Ok(self.api(namespace).list(&ListParams::default()).await?.items)
    }

    /// In every namespace that is served. A listed one that has gone took the operator's rights along.
    pub async fn list_everywhere<K: Object>(&self, which: &ListParams) -> kube::Result<Vec<K>> {
        let mut all = Vec::new();
        for scope in self.scopes() {
            match (self.api_in::<K>(scope).list(which).await, scope) {
                (Err(_), Some(namespace))
                    if Api::<Namespace>::all(self.client.clone())
                        .get_metadata_opt(namespace)
                        .await?
                        .is_none() => {}
                (listed, _) => all.extend(listed?),
            }
        }
        Ok(all)
    }

    pub fn engine(&self, namespace: &str, name: &str) -> topics_protocol::client::Client {
        self.trust.engines().at(&names::engine_url(namespace, name))
    }

    /// Events are a courtesy, so a failure to write one fails nothing.
    pub async fn event(
        &self,
        object: &impl Resource<DynamicType = ()>,
        type_: EventType,
        reason: &str,
        note: &str,
    ) {
        // The API server refuses a longer note.
        let note = Some(note[..note.floor_char_boundary(1000)].to_owned());
        let event = Event {
            type_,
            reason: reason.into(),
            note,
            action: "Reconcile".into(),
            secondary: None,
        };
        // One that was kept would fold this into an earlier event of the same reason, whatever the note.
        let recorder = Recorder::new(self.client.clone(), MANAGER.into());
        if let Err(error) = recorder.publish(&event, &object.object_ref(&())).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }
}

pub fn retry_later<K: Resource<DynamicType = ()>>(
    object: Arc<K>,
    error: &kube::Error,
    _: Arc<Context>,
) -> Action {
    let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
    tracing::warn!(%kind, namespace, name, %error, "cannot write to the object");
    Action::requeue(RETRY)
}

/// Runs a controller, logging what its watches run into. They retry by themselves.
pub async fn drive<T>(
    controller: impl Stream<Item = Result<T, controller::Error<kube::Error, watcher::Error>>>,
) {
    let mut outcomes = std::pin::pin!(controller);
    while let Some(outcome) = outcomes.next().await {
        if let Err(controller::Error::QueueError(error)) = outcome {
            tracing::warn!(%error, "a watch failed");
        }
    }
}

/// One item for each change, to have a controller look at everything again.
pub fn changes<T: Send + Sync>(of: &watch::Sender<T>) -> impl Stream<Item = ()> + use<T> {
    futures::stream::unfold(of.subscribe(), async |mut it| {
        it.changed().await.ok().map(|()| ((), it))
    })
}
