//! From a TopicEngine to the objects that run it.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use topics_crds::{TopicEngine, TopicEngineSpec};

use crate::names::{
    self, CA_FILE, DIRECTORY, ENGINE_LABEL, ENGINE_PORT, MANAGED_BY, MANAGER, TLS_SECRET, USER_ID,
};

const METRICS_PORT: u16 = 9090;
const DATA_DIR: &str = "/data";
const TLS_DIR: &str = "/tls";
/// The engine drains for 10 s at most, and then flushes.
const GRACE_SECONDS: u32 = 60;

fn digest(text: &str) -> String {
    topics_protocol::policy::digest(text.as_bytes())[..16].to_owned()
}

fn owned(engine: &TopicEngine, api_version: &str, kind: &str, spec: Value) -> Value {
    let name = engine.name_any();
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "name": names::of_engine(&name),
            "labels": names::engine_labels(&name),
            // `contains` cannot see that a field was taken out of the spec; this can.
            "annotations": {"topics.dev/spec-digest": digest(&spec.to_string())},
            "ownerReferences": [engine.controller_owner_ref(&())],
        },
        "spec": spec,
    })
}

pub fn service(engine: &TopicEngine) -> Value {
    let spec = json!({
        "selector": names::engine_labels(&engine.name_any()),
        "ports": [{"name": "api", "port": ENGINE_PORT, "targetPort": "api"}],
    });
    owned(engine, "v1", "Service", spec)
}

/// It belongs to no one engine, so it has no owner.
pub fn directory() -> Value {
    let mut selector = names::engine_labels("");
    selector.remove(ENGINE_LABEL);
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": DIRECTORY, "labels": {MANAGED_BY: MANAGER}},
        "spec": {"selector": selector, "ports": [{"name": "api", "port": ENGINE_PORT, "targetPort": "api"}]},
    })
}

/// Whoever Kubernetes lets have a token of this account is that to the namespace's engines.
pub fn account(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {MANAGED_BY: MANAGER}}, "automountServiceAccountToken": false})
}

/// A StatefulSet, because it never starts a pod while the last one might still be running.
pub fn stateful_set(engine: &TopicEngine, spec: &TopicEngineSpec) -> Value {
    let name = engine.name_any();
    let (object_name, labels) = (names::of_engine(&name), names::engine_labels(&name));
    let mut pod = json!({
        "automountServiceAccountToken": false,
        // A Service named `topics` would otherwise set TOPICS_PORT.
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": {"fsGroup": USER_ID, "fsGroupChangePolicy": "OnRootMismatch"},
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "affinity": spec.affinity,
        "priorityClassName": spec.priority_class_name,
        "containers": [container(spec)],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": object_name}}, {"name": "tls", "secret": {"secretName": TLS_SECRET}}],
    });
    if let Some(fields) = pod.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let set = json!({
        "replicas": 1,
        "serviceName": object_name,
        // The ordered policy would not replace a pod that a bad spec has broken.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": pod,
        },
    });
    owned(engine, "apps/v1", "StatefulSet", set)
}

fn container(spec: &TopicEngineSpec) -> Value {
    let probe = |path, period, failures| {
        let request = json!({"path": path, "port": "api", "scheme": "HTTPS"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    json!({
        "name": "engine",
        "image": spec.image,
        "env": [
            {"name": "TOPICS_HOST", "value": "::"},
            {"name": "TOPICS_PORT", "value": ENGINE_PORT.to_string()},
            {"name": "TOPICS_METRICS_PORT", "value": METRICS_PORT.to_string()},
            {"name": "TOPICS_DATA_DIR", "value": DATA_DIR},
            {"name": "TOPICS_TLS_CERT_FILE", "value": format!("{TLS_DIR}/tls.crt")},
            {"name": "TOPICS_TLS_KEY_FILE", "value": format!("{TLS_DIR}/tls.key")},
            {"name": "TOPICS_OPERATOR_CA_FILE", "value": format!("{TLS_DIR}/{CA_FILE}")},
        ],
        "ports": [
            {"name": "api", "containerPort": ENGINE_PORT},
            {"name": "metrics", "containerPort": METRICS_PORT},
        ],
        "readinessProbe": probe("/readyz", 1, 5),
        "livenessProbe": probe("/healthz", 10, 6),
        "resources": spec.resources.clone().unwrap_or_default(),
        "securityContext": names::container_security(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": DATA_DIR}, {"name": "tls", "mountPath": TLS_DIR, "readOnly": true}],
    })
}

/// Whether `live` has everything in `wanted`. The API server adds defaults, drops empty values and
/// respells quantities (`1000m` as `1`), so resources are left to the digest.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => {
            fields.iter().all(|(name, wanted)| name == "resources" || contains(&live[name], wanted))
        }
        Value::Array(items) => {
            items.iter().enumerate().all(|(at, wanted)| contains(&live[at], wanted))
        }
        _ => live == wanted || live.is_null() && wanted == "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(spec: Value) -> Value {
        let engine = TopicEngine::new("default", serde_json::from_value(spec).unwrap());
        stateful_set(&engine, &engine.spec)
    }

    #[test]
    fn defaults_added_by_the_server_are_not_drift_but_every_real_change_is() {
        let pinned = || json!({"nodeSelector": {"disk": "nvme"}});
        let mut live = set(pinned());
        live["spec"]["revisionHistoryLimit"] = json!(10);
        assert!(contains(&live, &set(pinned())));
        assert!(!contains(&live, &set(json!({}))), "a removed field");
        let opened = json!({"nodeSelector": {"disk": "nvme"}, "openPrefixes": ["a:"]});
        assert!(contains(&live, &set(opened)), "a change of access is no restart");
        live["spec"]["replicas"] = json!(0);
        assert!(!contains(&live, &set(pinned())), "an edit behind the operator's back");
    }
}
