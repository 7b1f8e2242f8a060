//! One replica at a time runs the controllers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use topics_service::Stop;

use crate::context::Context;
use crate::controller::RETRY;

const LEASE_SECONDS: u64 = 15;
/// It is renewed this long before it ends.
const RENEW_SECONDS: u64 = 10;
const RENEW_AGAIN: Duration = Duration::from_secs(1);
/// Less than what is left of a lease that was due for renewal.
const CONFIRM_WITHIN: Duration = Duration::from_secs(8);

/// Runs `work` whenever this replica leads, until `stop`. Then it hands over at once.
pub async fn lead<F: Future<Output = ()>>(
    context: &Arc<Context>,
    stop: &Stop,
    work: impl Fn() -> F,
) -> Result<()> {
    let identity = std::env::var("HOSTNAME").context("HOSTNAME must name this replica")?;
    let manager = Arc::new(manager(context, &identity).await?);
    let (tell, mut is_leader) = watch::channel(false);
    let renewing = tokio::spawn(renew(context.clone(), identity.clone(), manager.clone(), tell));
    let terms = async {
        loop {
            is_leader.wait_for(|it| *it).await?;
            if !holds(context, &identity, Instant::now() + CONFIRM_WITHIN).await {
                sleep(RETRY).await;
                continue;
            }
            tracing::info!("leading");
            tokio::select! {
                () = work() => bail!("a controller ended"),
                _ = is_leader.wait_for(|it| !*it) => {}
                () = until_unconfirmed(context, &identity) => {}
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
async fn manager(context: &Context, identity: &str) -> Result<LeaseManager> {
    let builder = LeaseManagerBuilder::new(context.client.clone(), &context.settings.name)
        .with_namespace(&context.settings.namespace)
        .with_identity(identity)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS);
    builder.build().await.context("cannot get or create the Lease")
}

/// The manager's own loop backs off for longer than a lease lasts, and never replaces a deleted Lease.
async fn renew(
    context: Arc<Context>,
    identity: String,
    lease: Arc<LeaseManager>,
    tell: watch::Sender<bool>,
) {
    loop {
        match lease.changed().await {
            Ok(is_leader) => _ = tell.send_replace(is_leader),
            Err(error) => {
                tracing::warn!(%error, "cannot take or renew the Lease");
                sleep(RENEW_AGAIN).await;
                let _ = timeout(RETRY, manager(&context, &identity)).await;
            }
        }
    }
}

/// The manager says nothing while it cannot reach the API server, but engines may still be
/// reachable, and must not be given what an old cache holds.
async fn until_unconfirmed(context: &Context, identity: &str) {
    loop {
        let deadline = Instant::now() + CONFIRM_WITHIN;
        sleep(RETRY).await;
        if !holds(context, identity, deadline).await {
            return;
        }
    }
}

async fn holds(context: &Context, identity: &str, deadline: Instant) -> bool {
    let api = context.api::<Lease>(&context.settings.namespace);
    let lease = timeout_at(deadline, api.get(&context.settings.name)).await;
    let holder = lease.ok().and_then(Result::ok).and_then(|lease| lease.spec?.holder_identity);
    holder.is_some_and(|holder| holder == identity)
}
