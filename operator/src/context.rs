use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use topics_crds::Topic;

use crate::metrics::Caches;
use crate::names::{self, MANAGER};
use crate::policy::Policies;
use crate::retention::Retention;
use crate::seen::Seen;
use crate::settings::Settings;
use crate::trust::Trust;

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

    pub fn engine_of(&self, topic: &Topic) -> topics_protocol::client::Client {
        self.engine(&topic.namespace().unwrap_or_default(), topic.spec.engine_name())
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
