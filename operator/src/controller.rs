//! What the controllers' loops have in common.

use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBuilder;
use futures::{Stream, StreamExt};
use kube::runtime::controller::{self, Action};
use kube::runtime::watcher::{self, ExponentialBackoff};
use kube::{Resource, ResourceExt};
use tokio::sync::watch;

/// How often a healthy object is checked for drift.
pub const RESYNC: Duration = Duration::from_secs(30);
/// How soon an object that is waiting for something is looked at again.
pub const RETRY: Duration = Duration::from_secs(3);

pub fn retry_later<K: Resource<DynamicType = ()>, C>(
    object: Arc<K>,
    error: &kube::Error,
    _: Arc<C>,
) -> Action {
    let kind = K::kind(&());
    let namespace = object.namespace();
    let name = object.name_any();
    tracing::warn!(%kind, namespace, name, %error, "cannot write to the object");
    Action::requeue(RETRY)
}

/// The pause after a watch fails: under 4 s. It stops all of a controller's watches, and after an
/// outage each fails once more in turn, so kube's own, of up to a minute, adds up to minutes.
pub fn watch_backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_secs(1))
        .with_max_delay(Duration::from_secs(2))
        .with_jitter()
        .without_max_times()
        .into()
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

/// Has every object reconciled every two minutes. When a list comes in pages, kube drops the first
/// reconcile of a new object that is not on the last page, and nothing else would bring it back.
pub fn periodic_full_reconcile() -> impl Stream<Item = ()> {
    futures::stream::unfold((), async |()| {
        tokio::time::sleep(4 * RESYNC).await;
        Some(((), ()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_watch_is_never_given_up_nor_hammered_nor_left_for_long() {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(4);
        assert_eq!(watch_backoff().take(1000).filter(|it| allowed.contains(it)).count(), 1000);
    }
}
