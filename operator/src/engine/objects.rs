//! From a TopicEngine to the objects that run it.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use topics_crds::{TopicEngine, TopicEngineSpec};

use crate::keys::{self, Keys};
use crate::names::{self, ENGINE_PORT, USER_ID};

const METRICS_PORT: u16 = 9090;
const DATA_DIR: &str = "/data";
/// The engine drains for 10 s at most, and then flushes.
const GRACE_SECONDS: u32 = 60;

fn digest(text: &str) -> String {
    keys::hex(&Sha256::digest(text)[..8])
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

/// A StatefulSet, because it never starts a pod while the last one might still be running.
pub fn stateful_set(engine: &TopicEngine, spec: &TopicEngineSpec, keys: &Keys) -> Value {
    let name = engine.name_any();
    let (object_name, labels) = (names::of_engine(&name), names::engine_labels(&name));
    // The engine reads its keys at start, so new ones have to restart it.
    let keys_digest = digest(&format!("{} {}", keys.operator, keys.app));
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
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": object_name}}],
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
            "metadata": {"labels": labels, "annotations": {"topics.dev/keys-digest": keys_digest}},
            "spec": pod,
        },
    });
    owned(engine, "apps/v1", "StatefulSet", set)
}

fn container(spec: &TopicEngineSpec) -> Value {
    let key = |name, entry| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": keys::SECRET, "key": entry}}});
    let probe = |path, period, failures| {
        let request = json!({"path": path, "port": "api"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    json!({
        "name": "engine",
        "image": spec.image,
        "env": [
            key("OPERATOR_KEY", keys::OPERATOR_KEY),
            key("APP_KEY", keys::APP_KEY),
            {"name": "TOPICS_API_KEYS", "value": "$(OPERATOR_KEY),$(APP_KEY):read+write"},
            {"name": "TOPICS_HOST", "value": "::"},
            {"name": "TOPICS_PORT", "value": ENGINE_PORT.to_string()},
            {"name": "TOPICS_METRICS_PORT", "value": METRICS_PORT.to_string()},
            {"name": "TOPICS_DATA_DIR", "value": DATA_DIR},
            // Every app in the namespace shares one key.
            {"name": "TOPICS_MAX_INFLIGHT_PER_KEY", "value": "0"},
            {"name": "TOPICS_MAX_SSE_CONNECTIONS_PER_KEY", "value": "0"},
            {"name": "TOPICS_DECLARED_ONLY", "value": "true"},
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
        "volumeMounts": [{"name": "data", "mountPath": DATA_DIR}],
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

    fn set(spec: Value, app_key: &str) -> Value {
        let engine = TopicEngine::new("default", serde_json::from_value(spec).unwrap());
        stateful_set(&engine, &engine.spec, &Keys { operator: "o".into(), app: app_key.into() })
    }

    #[test]
    fn defaults_added_by_the_server_are_not_drift_but_every_real_change_is() {
        let pinned = || json!({"nodeSelector": {"disk": "nvme"}});
        let mut live = set(pinned(), "a");
        live["spec"]["revisionHistoryLimit"] = json!(10);
        assert!(contains(&live, &set(pinned(), "a")));
        assert!(!contains(&live, &set(json!({}), "a")), "a removed field");
        assert!(!contains(&live, &set(pinned(), "b")), "a new key");
        live["spec"]["replicas"] = json!(0);
        assert!(!contains(&live, &set(pinned(), "a")), "an edit behind the operator's back");
    }
}
