//! The Kubernetes cluster of the user's kubeconfig, and what its refusals mean.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use topics_crds::{Topic, TopicEngine};
use topics_protocol::client::root_cause;

use super::{Engine, Role, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a long-poll, which a port-forward may have to sit out.
const READ_TIMEOUT: Duration = Duration::from_secs(45);
const PAGE_SIZE: u32 = 500;

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// Whether the user named the namespace.
    pub is_namespace_given: bool,
}

/// The API server's own words, or else what kept us from it.
pub fn refusal(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
        other => anyhow!("cannot reach the cluster: {}", root_cause(&other)),
    }
}

impl Cluster {
    pub(super) async fn find(target: &Target) -> Result<Cluster> {
        let mut config = configure(target)
            .await
            .context("cannot use the kubeconfig; --url reaches an engine without one")?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        // By default, idle time counts against a read, and a 503 is retried in silence for minutes.
        config.reset_reader_on_write = true;
        config.default_retry = false;
        Ok(Cluster {
            namespace: target.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            is_namespace_given: target.namespace.is_some(),
            client: config.try_into().context("cannot use the kubeconfig's credentials")?,
        })
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn list<K>(&self, everywhere: bool) -> Result<Vec<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        let api = if everywhere { Api::all(self.client.clone()) } else { self.api::<K>() };
        let mut all = Vec::new();
        let mut which = ListParams::default().limit(PAGE_SIZE);
        loop {
            let page = match api.list(&which).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {
                    bail!("this cluster has no {} resource; install the topics chart", K::kind(&()))
                }
                page => page.map_err(refusal)?,
            };
            all.extend(page.items);
            which.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if which.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub(super) async fn engines(&self, everywhere: bool, role: Role) -> Result<Vec<Engine>> {
        let engines = self.list::<TopicEngine>(everywhere).await?;
        Ok(engines.into_iter().map(|it| Engine::of(self.client.clone(), it, role)).collect())
    }

    /// A topic with no Topic is on whichever engine has it, or would make it.
    pub(super) async fn holder(&self, topic: &str, role: Role) -> Result<Engine> {
        let engines = self.engines(false, role).await?;
        let namespace = &self.namespace;
        if let Some(declared) = self.api::<Topic>().get_opt(topic).await.map_err(refusal)? {
            let name = declared.spec.engine_name();
            let found = engines.into_iter().find(|it| it.name == name);
            return found.with_context(|| {
                format!("Topic {} waits for TopicEngine {name}", declared.name_any())
            });
        }
        let opened = engines.iter().filter_map(|it| Some((it.open_prefix(topic)?.len(), it)));
        if let Some((_, engine)) = opened.max_by_key(|(length, _)| *length) {
            return Ok(engine.clone());
        }
        let mut unanswered = None;
        for engine in engines {
            match engine.has(topic).await {
                Ok(true) => return Ok(engine),
                answer => unanswered = unanswered.or(answer.err()),
            }
        }
        Err(unanswered
            .unwrap_or_else(|| anyhow!("there is no topic {topic} in namespace {namespace}")))
    }
}

async fn configure(target: &Target) -> Result<Config> {
    let options = KubeConfigOptions { context: target.context.clone(), ..Default::default() };
    Ok(match (&target.kubeconfig, &target.context) {
        (Some(path), _) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        }
        // Only a pod has this, and there a kubeconfig is optional.
        (None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            Config::infer().await?
        }
        (None, _) => Config::from_kubeconfig(&options).await?,
    })
}
