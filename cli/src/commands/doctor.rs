//! `doctor`: looks over a namespace, and grades what it finds.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{ListParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde_json::json;
use topics_crds::names::{self, ENGINE_LABEL, INJECT_LABEL, SIDECAR};
use topics_crds::{RetentionPolicy, Topic, TopicEngine};

use super::list::Everywhere;
use crate::output::{Output, Status, table};
use crate::reach::{Cluster, refusal};

const OLDEST_MINOR: u32 = 30;
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
    /// The check could not be made, as for lack of a right.
    Unknown,
}

type Findings = Vec<(Grade, String)>;

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    grade: Grade,
    message: String,
}

pub async fn run(
    Everywhere { all_namespaces: everywhere }: Everywhere,
    cluster: &Cluster,
    output: Output,
) -> Result<Status> {
    let checks = [
        ("version", Ok(version(cluster).await?)),
        ("webhook", webhook(cluster).await),
        ("storage", storage(cluster, everywhere).await),
        ("resources", resources(cluster, everywhere).await),
        ("policies", policies(cluster).await),
        ("sidecars", sidecars(cluster, everywhere).await),
    ];
    let mut findings = Vec::new();
    for (check, found) in checks {
        let found = found.unwrap_or_else(|error| vec![(Grade::Unknown, format!("{error:#}"))]);
        findings.extend(found.into_iter().map(|(grade, message)| Finding {
            check,
            grade,
            message,
        }));
    }
    let row = |it: &Finding| {
        vec![format!("{:?}", it.grade).to_lowercase(), it.check.into(), it.message.clone()]
    };
    output.items(&findings, None, || table(findings.iter().map(row)))?;
    Ok(Status::failed_if(
        findings.iter().any(|it| matches!(it.grade, Grade::Failed | Grade::Unknown)),
    ))
}

fn title(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

fn or_ok(findings: Findings, message: String) -> Findings {
    if findings.is_empty() { vec![(Grade::Ok, message)] } else { findings }
}

async fn version(cluster: &Cluster) -> Result<Findings> {
    let version = cluster.client.apiserver_version().await.map_err(refusal)?;
    // Some providers write 30+.
    let minor: u32 = version
        .minor
        .trim_end_matches('+')
        .parse()
        .context("the cluster's version cannot be read")?;
    Ok(vec![if minor >= OLDEST_MINOR {
        (Grade::Ok, format!("Kubernetes {}", version.git_version))
    } else {
        (
            Grade::Failed,
            format!("Kubernetes {} is older than 1.{OLDEST_MINOR}", version.git_version),
        )
    }])
}

fn has_sidecar(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|it| it.init_containers.iter().flatten()).any(|it| it.name == SIDECAR)
}

/// A dry run goes the whole way: the API server, its trust in the operator, and the operator.
async fn webhook(cluster: &Cluster) -> Result<Findings> {
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = serde_json::from_value(json!({
        "metadata": {"generateName": "topics-doctor-", "labels": {INJECT_LABEL: "true"}},
        "spec": {"containers": [{"name": "app", "image": "app", "securityContext": security}]},
    }))?;
    let dry_run = PostParams { dry_run: true, field_manager: None };
    let namespace = &cluster.namespace;
    Ok(vec![match cluster.api::<Pod>().create(&dry_run, &pod).await {
        Ok(pod) if has_sidecar(&pod) => {
            (Grade::Ok, format!("a labelled pod in {namespace} gets the sidecar"))
        }
        Ok(_) => (
            Grade::Failed,
            format!(
                "a labelled pod in {namespace} gets no sidecar; install the chart, or add the namespace to its watchNamespaces"
            ),
        ),
        Err(kube::Error::Api(status)) if status.message.contains("inject.topics.dev") => (
            Grade::Failed,
            format!("no labelled pod can start; see the operator's pods: {}", status.message),
        ),
        Err(error) => return Err(refusal(error)),
    }])
}

async fn storage(cluster: &Cluster, everywhere: bool) -> Result<Findings> {
    let classes = Api::<StorageClass>::all(cluster.client.clone())
        .list(&ListParams::default())
        .await
        .map_err(refusal)?
        .items;
    let engines = cluster.list::<TopicEngine>(everywhere).await?;
    let mut findings = Findings::new();
    for engine in &engines {
        let claims = Api::<PersistentVolumeClaim>::namespaced(
            cluster.client.clone(),
            &engine.namespace().unwrap_or_default(),
        );
        let details = engine.status.clone().unwrap_or_default().details;
        let has_copy =
            details.archive.is_some() || details.is_backed_up || engine.spec.backup.is_some();
        let claim = claims
            .get_opt(&details.claim.unwrap_or(names::of_engine(&engine.name_any())))
            .await
            .map_err(refusal)?
            .and_then(|it| it.spec);
        let engine = title(engine);
        let Some(claim) = claim else {
            findings.push((
                Grade::Failed,
                format!("TopicEngine {engine} has no claim; its status says why"),
            ));
            continue;
        };
        let class = claim.storage_class_name.unwrap_or_default();
        let Some(volume) = claim.volume_name else {
            let exists = classes.iter().any(|it| it.name_any() == class);
            let cause = if exists {
                "; see its claim's events".into()
            } else {
                format!(", and there is no storage class {class:?}")
            };
            findings.push((Grade::Failed, format!("TopicEngine {engine} has no volume{cause}")));
            continue;
        };
        let found = Api::<PersistentVolume>::all(cluster.client.clone())
            .get(&volume)
            .await
            .map_err(refusal)?;
        if let Some((_, node)) = names::only_node_of(&found).filter(|_| !has_copy) {
            findings.push((Grade::Warning, format!("TopicEngine {engine} has neither an archive nor a backup, so its records go with node {node}; set spec.archive")));
        }
        let spec = found.spec;
        findings.push(match spec.and_then(|it| it.persistent_volume_reclaim_policy).unwrap_or_default().as_str() {
            "Retain" => (Grade::Ok, format!("TopicEngine {engine} is on class {class}, and its volume outlives its claim")),
            policy => (Grade::Warning, format!("TopicEngine {engine}: volume {volume} has the reclaim policy {policy}, so deleting the namespace destroys its data; set it to Retain")),
        });
    }
    if engines.is_empty() {
        findings.push(match classes.iter().find(|it| it.annotations().get(DEFAULT_CLASS).is_some_and(|it| it == "true")) {
            Some(class) if class.reclaim_policy.as_deref() == Some("Retain") => (Grade::Ok, format!("the default class is {}", class.name_any())),
            Some(class) => (Grade::Warning, format!("the default class {} deletes a volume with its claim; prefer one whose reclaim policy is Retain", class.name_any())),
            None => (Grade::Warning, "there is no default storage class, so the chart or each TopicEngine has to name one".into()),
        });
    }
    Ok(findings)
}

/// An engine that is not ready serves nobody. Anything else fails only if it needs someone to act.
fn unready<D, K: Resource<DynamicType = ()>>(
    object: &K,
    status: Option<&topics_crds::Status<D>>,
) -> Option<(Grade, String)> {
    let what = format!("{} {}", K::kind(&()), title(object));
    let status = status.filter(|it| Some(it.observed_generation) == object.meta().generation);
    let Some((status, ready)) = status.and_then(|it| Some((it, it.summary()?))) else {
        return Some((
            Grade::Failed,
            format!("{what} has a change that the operator has not seen"),
        ));
    };
    let is_down = K::kind(&()) == "TopicEngine" && status.is("Reconciling");
    let grade = if status.is("Stalled") || is_down { Grade::Failed } else { Grade::Warning };
    (ready.status != "True")
        .then(|| (grade, format!("{what} is {}: {}", ready.reason, ready.message)))
}

async fn policies(cluster: &Cluster) -> Result<Findings> {
    let all = Api::<RetentionPolicy>::all(cluster.client.clone())
        .list(&ListParams::default())
        .await
        .map_err(refusal)?
        .items;
    // One that is held shows on the Topics that hold it.
    let unsound = all.iter().filter_map(|it| {
        Some((
            Grade::Warning,
            format!("RetentionPolicy {} has no effect: {}", it.name_any(), it.terms().err()?),
        ))
    });
    Ok(or_ok(unsound.collect(), format!("every RetentionPolicy ({}) is sound", all.len())))
}

async fn resources(cluster: &Cluster, everywhere: bool) -> Result<Findings> {
    let engines = cluster.list::<TopicEngine>(everywhere).await?;
    let topics = cluster.list::<Topic>(everywhere).await?;
    let mut findings = Findings::new();
    for engine in &engines {
        let what = format!("TopicEngine {}", title(engine));
        let warnings = engine.status.iter().flat_map(|it| &it.details.warnings);
        findings.extend(warnings.map(|it| (Grade::Warning, format!("{what}: {it}"))));
        let damaged = engine.status.iter().flat_map(|it| &it.details.damaged_topics);
        findings.extend(damaged.map(|topic| {
            (Grade::Failed, format!("{what}: reads of topic {topic:?} fail until it is repaired"))
        }));
        let old_claims = engine.status.iter().flat_map(|it| &it.details.old_claims);
        findings.extend(old_claims.map(|claim| {
            (Grade::Warning, format!("{what}: a failover left claim {claim}, which may hold records that were never shipped; delete it once you have exported them, or its node has gone for good"))
        }));
        findings.extend(unready(engine, engine.status.as_ref()));
    }
    for topic in &topics {
        findings.extend(unready(topic, topic.status.as_ref()));
        findings.extend(
            topic
                .spec
                .warnings()
                .iter()
                .map(|it| (Grade::Warning, format!("Topic {}: {it}", title(topic)))),
        );
    }
    Ok(or_ok(
        findings,
        format!("every TopicEngine ({}) and Topic ({}) is ready", engines.len(), topics.len()),
    ))
}

async fn sidecars(cluster: &Cluster, everywhere: bool) -> Result<Findings> {
    let mut granted = BTreeSet::new();
    for topic in cluster.list::<Topic>(everywhere).await? {
        let rules = topic.spec.rules(&topic.namespace().unwrap_or_default());
        granted
            .extend(rules.into_iter().filter_map(|it| Some((it.namespace, it.service_account?))));
    }
    let mut pods = cluster.list::<Pod>(everywhere).await?;
    pods.retain(|it| {
        !matches!(
            it.status.as_ref().and_then(|it| it.phase.as_deref()),
            Some("Succeeded" | "Failed")
        )
    });
    let lack = |pod: &Pod| {
        let account = (pod.namespace()?, pod.spec.as_ref()?.service_account_name.clone()?);
        let (grade, advice) = match pod.labels().get(INJECT_LABEL).map(String::as_str) {
            Some("true") => (
                Grade::Failed,
                "it was labelled late, or started with no webhook; replace it".into(),
            ),
            Some("false") => return None,
            Some(other) => {
                (Grade::Warning, format!("its label {INJECT_LABEL} is {other:?}, not \"true\""))
            }
            None if granted.contains(&account) && !pod.labels().contains_key(ENGINE_LABEL) => (
                Grade::Warning,
                format!("a Topic grants its account access, but it lacks the label {INJECT_LABEL}"),
            ),
            None => return None,
        };
        Some((grade, format!("pod {} has no sidecar: {advice}", title(pod))))
    };
    let (with, without): (Vec<_>, Vec<_>) = pods.iter().partition(|it| has_sidecar(it));
    Ok(or_ok(
        without.into_iter().filter_map(lack).collect(),
        format!("every pod that should have one does ({})", with.len()),
    ))
}
