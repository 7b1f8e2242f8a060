//! From a TopicEngine's spec to its pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, NodeSelectorRequirement, Pod, PodSecurityContext};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use topics_crds::{Period, TopicEngineSpec};

use crate::cluster::Cluster;
use crate::names::{self, CA_FILE, ENGINE_PORT, TLS_SECRET, USER_ID};

pub const BACKUP_CREDENTIALS: &str = "/credentials/backup";
pub const RESTORE_CREDENTIALS: &str = "/credentials/restore";
const ARCHIVE_CREDENTIALS: &str = "/credentials/archive";
pub const METRICS_PORT: u16 = 9090;
/// The container's name. A policy may add others.
pub const CONTAINER: &str = "engine";
const DATA_VOLUME: &str = "data";
const DATA_DIR: &str = "/data";
const TLS_DIR: &str = "/tls";
/// The engine drains for 10 s at most, flushes, and then gives its archive 40 s at most.
const GRACE_SECONDS: u32 = 60;
/// Where OpenShift says which groups a namespace's pods may have, as `first/count` or `first-last`.
const OPENSHIFT_RANGES: [&str; 2] =
    ["openshift.io/sa.scc.supplemental-groups", "openshift.io/sa.scc.uid-range"];

pub fn digest(text: &str) -> String {
    topics_protocol::policy::digest(text.as_bytes())[..16].to_owned()
}

pub fn claim_of(pod: &Pod) -> Option<&str> {
    let volume = pod.spec.as_ref()?.volumes.iter().flatten().find(|it| it.name == DATA_VOLUME)?;
    Some(&volume.persistent_volume_claim.as_ref()?.claim_name)
}

/// The group that is to own the volumes of a namespace's engines.
pub async fn volume_group(cluster: &Cluster, namespace: &str) -> kube::Result<i64> {
    let namespace = Api::<Namespace>::all(cluster.client.clone()).get_metadata(namespace).await?;
    let first_of = |key: &&str| {
        namespace.annotations().get(*key)?.split(['/', '-']).next()?.trim().parse().ok()
    };
    Ok(OPENSHIFT_RANGES.iter().find_map(first_of).unwrap_or(USER_ID.into()))
}

pub fn template(engine: &str, spec: &TopicEngineSpec, seat: &Seat<'_>) -> Value {
    let mut volumes = Vec::new();
    let mut paths = Vec::new();
    for (name, mut volume, path) in mounts(seat.claim, spec) {
        volume["name"] = name.into();
        volumes.push(volume);
        paths.push(json!({"name": name, "mountPath": path}));
    }
    let mut pod = json!({
        "automountServiceAccountToken": false,
        // A Service named `topics` would otherwise set TOPICS_PORT.
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": security(spec, seat),
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "affinity": affinity(spec, seat),
        "serviceAccountName": spec.service_account_name,
        "priorityClassName": spec.priority_class_name,
        "imagePullSecrets": spec.image_pull_secrets,
        "containers": [container(spec, seat, paths)],
        "volumes": volumes,
    });
    if let Some(fields) = pod.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    json!({"metadata": metadata(engine, spec), "spec": pod})
}

/// An engine stays out of any mesh unless its spec says otherwise. It has TLS of its own, and a proxy
/// could stop before the engine has given its archive the last records.
fn metadata(engine: &str, spec: &TopicEngineSpec) -> Value {
    fn pairs(map: &Option<BTreeMap<String, String>>) -> impl Iterator<Item = (&str, &str)> {
        map.iter().flatten().map(|(name, value)| (&**name, &**value))
    }
    let mut labels =
        BTreeMap::from([("sidecar.istio.io/inject", "false"), ("istio.io/dataplane-mode", "none")]);
    let urls = [
        spec.archive.as_ref().map(|it| &it.url),
        spec.backup.as_ref().map(|it| &it.url),
        spec.restore_from.as_ref().map(|it| &it.url),
    ];
    if spec.service_account_name.is_some()
        && urls.iter().flatten().any(|url| url.starts_with("az://"))
    {
        // Azure gives its identity only to pods that ask for it.
        labels.insert("azure.workload.identity/use", "true");
    }
    labels.extend(pairs(&spec.pod_labels));
    labels.extend(names::engine_labels(engine));
    let port = METRICS_PORT.to_string();
    let mut annotations = BTreeMap::from([
        ("linkerd.io/inject", "disabled"),
        ("prometheus.io/scrape", "true"),
        ("prometheus.io/port", &port),
    ]);
    annotations.extend(pairs(&spec.pod_annotations));
    json!({"labels": labels, "annotations": annotations})
}

/// At each start the kubelet gives every file to the pod's `fsGroup`, so the volume stays usable when
/// the user changes. With `OnRootMismatch` it would not, as long as the group stays the same.
fn security(spec: &TopicEngineSpec, seat: &Seat<'_>) -> PodSecurityContext {
    let mut security = spec.pod_security_context.clone().unwrap_or_default();
    if spec.pod_security_context != Some(PodSecurityContext::default()) {
        security.fs_group.get_or_insert(seat.volume_group);
    }
    security
}

/// Each volume's name, source and path. A Secret of credentials that is missing stops only what needs it.
fn mounts(claim: &str, spec: &TopicEngineSpec) -> Vec<(&'static str, Value, &'static str)> {
    let secret = |name: &String| json!({"secret": {"secretName": name, "optional": true}});
    let backup = spec.backup.as_ref().and_then(|it| it.secret_name.as_ref());
    let restore = spec.restore_from.as_ref().and_then(|it| it.secret_name.as_ref());
    let mut mounts = vec![
        (DATA_VOLUME, json!({"persistentVolumeClaim": {"claimName": claim}}), DATA_DIR),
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
    all.push(("ALLOWED_ORIGINS", spec.allowed_origins.as_ref().map(|origins| origins.join(","))));
    let settings =
        all.into_iter().filter_map(|(name, value)| Some((format!("TOPICS_{name}"), value?)));
    // The spec has been checked.
    let limits = spec.limits.iter().flat_map(|limits| limits.variables().unwrap_or_default());
    let ours = settings.chain(limits.map(|(name, value)| (name, value.to_string())));
    let given = spec.env.iter().flatten().map(|variable| json!(variable));
    ours.map(|(name, value)| json!({"name": name, "value": value})).chain(given).collect()
}

/// The claim that the pod runs on, and the node that it has left.
pub struct Seat<'a> {
    pub claim: &'a str,
    /// The TopicEngine's uid. A successor takes over unasked only what was written under the same one.
    pub owner: &'a str,
    pub left_node: Option<&'a str>,
    pub volume_group: i64,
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

fn container(spec: &TopicEngineSpec, seat: &Seat<'_>, mounts: Vec<Value>) -> Value {
    let probe = |path, period, failures| {
        let request = json!({"path": path, "port": "api", "scheme": "HTTPS"});
        json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    // An engine that has answered nothing for 20 s will not answer SIGTERM either.
    let mut liveness = probe("/healthz", 5, 4);
    liveness["terminationGracePeriodSeconds"] = 3.into();
    json!({
        "name": CONTAINER,
        "image": spec.image,
        "env": variables(spec, seat),
        "ports": [
            {"name": "api", "containerPort": ENGINE_PORT},
            {"name": "metrics", "containerPort": METRICS_PORT},
        ],
        "readinessProbe": probe("/readyz", 1, 5),
        "livenessProbe": liveness,
        "resources": spec.resources.clone().unwrap_or_default(),
        "securityContext": names::container_security(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    })
}
