//! The operator's webhook prices a dry run, so a plan and the hold cannot disagree.

use anyhow::{Context, Result, bail, ensure};
use http::header::WARNING;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::core::Request;
use serde::Serialize;
use serde_json::{Value, json};
use topics_crds::{RetentionPolicy, Topic, pricing};

use crate::manifests::{self, Files, Object, Spec};
use crate::output::{self, Output, Status};
use crate::reach::{Cluster, refusal};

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
    let (mut plans, mut has_failed) = (Vec::new(), false);
    for object in &manifests.objects {
        match plan(object, cluster)
            .await
            .with_context(|| format!("{}: {}", object.origin, object.title()))
        {
            Ok(planned) => plans.extend(planned),
            Err(error) => {
                output::warn(&error);
                has_failed = true;
            }
        }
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

async fn plan(object: &Object, cluster: &Cluster) -> Result<Option<Planned>> {
    let (client, namespace) = (cluster.client.clone(), &object.namespace);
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
        // No change of an engine removes a record.
        Spec::Engine => return Ok(None),
    };
    let live = api.get_opt(&object.name).await.map_err(refusal)?.map(|it| json!(it));
    let options = PostParams { dry_run: true, field_manager: Some(pricing::PLANNER.into()) };
    let (requests, body) = (
        Request::new(api.resource_url()),
        as_applied(&object.value, live.as_ref()).to_string().into(),
    );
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
        return Ok(Some(planned));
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
    live.iter().for_each(|live| planned.compare(live, &reply));
    Ok(Some(planned))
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
        let (mut merged, applied) = (of(live), of(&last));
        merged.retain(|name, _| !applied.contains_key(name));
        merged.extend(of(manifest));
        object["metadata"][field] = merged.into();
    }
    object
}
