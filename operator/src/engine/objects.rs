//! From a TopicEngine to the objects round its pod.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use topics_crds::{TopicEngine, TopicEngineSpec, UpdateStrategy};

use super::pod::{METRICS_PORT, digest};
use crate::names::{self, DIRECTORY, ENGINE_LABEL, ENGINE_PORT, INJECT_LABEL, MANAGED_BY, MANAGER};
use crate::settings::Settings;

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
        // The operator has to reach an engine that has no store yet. That one refuses all others.
        "publishNotReadyAddresses": true,
        "ports": [
            {"name": "api", "port": ENGINE_PORT, "targetPort": "api"},
            // For a scaler, which needs an address that outlives the pod.
            {"name": "metrics", "port": METRICS_PORT, "targetPort": METRICS_PORT},
        ],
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

/// Sidecars anywhere and the operator may reach the API.
pub fn network_policy(engine: &TopicEngine, settings: &Settings) -> Option<Value> {
    let peer = |namespace: Value, labels: Value| json!({"namespaceSelector": namespace, "podSelector": {"matchLabels": labels}});
    let own = json!({"matchLabels": {"kubernetes.io/metadata.name": settings.namespace}});
    let callers = [
        peer(json!({}), json!({INJECT_LABEL: "true"})),
        peer(own, json!({"app.kubernetes.io/name": settings.name})),
    ];
    let mut ingress = vec![json!({"ports": [{"port": ENGINE_PORT}], "from": callers})];
    // To Kubernetes, an empty list of peers means everyone.
    let scrapers = Some(settings.network_policy.as_ref()?).filter(|it| it.get(0).is_some());
    ingress.extend(scrapers.map(|from| json!({"ports": [{"port": METRICS_PORT}], "from": from})));
    let selector = json!({"matchLabels": names::engine_labels(&engine.name_any())});
    let spec = json!({"podSelector": selector, "policyTypes": ["Ingress"], "ingress": ingress});
    Some(owned(engine, "networking.k8s.io/v1", "NetworkPolicy", spec))
}

/// It lets no drain evict the pod.
pub fn disruption_budget(engine: &TopicEngine) -> Value {
    let selector = json!({"matchLabels": names::engine_labels(&engine.name_any())});
    owned(
        engine,
        "policy/v1",
        "PodDisruptionBudget",
        json!({"selector": selector, "minAvailable": 1}),
    )
}

/// A StatefulSet, because it never starts a pod while the last one might still be running.
pub fn stateful_set(
    engine: &TopicEngine,
    spec: &TopicEngineSpec,
    template: &Value,
    is_stopped: bool,
) -> Value {
    let name = engine.name_any();
    let is_manual = spec.update_strategy == Some(UpdateStrategy::Manual);
    let set = json!({
        "replicas": if is_stopped { 0 } else { 1 },
        "serviceName": names::of_engine(&name),
        // The ordered policy would not replace a pod that a bad spec has broken.
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": if is_manual { "OnDelete" } else { "RollingUpdate" }},
        "selector": {"matchLabels": names::engine_labels(&name)},
        "template": template,
    });
    owned(engine, "apps/v1", "StatefulSet", set)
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
    use super::super::pod::{Seat, template};
    use super::*;

    fn set(spec: Value) -> Value {
        let engine = TopicEngine::new("default", serde_json::from_value(spec).unwrap());
        let seat = Seat { claim: "c", owner: "o", left_node: None, volume_group: 7 };
        stateful_set(&engine, &engine.spec, &template("default", &engine.spec, &seat), false)
    }

    #[test]
    fn the_pod_has_a_group_for_its_volume_unless_its_security_context_is_empty() {
        let security = |given| {
            set(json!({"podSecurityContext": given}))["spec"]["template"]["spec"]["securityContext"]
                .take()
        };
        assert_eq!(security(Value::Null), json!({"fsGroup": 7}));
        assert_eq!(security(json!({"runAsUser": 5})), json!({"runAsUser": 5, "fsGroup": 7}));
        assert_eq!(security(json!({"fsGroup": 9})), json!({"fsGroup": 9}));
        assert_eq!(security(json!({})), json!({}));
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
