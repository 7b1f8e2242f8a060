use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::api::PostParams;
use kube::runtime::controller::{self, Action};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use topics_service::tls;

use crate::names::{MANAGED_BY, MANAGER};
use crate::policy::Policies;
use crate::settings::Settings;
use crate::status::{Phase, Verdict};
use crate::trust::Authority;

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

/// What the controllers and the webhook share.
pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub authority: Authority,
    pub policies: Policies,
    /// The connection pool for all engines, which shows the operator's certificate.
    pub engines: topics_protocol::client::Client,
    recorder: Recorder,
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
        let authority = Authority::load(&client, &settings).await?;
        let own = authority.issue_client()?;
        let tls = tls::client(Some(authority.certificate.as_bytes()), Some(own.identity()))?;
        Ok(Context {
            recorder: Recorder::new(client.clone(), MANAGER.into()),
            engines: topics_protocol::client::Client::new("", tls),
            policies: Policies::default(),
            authority,
            client,
            settings,
        })
    }

    pub fn api<K: Object>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Events are a courtesy, so a failure to write one fails nothing.
    pub async fn event(&self, object: &impl Object, type_: EventType, reason: &str, note: &str) {
        // The API server refuses a longer note.
        let note = Some(note[..note.floor_char_boundary(1000)].to_owned());
        let event = Event {
            type_,
            reason: reason.into(),
            note,
            action: "Reconcile".into(),
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, &object.object_ref(&())).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }
}

pub fn retry_later<K: Object>(object: Arc<K>, error: &kube::Error, _: Arc<Context>) -> Action {
    let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
    tracing::warn!(%kind, namespace, name, %error, "cannot write the status");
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
