//! One replica at a time runs the controllers.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use topics_service::Stop;

use crate::context::Context;
use crate::controller::RETRY;

const LEASE_SECONDS: u64 = 15;
/// It is renewed this long before it ends.
const RENEW_SECONDS: u64 = 10;
/// Less than what is left of a lease that was due for renewal.
const CONFIRM_WITHIN: Duration = Duration::from_secs(8);

/// Runs `work` whenever this replica leads, until `stop`. Then it hands over at once.
pub async fn lead<F: Future<Output = ()>>(
    context: &Context,
    stop: &Stop,
    work: impl Fn() -> F,
) -> Result<()> {
    let identity = std::env::var("HOSTNAME").context("HOSTNAME must name this replica")?;
    let manager = LeaseManagerBuilder::new(context.client.clone(), &context.settings.name)
        .with_namespace(&context.settings.namespace)
        .with_identity(&identity)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS);
    let (mut is_leader, renewing) =
        manager.build().await.context("cannot get or create the Lease")?.watch().await;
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
    drop(is_leader);
    let _ = timeout(RETRY, renewing).await;
    outcome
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
