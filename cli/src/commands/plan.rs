//! The operator's webhook prices a dry run, so a plan and the hold cannot disagree.

use anyhow::{Context, Result, bail, ensure};
use http::header::WARNING;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::core::Request;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topics_crds::{RetentionPolicy, Topic, TopicEngine, TopicEngineSpec, pricing};
use topics_protocol::Durability;

use crate::manifests::{self, Files, Object, Spec};
use crate::output::{self, Output, Status};
use crate::reach::{Cluster, Engine, Role, refusal};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Serialize)]
struct Planned {
    object: String,
    /// `new`, `changed` or `unchanged`.
    change: &'static str,
    destroys: bool,
    notes: Vec<String>,
}

pub async fn run(files: &Files, cluster: &Cluster, output: Output) -> Result<Status> {
    let manifests = manifests::read(files, &cluster.namespace).or_fail()?;
    let mut plans = Vec::new();
    let mut has_failed = false;
    for object in &manifests.objects {
        match plan(object, cluster)
            .await
            .with_context(|| format!("{}: {}", object.origin, object.title()))
        {
            Ok(planned) => plans.push(planned),
            Err(error) => {
                output::warn(&error);
                has_failed = true;
            }
        }
    }
    // A policy may come to cover a Topic only through the other's change.
    let is_changed = |kind, least| {
        plans
            .iter()
            .any(|it| it.object.starts_with(kind) && (it.change == "changed" || it.change == least))
    };
    if is_changed("RetentionPolicy ", "new") && is_changed("Topic ", "changed") {
        output::note(
            "error: policies and Topics are priced apart, and both change here, so together they may cost more; apply one kind first",
        );
        has_failed = true;
    }
    let destroys = plans.iter().any(|it| it.destroys);
    output.show(&json!({"items": plans}), || {
        let lines = plans.iter().flat_map(|it| {
            let notes = it.notes.iter().map(|note| format!("  {note}"));
            [format!("{}: {}", it.object, it.change)].into_iter().chain(notes)
        });
        lines
            .chain((!destroys && !has_failed).then(|| "Nothing would be destroyed.".into()))
            .collect()
    })?;
    Ok(if destroys && !has_failed { Status::WouldDestroy } else { Status::failed_if(has_failed) })
}

async fn plan(object: &Object, cluster: &Cluster) -> Result<Planned> {
    let client = cluster.client.clone();
    let namespace = &object.namespace;
    let (api, title) = match object.spec {
        Spec::Topic(..) => {
            ensure!(
                !cluster.is_namespace_given || *namespace == cluster.namespace,
                "it is of namespace {namespace}, not {}",
                cluster.namespace
            );
            let resource = ApiResource::erase::<Topic>(&());
            (
                Api::<DynamicObject>::namespaced_with(client, namespace, &resource),
                format!("Topic {namespace}/{}", object.name),
            )
        }
        Spec::Policy => {
            (Api::all_with(client, &ApiResource::erase::<RetentionPolicy>(&())), object.title())
        }
        Spec::Engine => return plan_engine(object, cluster).await,
    };
    let live = api.get_opt(&object.name).await.map_err(refusal)?.map(|it| json!(it));
    let options = PostParams { dry_run: true, field_manager: Some(pricing::PLANNER.into()) };
    let requests = Request::new(api.resource_url());
    let body = as_applied(&object.value, live.as_ref()).to_string().into();
    let request = match live {
        Some(_) => requests.replace(&object.name, &options, body)?,
        None => requests.create(&options, body)?,
    };
    let (head, body) =
        cluster.client.send(request.map(Into::into)).await.map_err(refusal)?.into_parts();
    let reply: Value =
        serde_json::from_slice(&body.collect_bytes().await.map_err(refusal)?).unwrap_or_default();
    let mut planned = Planned { object: title, change: "new", destroys: false, notes: Vec::new() };
    if head.status == 404 && reply["details"]["kind"] == "namespaces" {
        return Ok(planned);
    }
    ensure!(
        head.status.is_success(),
        "{}",
        reply["message"].as_str().unwrap_or(head.status.as_str())
    );

    // Each is `299 - "text"`, with the text quoted as in JSON.
    let texts =
        head.headers.get_all(WARNING).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
    planned.notes =
        texts.filter_map(|it| serde_json::from_str(&it[it.find('"')?..]).ok()).collect();
    let price = planned
        .notes
        .extract_if(.., |it| [pricing::HARMLESS, pricing::DESTROYS].contains(&it.as_str()))
        .next();
    let Some(price) = price else {
        bail!(
            "its cost is not known: the operator or the topic's engine did not answer, or the namespace is not served"
        );
    };
    planned.destroys = price == pricing::DESTROYS;
    planned.notes.extend(object.has_null_access.then(|| manifests::NULL_ACCESS.into()));
    live.iter().for_each(|live| planned.compare(live, &reply));
    Ok(planned)
}

/// Most changes of an engine restart it, and so empty its `ephemeral` topics.
async fn plan_engine(object: &Object, cluster: &Cluster) -> Result<Planned> {
    let namespace = &object.namespace;
    let name = &object.name;
    let mut planned = Planned {
        object: format!("TopicEngine {namespace}/{name}"),
        change: "new",
        destroys: false,
        notes: Vec::new(),
    };
    let api = Api::<TopicEngine>::namespaced(cluster.client.clone(), namespace);
    let Some(live) = api.get_opt(name).await.map_err(refusal)? else { return Ok(planned) };
    let wanted = Option::<TopicEngineSpec>::deserialize(&object.value["spec"])?.unwrap_or_default();
    planned.change = if wanted == live.spec { "unchanged" } else { "changed" };
    let of_pod = |spec: &TopicEngineSpec| {
        let mut spec = spec.clone();
        spec.storage = Default::default();
        spec.open_prefixes = Default::default();
        spec.update_strategy = Default::default();
        spec
    };
    if of_pod(&wanted) != of_pod(&live.spec) {
        planned.notes.push("it needs a restart".into());
        let engine = Engine::of(cluster.client.clone(), live, Role::Viewer);
        for topic in engine.topics().await? {
            let state = engine.state(&topic).await?;
            if state.config.durability == Durability::Ephemeral && state.count > 0 {
                planned.notes.push(format!(
                    "not held: that would destroy the {} records of ephemeral topic {topic}",
                    state.count
                ));
                planned.destroys = true;
            }
        }
    }
    Ok(planned)
}

impl Planned {
    fn compare(&mut self, live: &Value, reply: &Value) {
        let is_same =
            ["/spec", "/metadata/labels"].iter().all(|it| live.pointer(it) == reply.pointer(it));
        self.change = if is_same { "unchanged" } else { "changed" };
        let groups = |it: &Value| {
            Vec::from_iter(
                it["spec"]["groups"].as_array().into_iter().flatten().map(|it| it["name"].clone()),
            )
        };
        let kept = groups(reply);
        for gone in groups(live).iter().filter(|it| !kept.contains(it)) {
            self.notes.push(format!("not held: group {gone} and its cursor would be forgotten"));
            self.destroys = true;
        }
    }
}

/// The manifest's spec, with the metadata that `kubectl apply` would leave.
fn as_applied(manifest: &Value, live: Option<&Value>) -> Value {
    let Some(live) = live else { return manifest.clone() };
    let last = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last: Value = last.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let mut object = manifest.clone();
    object["metadata"] = live["metadata"].clone();
    for field in ["labels", "annotations"] {
        let of = |it: &Value| it["metadata"][field].as_object().cloned().unwrap_or_default();
        let mut merged = of(live);
        let applied = of(&last);
        merged.retain(|name, _| !applied.contains_key(name));
        merged.extend(of(manifest));
        object["metadata"][field] = merged.into();
    }
    object
}
