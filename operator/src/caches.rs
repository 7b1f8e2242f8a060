//! What the controllers have cached, for the metrics to read.

use kube::runtime::reflector::Store;
use tokio::sync::watch;
use topics_crds::{Topic, TopicEngine};

use crate::seen::Seen;

/// The controllers' caches, one of each for every scope.
#[derive(Default)]
pub struct Caches {
    pub topics: Vec<Store<Seen<Topic>>>,
    pub engines: Vec<Store<Seen<TopicEngine>>>,
}

/// Empties the caches when a term as leader ends, however it ends.
pub struct LeaderTerm<'a>(pub &'a watch::Sender<Caches>);

impl Drop for LeaderTerm<'_> {
    fn drop(&mut self) {
        self.0.send_replace(Caches::default());
    }
}
