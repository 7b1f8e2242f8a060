//! The TopicEngine resource: an engine's pod, its volume, its archive and its backups.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, LocalObjectReference, PodSecurityContext, ResourceRequirements, Toleration,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ArchiveSpec, Count, DEFAULT_ARCHIVE, EngineLimits, EngineStatus, Size, names};

pub(crate) const OBJECTS_URL: &str = "^(s3|gs|az)://[^/@ ]+(/[^/]+)*/?$";
pub(crate) const SECRET_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const ORIGIN: &str = "^([*]|[a-zA-Z][-a-zA-Z0-9+.]*://[^/*, ]+/?)$";
/// The variables that the operator sets, or that would keep it from the engine, by how they begin.
const RESERVED_VARIABLES: [&str; 14] = [
    "TOPICS_ALLOWED_ORIGINS",
    "TOPICS_ARCHIVE_",
    "TOPICS_BACKUP_",
    "TOPICS_CLAIM",
    "TOPICS_DATA_DIR",
    "TOPICS_HOST",
    "TOPICS_MAX_",
    "TOPICS_MEMORY_BYTES",
    "TOPICS_METRICS_PORT",
    "TOPICS_OPERATOR_",
    "TOPICS_PORT",
    "TOPICS_PROBE_AUTH",
    "TOPICS_TAKE_OVER",
    "TOPICS_TLS_",
];
/// The labels by which the operator finds an engine's pod, and the one that would give it a sidecar.
const RESERVED_LABELS: [&str; 4] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/managed-by",
    names::ENGINE_LABEL,
    names::INJECT_LABEL,
];
const NEEDS_A_COLON: &str =
    "each needs a colon, as in room:, so that it can cover no declared topic";

/// Where and how the engine runs. What is left out comes from the chart's values.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "topics.dev",
    version = "v1alpha1",
    kind = "TopicEngine",
    namespaced,
    status = "EngineStatus"
)]
#[kube(
    doc = "One pod and one volume that hold many topics. Deleting this object keeps the volume."
)]
// The name becomes part of a Service's name, and of a label on the StatefulSet's pod.
#[kube(validation = Rule::new("self.metadata.name.matches('^[-a-z0-9]{1,40}$')")
    .message("metadata.name must be at most 40 lowercase letters, digits and dashes"))]
#[kube(validation = Rule::new("!has(self.spec.restoreFrom) || !has(self.spec.restoreFrom.time) || !has(self.spec.restoreFrom.backup)")
    .message("spec.restoreFrom takes a time in an archive or a backup, not both"))]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.node"}"#)]
#[kube(
    printcolumn = r#"{"name": "Archive", "type": "string", "jsonPath": ".status.archive.state"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicEngineSpec {
    /// The volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<StorageSpec>,

    /// The engine container's resources. The engine sizes its buffers from the memory limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,

    /// The engine pod's node selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,

    /// The engine pod's tolerations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,

    /// The engine pod's affinity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,

    /// The engine pod's priority class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,

    /// The engine pod's service account, for a cloud's identity that belongs to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SECRET_NAME))]
    pub service_account_name: Option<String>,

    /// More labels for the engine's pod. They are merged with the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_labels: Option<BTreeMap<String, String>>,

    /// More annotations for the engine's pod. They are merged with the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_annotations: Option<BTreeMap<String, String>>,

    /// The engine pod's security context. An fsGroup is added unless it has one, or is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_security_context: Option<PodSecurityContext>,

    /// The Secrets that the engine's image is pulled with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,

    /// More variables for the engine, such as HTTPS_PROXY or TOPICS_LOG. They are merged with the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Option<Vec<EnvVar>>,

    /// The web pages that may call from a browser, such as https://app.example, or * for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100), inner(length(max = 300), regex(pattern = ORIGIN)))]
    pub allowed_origins: Option<Vec<String>>,

    /// The limits on requests, and on what topics and callers share. They are merged with the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<EngineLimits>,

    /// The engine's image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,

    /// Names under which this namespace's pods may do anything, such as room:. Each holds a colon,
    /// which no Topic's name can, so that nothing made there ever touches a declared topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100), inner(length(max = 255), regex(pattern = topics_protocol::NAME_PATTERN)))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.all(it, it.contains(':'))", "message": NEEDS_A_COLON}]))]
    pub open_prefixes: Option<Vec<String>>,

    /// With Manual, a change that needs a restart waits until you delete the pod. The default is Automatic.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Automatic", "Manual"]))]
    pub update_strategy: Option<UpdateStrategy>,

    /// A continuous copy in an object store, from which the engine goes on when its node is drained or lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveSpec>,

    /// Backups on a schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupSpec>,

    /// What an empty volume is filled from. It never touches one that holds a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<RestoreSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum UpdateStrategy {
    Automatic,
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BackupSpec {
    /// Where to, as s3://bucket/path, gs://bucket/path or az://container/path.
    #[schemars(length(max = 1024), regex(pattern = OBJECTS_URL))]
    pub url: String,

    /// A Secret whose keys are AWS_, GOOGLE_ or AZURE_ variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SECRET_NAME))]
    pub secret_name: Option<String>,

    /// A cron line, in UTC. The default is every hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = r"^(@[a-z]+|[^ ]+( +[^ ]+){4,5})$"))]
    pub schedule: Option<String>,

    /// How many to keep; 0 keeps all. The default is 24.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Count>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RestoreSpec {
    /// Where from, as s3://bucket/path, gs://bucket/path or az://container/path.
    #[schemars(length(max = 1024), regex(pattern = OBJECTS_URL))]
    pub url: String,

    /// As for backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SECRET_NAME))]
    pub secret_name: Option<String>,

    /// A backup's id, or a store's for its newest. It is needed if several stores have backups there.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub backup: Option<String>,

    /// Restore the archive at that URL as it was then, such as 2027-01-05T09:30:00Z.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StorageSpec {
    /// The storage class. Once the volume holds records, a change needs an archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class_name: Option<String>,

    /// The least size of the volume, such as 100Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
}

impl TopicEngine {
    /// Its spec, with what that leaves out filled in. Under a default archive, each engine has a folder of its own.
    pub fn spec_with(&self, defaults: &TopicEngineSpec) -> TopicEngineSpec {
        let mut defaults = defaults.clone();
        defaults
            .archive
            .take_if(|_| self.annotations().get(DEFAULT_ARCHIVE).is_some_and(|it| it == "false"));
        if let Some(ArchiveSpec { url, .. }) = &mut defaults.archive {
            *url = format!(
                "{}/{}/{}",
                url.trim_end_matches('/'),
                self.namespace().unwrap_or_default(),
                self.name_any()
            );
        }
        self.spec.clone().or(defaults)
    }
}

impl TopicEngineSpec {
    /// Fills what this leaves out from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        let own = self.storage.unwrap_or_default();
        let default = defaults.storage.unwrap_or_default();
        let class_name = own.class_name.or(default.class_name);
        let size = own.size.or(default.size);
        TopicEngineSpec {
            storage: Some(StorageSpec { class_name, size }),
            resources: self.resources.or(defaults.resources),
            node_selector: self.node_selector.or(defaults.node_selector),
            tolerations: self.tolerations.or(defaults.tolerations),
            affinity: self.affinity.or(defaults.affinity),
            priority_class_name: self.priority_class_name.or(defaults.priority_class_name),
            image: self.image.or(defaults.image),
            open_prefixes: self.open_prefixes.or(defaults.open_prefixes),
            update_strategy: self.update_strategy.or(defaults.update_strategy),
            service_account_name: self.service_account_name.or(defaults.service_account_name),
            archive: self.archive.or(defaults.archive),
            backup: self.backup.or(defaults.backup),
            restore_from: self.restore_from,
            pod_labels: merge(self.pod_labels, defaults.pod_labels, merge_maps),
            pod_annotations: merge(self.pod_annotations, defaults.pod_annotations, merge_maps),
            pod_security_context: self.pod_security_context.or(defaults.pod_security_context),
            image_pull_secrets: self.image_pull_secrets.or(defaults.image_pull_secrets),
            env: merge(self.env, defaults.env, merge_variables),
            allowed_origins: self.allowed_origins.or(defaults.allowed_origins),
            limits: merge(self.limits, defaults.limits, EngineLimits::or),
        }
    }

    /// Finds what the schema cannot, and an engine would refuse to start with. A bad edit must not stop one that runs.
    pub fn check(&self) -> Result<(), String> {
        self.check_schedule()?;
        self.check_archive()?;
        self.check_pod()
    }

    /// The part of [`Self::check`] that is about limits, origins, variables and labels.
    pub fn check_pod(&self) -> Result<(), String> {
        self.limits.as_ref().map(EngineLimits::variables).transpose()?;
        for origin in self.allowed_origins.iter().flatten() {
            topics_protocol::parse_origin(origin)
                .map_err(|problem| format!("spec.allowedOrigins: {problem}"))?;
        }
        for EnvVar { name, .. } in self.env.iter().flatten() {
            if RESERVED_VARIABLES.iter().any(|start| name.starts_with(start)) {
                return Err(format!(
                    "spec.env: {name} is the operator's to set; use the spec's own field for it, such as limits"
                ));
            }
        }
        match RESERVED_LABELS
            .iter()
            .find(|label| self.pod_labels.iter().any(|all| all.contains_key(**label)))
        {
            Some(label) => Err(format!("spec.podLabels: {label} is the operator's to set")),
            None => Ok(()),
        }
    }

    /// An engine would refuse to start with a bad one.
    pub fn check_schedule(&self) -> Result<(), String> {
        let Some(line) = self.backup.as_ref().and_then(|it| it.schedule.as_ref()) else {
            return Ok(());
        };
        let next = line
            .parse::<croner::Cron>()
            .and_then(|it| it.find_next_occurrence(&chrono::Utc::now(), false));
        next.map(drop).map_err(|error| format!("spec.backup.schedule: {error}"))
    }

    /// As [`ArchiveSpec::check`], if there is an archive.
    pub fn check_archive(&self) -> Result<(), String> {
        self.archive.as_ref().map_or(Ok(()), ArchiveSpec::check)
    }

    /// The schema checks this too, but not for the chart's values.
    pub fn check_open_prefixes(&self) -> Result<(), String> {
        let has_colons = self.open_prefixes.iter().flatten().all(|prefix| prefix.contains(':'));
        if has_colons { Ok(()) } else { Err(format!("openPrefixes: {NEEDS_A_COLON}")) }
    }
}

fn merge<T>(own: Option<T>, default: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (own, default) {
        (Some(own), Some(default)) => Some(both(own, default)),
        (own, default) => own.or(default),
    }
}

fn merge_maps(
    own: BTreeMap<String, String>,
    defaults: BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    defaults.into_iter().chain(own).collect()
}

/// The defaults come first, so that the engine's own can refer to them.
fn merge_variables(own: Vec<EnvVar>, mut defaults: Vec<EnvVar>) -> Vec<EnvVar> {
    defaults.retain(|default| own.iter().all(|variable| variable.name != default.name));
    [defaults, own].concat()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn labels_variables_and_limits_are_merged_with_the_defaults() {
        let spec = |word: &str, limit: &str| -> TopicEngineSpec {
            let env = json!([{"name": "both", "value": word}, {"name": word}]);
            let limits = json!({"maxTopics": word.len(), limit: 5});
            from_value(json!({"podLabels": {"both": word, word: ""}, "env": env, "limits": limits}))
                .unwrap()
        };
        let merged = spec("own", "maxTagBytes").or(spec("chart", "maxGroups"));
        assert_eq!(json!(merged.pod_labels), json!({"both": "own", "own": "", "chart": ""}));
        assert_eq!(
            json!(merged.env),
            json!([{"name": "chart"}, {"name": "both", "value": "own"}, {"name": "own"}])
        );
        assert_eq!(
            json!(merged.limits.unwrap().variables().unwrap()),
            json!([
                ["TOPICS_MAX_TAG_BYTES", 5],
                ["TOPICS_MAX_TOPICS", 3],
                ["TOPICS_MAX_GROUPS", 5]
            ])
        );
    }

    #[test]
    fn what_would_stop_an_engine_is_refused_by_field() {
        for (spec, start) in [
            (
                json!({"limits": {"maxRecordBytes": 0}}),
                "spec.limits.maxRecordBytes: it must be from 1",
            ),
            (json!({"limits": {"maxBodyBytes": "2Gi"}}), "spec.limits.maxBodyBytes"),
            (json!({"allowedOrigins": ["app.example"]}), "spec.allowedOrigins"),
            (
                json!({"env": [{"name": "TOPICS_DATA_DIR", "value": "/tmp"}]}),
                "spec.env: TOPICS_DATA_DIR",
            ),
            (json!({"podLabels": {"topics.dev/inject": "true"}}), "spec.podLabels"),
        ] {
            let problem = from_value::<TopicEngineSpec>(spec).unwrap().check().unwrap_err();
            assert!(problem.starts_with(start), "{problem}");
        }
    }

    #[test]
    fn a_default_archive_gives_each_engine_a_folder_unless_it_has_its_own_or_declines() {
        let defaults = from_value(json!({"archive": {"url": "s3://all/topics/"}})).unwrap();
        let url = |annotations, spec| {
            let metadata = json!({"namespace": "shop", "name": "big", "annotations": annotations});
            let engine: TopicEngine =
                from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
            engine.spec_with(&defaults).archive.map(|archive| archive.url)
        };
        assert_eq!(url(json!({}), json!({})).unwrap(), "s3://all/topics/shop/big");
        assert_eq!(url(json!({}), json!({"archive": {"url": "gs://own"}})).unwrap(), "gs://own");
        assert_eq!(url(json!({DEFAULT_ARCHIVE: "false"}), json!({})), None);
    }
}
