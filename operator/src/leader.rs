//! One replica at a time runs the controllers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use topics_service::Stop;

use crate::cluster::Cluster;
use crate::controller::RETRY;
use crate::settings::Settings;

const LEASE_SECONDS: u64 = 15;
/// It is renewed this long before it ends.
const RENEW_SECONDS: u64 = 10;
const RENEW_AGAIN: Duration = Duration::from_secs(1);
/// Less than what is left of a lease that was due for renewal.
const CONFIRM_WITHIN: Duration = Duration::from_secs(8);

/// Where the Lease is, and the name that this replica takes it under.
#[derive(Clone)]
struct Candidate {
    cluster: Cluster,
    namespace: String,
    lease: String,
    identity: String,
}

/// Runs `work` whenever this replica leads, until `stop`. Then it hands over at once.
pub async fn lead<F: Future<Output = ()>>(
    cluster: &Cluster,
    settings: &Settings,
    stop: &Stop,
    work: impl Fn() -> F,
) -> Result<()> {
    let identity = std::env::var("HOSTNAME").context("HOSTNAME must name this replica")?;
    let candidate = &Candidate {
        cluster: cluster.clone(),
        namespace: settings.namespace.clone(),
        lease: settings.name.clone(),
        identity,
    };
    let manager = Arc::new(manager(candidate).await?);
    let (tell, mut is_leader) = watch::channel(false);
    let renewing = tokio::spawn(renew(candidate.clone(), manager.clone(), tell));
    let terms = async {
        loop {
            is_leader.wait_for(|it| *it).await?;
            if !holds(candidate, Instant::now() + CONFIRM_WITHIN).await {
                sleep(RETRY).await;
                continue;
            }
            tracing::info!("leading");
            tokio::select! {
                () = work() => bail!("a controller ended"),
                _ = is_leader.wait_for(|it| !*it) => {}
                () = until_unconfirmed(candidate) => {}
            }
            tracing::warn!("no longer leading");
        }
    };
    let outcome = tokio::select! { failed = terms => failed, () = stop.requested() => Ok(()) };
    renewing.abort();
    let _ = timeout(RETRY, manager.release()).await;
    outcome
}

/// It creates the Lease if there is none.
async fn manager(candidate: &Candidate) -> Result<LeaseManager> {
    let builder = LeaseManagerBuilder::new(candidate.cluster.client.clone(), &candidate.lease)
        .with_namespace(&candidate.namespace)
        .with_identity(&candidate.identity)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS);
    builder.build().await.context("cannot get or create the Lease")
}

/// The manager's own loop backs off for longer than a lease lasts, and never replaces a deleted Lease.
async fn renew(candidate: Candidate, lease: Arc<LeaseManager>, tell: watch::Sender<bool>) {
    loop {
        match lease.changed().await {
            Ok(is_leader) => _ = tell.send_replace(is_leader),
            Err(error) => {
                tracing::warn!(%error, "cannot take or renew the Lease");
                sleep(RENEW_AGAIN).await;
                let _ = timeout(RETRY, manager(&candidate)).await;
            }
        }
    }
}

/// The manager says nothing while it cannot reach the API server, but engines may still be
/// reachable, and must not be given what an old cache holds.
async fn until_unconfirmed(candidate: &Candidate) {
    loop {
        let deadline = Instant::now() + CONFIRM_WITHIN;
        sleep(RETRY).await;
        if !holds(candidate, deadline).await {
            return;
        }
    }
}

async fn holds(candidate: &Candidate, deadline: Instant) -> bool {
    let api = candidate.cluster.api::<Lease>(&candidate.namespace);
    let lease = timeout_at(deadline, api.get(&candidate.lease)).await;
    let holder = lease.ok().and_then(Result::ok).and_then(|lease| lease.spec?.holder_identity);
    holder.is_some_and(|holder| holder == candidate.identity)
}
