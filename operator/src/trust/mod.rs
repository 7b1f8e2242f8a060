//! The operator's own trust: a CA in a Secret, which every replica follows and the leader rotates.

mod authority;
mod bundle;
mod publish;
mod rotation;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use rustls::ServerConfig;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use topics_crds::Topic;
use topics_protocol::client::Client as Engines;
use topics_service::{describe, tls};

use self::authority::Authority;
pub use self::bundle::establish;
use crate::cluster::Cluster;
use crate::controller::RESYNC;
use crate::names;
use crate::owned::get_or_create;
use crate::settings::Settings;
use crate::verdict::Verdict;

const READ_EVERY: Duration = Duration::from_secs(3);

/// This replica's certificates. Their keys never leave the process.
pub struct Trust {
    cluster: Cluster,
    settings: Arc<Settings>,
    current: watch::Sender<(Arc<Authority>, Engines)>,
    pub webhook: watch::Sender<Arc<ServerConfig>>,
}

fn secret_name(settings: &Settings) -> String {
    format!("{}-ca", settings.name)
}

/// It has no owner, so old and new pods agree on it through any upgrade or reinstall.
async fn read(client: &Client, settings: &Settings) -> Result<Secret> {
    let api = Api::namespaced(client.clone(), &settings.namespace);
    let name = secret_name(settings);
    let secret = get_or_create(&api, &name, || rotation::first(&name, Timestamp::now())).await;
    secret
        .map_err(Verdict::into_error)
        .with_context(|| format!("cannot get or create Secret {name}"))
}

fn certify(authority: &Authority, settings: &Settings) -> Result<(Engines, Arc<ServerConfig>)> {
    let client =
        tls::client(Some(authority.bundle.as_bytes()), Some(authority.issue_client()?.identity()))?;
    let host = format!("{}.{}.svc", settings.name, settings.namespace);
    Ok((
        Engines::new("", client),
        tls::server(authority.issue_server(host, None)?.identity(), None)?,
    ))
}

impl Trust {
    pub async fn load(cluster: Cluster, settings: Arc<Settings>) -> Result<Self> {
        let authority = Authority::of(&read(&cluster.client, &settings).await?)?;
        let (engines, webhook) = certify(&authority, &settings)?;
        Ok(Trust {
            cluster,
            settings,
            current: watch::Sender::new((authority.into(), engines)),
            webhook: watch::Sender::new(webhook),
        })
    }

    /// A client of that engine. All share one connection pool, which shows the operator's certificate.
    pub fn engine(&self, namespace: &str, name: &str) -> Engines {
        self.current.borrow().1.clone().at(&names::engine_url(namespace, name))
    }

    pub fn engine_of(&self, topic: &Topic) -> Engines {
        self.engine(&topic.namespace().unwrap_or_default(), topic.spec.engine_name())
    }

    fn authority(&self) -> Arc<Authority> {
        self.current.borrow().0.clone()
    }
}

async fn refresh(trust: &Trust) -> Result<Secret> {
    let secret = read(&trust.cluster.client, &trust.settings).await?;
    let authority = Authority::of(&secret)?;
    if authority.version != trust.authority().version {
        let (engines, webhook) = certify(&authority, &trust.settings)?;
        trust.current.send_replace((authority.into(), engines));
        trust.webhook.send_replace(webhook);
        tracing::info!("the CA has changed");
    }
    Ok(secret)
}

pub async fn follow(trust: &Trust) -> Infallible {
    loop {
        sleep(READ_EVERY).await;
        if let Err(error) = refresh(trust).await {
            tracing::warn!(error = describe(&error), "cannot read the CA");
        }
    }
}

/// When a version of the CA was first and last seen to be everywhere.
struct Published {
    version: String,
    first: Instant,
    last: Instant,
}

/// The leader's part: publishing the CA, and taking a rotation one step further when that is due.
pub async fn maintain(trust: &Trust) -> Infallible {
    let mut published = None;
    loop {
        if let Err(error) = advance(trust, &mut published).await {
            tracing::warn!(error = describe(&error), "cannot publish or rotate the CA");
        }
        sleep(READ_EVERY).await;
    }
}

async fn advance(trust: &Trust, published: &mut Option<Published>) -> Result<()> {
    let secret = refresh(trust).await?;
    let version = Authority::of(&secret)?.version;
    bundle::publish(trust).await?;
    published.take_if(|it| it.version != version);
    if published.as_ref().is_none_or(|it| it.last.elapsed() >= RESYNC) {
        trust.publish_everywhere().await?;
        let first = published.as_ref().map_or_else(Instant::now, |it| it.first);
        *published = Some(Published { version, first, last: Instant::now() });
    }
    // Counted from here, and not from the last step: an operator that was down published nothing.
    let is_everywhere =
        published.as_ref().is_some_and(|it| it.first.elapsed() >= trust.settings.ca_overlap);
    if let Some(patch) = rotation::next_step(&secret, Timestamp::now(), is_everywhere)? {
        let api = trust.cluster.api::<Secret>(&trust.settings.namespace);
        api.patch(&secret_name(&trust.settings), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
    }
    Ok(())
}
