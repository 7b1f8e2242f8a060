//! From a TopicEngine to the objects that run it.

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use topics_crds::{Period, TopicEngine, TopicEngineSpec, UpdateStrategy};

use crate::names::{
    self, CA_FILE, DIRECTORY, ENGINE_LABEL, ENGINE_PORT, INJECT_LABEL, MANAGED_BY, MANAGER,
    TLS_SECRET, USER_ID,
};
use crate::settings::Settings;

pub const BACKUP_CREDENTIALS: &str = "/credentials/backup";
pub const RESTORE_CREDENTIALS: &str = "/credentials/restore";
const ARCHIVE_CREDENTIALS: &str = "/credentials/archive";
const METRICS_PORT: u16 = 9090;
const DATA_DIR: &str = "/data";
const TLS_DIR: &str = "/tls";
/// The engine drains for 10 s at most, flushes, and then gives its archive 40 s at most.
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
        // The operator has to reach an engine that has no store yet. That one refuses all others.
        "publishNotReadyAddresses": true,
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

/// Each volume's name, source and path. A Secret of credentials that is missing stops only what needs it.
fn mounts(claim: &str, spec: &TopicEngineSpec) -> Vec<(&'static str, Value, &'static str)> {
    let secret = |name: &String| json!({"secret": {"secretName": name, "optional": true}});
    let backup = spec.backup.as_ref().and_then(|it| it.secret_name.as_ref());
    let restore = spec.restore_from.as_ref().and_then(|it| it.secret_name.as_ref());
    let mut mounts = vec![
        ("data", json!({"persistentVolumeClaim": {"claimName": claim}}), DATA_DIR),
        ("tls", json!({"secret": {"secretName": TLS_SECRET}}), TLS_DIR),
    ];
    let archive = spec.archive.as_ref().and_then(|it| it.secret_name.as_ref());
    mounts.extend(archive.map(|it| ("archive", secret(it), ARCHIVE_CREDENTIALS)));
    mounts.extend(backup.map(|it| ("backup", secret(it), BACKUP_CREDENTIALS)));
    mounts.extend(restore.map(|it| ("restore", secret(it), RESTORE_CREDENTIALS)));
    mounts
}

fn variables(spec: &TopicEngineSpec, seat: &Seat<'_>) -> Vec<Value> {
    let mut all = vec![
        ("HOST", Some("::".into())),
        ("PORT", Some(ENGINE_PORT.to_string())),
        ("METRICS_PORT", Some(METRICS_PORT.to_string())),
        ("DATA_DIR", Some(DATA_DIR.into())),
        ("TLS_CERT_FILE", Some(format!("{TLS_DIR}/tls.crt"))),
        ("TLS_KEY_FILE", Some(format!("{TLS_DIR}/tls.key"))),
        ("OPERATOR_CA_FILE", Some(format!("{TLS_DIR}/{CA_FILE}"))),
    ];
    if let Some(archive) = &spec.archive {
        let ms = |period: &Option<Period>| Some(period.as_ref()?.to_ms().ok()?.to_string());
        all.extend([
            ("CLAIM", Some(seat.claim.into())),
            (
                "ARCHIVE_OWNER",
                u64::from_str_radix(&digest(seat.owner), 16).ok().map(|it| it.to_string()),
            ),
            ("ARCHIVE_URL", Some(archive.url.clone())),
            ("ARCHIVE_CREDENTIALS_DIR", Some(ARCHIVE_CREDENTIALS.into())),
            ("ARCHIVE_SHIP_EVERY_MS", ms(&archive.ship_every)),
            ("ARCHIVE_HISTORY_MS", ms(&archive.history)),
            ("ARCHIVE_OFFLOAD_AFTER_MS", ms(&archive.offload_after)),
            ("ARCHIVE_FAILOVER", archive.fails_over_by_itself().then(|| "automatic".into())),
        ]);
    }
    if let Some(backup) = &spec.backup {
        all.extend([
            ("BACKUP_URL", Some(backup.url.clone())),
            ("BACKUP_SCHEDULE", backup.schedule.clone()),
            ("BACKUP_KEEP", backup.keep.map(|it| it.0.to_string())),
            ("BACKUP_CREDENTIALS_DIR", Some(BACKUP_CREDENTIALS.into())),
        ]);
    }
    all.into_iter()
        .filter_map(|(name, value)| {
            Some(json!({"name": format!("TOPICS_{name}"), "value": value?}))
        })
        .collect()
}

/// The claim that the pod runs on, and the node that it has left.
pub struct Seat<'a> {
    pub claim: &'a str,
    /// The TopicEngine's uid. A successor takes over unasked only what was written under the same one.
    pub owner: &'a str,
    pub left_node: Option<&'a str>,
}

/// A dead node looks ready to the scheduler for most of a minute, and may have volumes to spare.
fn affinity(spec: &TopicEngineSpec, seat: &Seat<'_>) -> Value {
    let Some(node) = seat.left_node else { return json!(spec.affinity) };
    let mut affinity = spec.affinity.clone().unwrap_or_default();
    let required = &mut affinity
        .node_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution;
    let terms = &mut required.get_or_insert_default().node_selector_terms;
    terms.resize_with(terms.len().max(1), Default::default);
    for term in terms {
        let rule = NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "NotIn".into(),
            values: Some(vec![node.into()]),
        };
        term.match_fields.get_or_insert_default().push(rule);
    }
    json!(affinity)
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
pub fn stateful_set(engine: &TopicEngine, spec: &TopicEngineSpec, seat: &Seat<'_>) -> Value {
    let name = engine.name_any();
    let object_name = names::of_engine(&name);
    let labels = names::engine_labels(&name);
    let mut volumes = Vec::new();
    let mut paths = Vec::new();
    for (name, mut volume, path) in mounts(seat.claim, spec) {
        volume["name"] = name.into();
        volumes.push(volume);
        paths.push(json!({"name": name, "mountPath": path}));
    }
    let is_manual = spec.update_strategy == Some(UpdateStrategy::Manual);
    let mut pod = json!({
        "automountServiceAccountToken": false,
        // A Service named `topics` would otherwise set TOPICS_PORT.
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": {"fsGroup": USER_ID, "fsGroupChangePolicy": "OnRootMismatch"},
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "affinity": affinity(spec, seat),
        "serviceAccountName": spec.service_account_name,
        "priorityClassName": spec.priority_class_name,
        "containers": [container(spec, seat, paths)],
        "volumes": volumes,
    });
    if let Some(fields) = pod.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let mut pod_labels = labels.clone();
    let urls = [
        spec.archive.as_ref().map(|it| &it.url),
        spec.backup.as_ref().map(|it| &it.url),
        spec.restore_from.as_ref().map(|it| &it.url),
    ];
    if spec.service_account_name.is_some()
        && urls.iter().flatten().any(|url| url.starts_with("az://"))
    {
        // Azure gives its identity only to pods that ask for it.
        pod_labels.insert("azure.workload.identity/use", "true");
    }
    let set = json!({
        "replicas": 1,
        "serviceName": object_name,
        // The ordered policy would not replace a pod that a bad spec has broken.
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": if is_manual { "OnDelete" } else { "RollingUpdate" }},
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {
                "labels": pod_labels,
                "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": METRICS_PORT.to_string()},
            },
            "spec": pod,
        },
    });
    owned(engine, "apps/v1", "StatefulSet", set)
}

fn container(spec: &TopicEngineSpec, seat: &Seat<'_>, mounts: Vec<Value>) -> Value {
    let probe = |path, period, failures| {
        let request = json!({"path": path, "port": "api", "scheme": "HTTPS"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    json!({
        "name": "engine",
        "image": spec.image,
        "env": variables(spec, seat),
        "ports": [
            {"name": "api", "containerPort": ENGINE_PORT},
            {"name": "metrics", "containerPort": METRICS_PORT},
        ],
        "readinessProbe": probe("/readyz", 1, 5),
        "livenessProbe": probe("/healthz", 10, 6),
        "resources": spec.resources.clone().unwrap_or_default(),
        "securityContext": names::container_security(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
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
        stateful_set(&engine, &engine.spec, &Seat { claim: "c", owner: "o", left_node: None })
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
