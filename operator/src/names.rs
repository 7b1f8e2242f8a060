//! The names and constants that the engine's objects, the sidecar and the controllers agree on.

use std::collections::BTreeMap;

use serde_json::{Value, json};
pub use topics_crds::names::*;

pub const MANAGER: &str = "topics-operator";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The Service in front of all of a namespace's engines. No engine's own can have this name.
pub const DIRECTORY: &str = "topic-directory";
/// The Secret with the certificate of a namespace's engines.
pub const TLS_SECRET: &str = "topics-tls";
/// The ConfigMap with the id of each engine's store. It outlives TopicEngines and claims.
pub const STORES: &str = "topics-stores";
/// The user in our images.
pub const USER_ID: u32 = 65532;

pub fn engine_labels(engine: &str) -> BTreeMap<&'static str, &str> {
    [("app.kubernetes.io/name", "topics-engine"), (MANAGED_BY, MANAGER), (ENGINE_LABEL, engine)]
        .into()
}

/// Meets the `restricted` Pod Security level, whatever the pod around it says. It names no user: the
/// images have one, and OpenShift refuses any but its own choice.
pub fn container_security() -> Value {
    json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}
