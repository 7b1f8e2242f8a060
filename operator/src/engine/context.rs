//! What the TopicEngine controller works with.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::succession::Nodes;
use crate::cluster::Cluster;
use crate::settings::Settings;
use crate::trust::Trust;

pub struct Context {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub trust: Arc<Trust>,
    pub nodes: Nodes,
    /// By uid, a digest of each object that a cluster's policy altered as it was applied, as by rewriting
    /// an image. While the object stays like that, applying it again would only be altered again.
    pub admitted: Cache<Option<String>, String>,
}

impl Context {
    pub fn new(cluster: Cluster, settings: Arc<Settings>, trust: Arc<Trust>) -> Self {
        const MAX_ADMITTED: usize = 10_000;
        Context {
            cluster,
            settings,
            trust,
            nodes: Nodes::default(),
            admitted: Cache::new(MAX_ADMITTED),
        }
    }
}
