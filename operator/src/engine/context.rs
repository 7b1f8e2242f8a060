//! What the TopicEngine controller works with.

use std::sync::Arc;

use super::succession::Nodes;
use crate::cluster::Cluster;
use crate::settings::Settings;
use crate::trust::Trust;

pub struct Context {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub trust: Arc<Trust>,
    pub nodes: Nodes,
}
