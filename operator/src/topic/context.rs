//! What the Topic controller works with. The warning webhook uses it too, to price a change.

use std::sync::Arc;

use crate::cluster::Cluster;
use crate::policy::AccessPolicies;
use crate::retention::Retention;
use crate::settings::Settings;
use crate::trust::Trust;

pub struct Context {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub trust: Arc<Trust>,
    pub retention: Arc<Retention>,
    pub access: Arc<AccessPolicies>,
}
