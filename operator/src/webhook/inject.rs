//! From a pod to the JSON patch that gives it the sidecar.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use topics_protocol::policy::audience;

use crate::names::{self, CA_CONFIG_MAP, CA_FILE, DIRECTORY, SIDECAR};
use crate::settings::Settings;

const VOLUME: &str = "topics-identity";
const MOUNT_PATH: &str = "/var/run/secrets/topics.dev";
const CA_PATH: &str = "/var/run/topics-ca";
const URL_VARIABLE: &str = "TOPICS_URL";
const PORT_ANNOTATION: &str = "topics.dev/port";
const NAMESPACES_ANNOTATION: &str = "topics.dev/namespaces";
const MAX_NAMESPACES: usize = 16;
/// The kubelet renews a token at 80% of this, so the API server can be away for 12 minutes at least.
const TOKEN_SECONDS: u32 = 3600;
const DEFAULT_PORT: u16 = 4000;
const HEALTH_PORT: u16 = 14000;

/// An error is the reason to refuse the pod. A pod that has it all gets an empty patch.
pub fn patch(pod: &Pod, namespace: &str, settings: &Settings) -> Result<Vec<Value>> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    ensure!(
        spec.host_network != Some(true),
        "a hostNetwork pod cannot have the topics sidecar: its localhost is the whole node's"
    );
    let port = port(pod)?;
    let namespaces = namespaces(pod, namespace)?;
    let init = spec.init_containers.as_deref().unwrap_or_default();
    let url = json!({"name": URL_VARIABLE, "value": format!("http://127.0.0.1:{port}")});

    let mut patch = Vec::new();
    for (list, containers) in [("initContainers", init), ("containers", &spec.containers)] {
        for (at, container) in containers.iter().enumerate().filter(|(_, it)| it.name != SIDECAR) {
            check_ports(container, port)?;
            let variables = container.env.as_deref().unwrap_or_default();
            if !variables.iter().any(|variable| variable.name == URL_VARIABLE) {
                // First, so that the container's own variables can refer to it.
                patch.push(prepend(&format!("/spec/{list}/{at}/env"), variables, url.clone()));
            }
        }
    }
    // Last, because it moves the init containers that the operations above count on.
    if !init.iter().any(|container| container.name == SIDECAR) {
        // Two volumes, since the kubelet renews no token in one whose ConfigMap has gone.
        let authority = json!({"name": CA_CONFIG_MAP, "configMap": {"name": CA_CONFIG_MAP}});
        patch.push(prepend(
            "/spec/volumes",
            spec.volumes.as_deref().unwrap_or_default(),
            authority,
        ));
        patch.push(json!({"op": "add", "path": "/spec/volumes/0", "value": volume(&namespaces)}));
        let sidecar = sidecar(&namespaces, port, settings);
        patch.push(prepend("/spec/initContainers", init, sidecar));
    }
    Ok(patch)
}

fn port(pod: &Pod) -> Result<u16> {
    let Some(text) = pod.annotations().get(PORT_ANNOTATION) else { return Ok(DEFAULT_PORT) };
    let port = text.trim().parse().ok().filter(|port| *port >= 1024 && *port != HEALTH_PORT);
    port.with_context(|| {
        format!("annotation {PORT_ANNOTATION} must be a port from 1024 to 65535 other than {HEALTH_PORT}")
    })
}

pub fn is_namespace(name: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}

fn namespaces<'a>(pod: &'a Pod, own: &'a str) -> Result<Vec<&'a str>> {
    let list = pod.annotations().get(NAMESPACES_ANNOTATION).map_or(own, String::as_str);
    let mut seen = BTreeSet::new();
    let names = Vec::from_iter(
        list.split(',').map(str::trim).filter(|it| !it.is_empty() && seen.insert(*it)),
    );
    ensure!(
        (1..=MAX_NAMESPACES).contains(&names.len()) && names.iter().all(|it| is_namespace(it)),
        "annotation {NAMESPACES_ANNOTATION} must be 1 to {MAX_NAMESPACES} namespaces, with commas between them"
    );
    Ok(names)
}

/// A token for each namespace, so that one's engine cannot use it on another's, or on Kubernetes.
fn volume(namespaces: &[&str]) -> Value {
    let token = |namespace: &&str| json!({"serviceAccountToken": {"audience": audience(namespace), "expirationSeconds": TOKEN_SECONDS, "path": namespace}});
    let sources = Vec::from_iter(namespaces.iter().map(token));
    json!({"name": VOLUME, "projected": {"sources": sources}})
}

fn check_ports(container: &Container, api_port: u16) -> Result<()> {
    let uses =
        |port: u16| container.ports.iter().flatten().any(|it| it.container_port == i32::from(port));
    let name = &container.name;
    ensure!(
        !uses(api_port),
        "container {name} uses port {api_port}; move the topics sidecar with the annotation {PORT_ANNOTATION}"
    );
    ensure!(
        !uses(HEALTH_PORT),
        "container {name} uses port {HEALTH_PORT}, which the topics sidecar needs for its probe"
    );
    Ok(())
}

fn prepend<T>(path: &str, existing: &[T], value: Value) -> Value {
    match existing {
        [] => json!({"op": "add", "path": path, "value": [value]}),
        _ => json!({"op": "add", "path": format!("{path}/0"), "value": value}),
    }
}

/// A native sidecar: it listens before any other container starts, and stops after the last.
fn sidecar(namespaces: &[&str], port: u16, settings: &Settings) -> Value {
    let place = |namespace: &&str| {
        format!("--namespace={}={MOUNT_PATH}/{namespace}", names::service_url(namespace, DIRECTORY))
    };
    let rest = [
        format!("--ca-file={CA_PATH}/{CA_FILE}"),
        format!("--port={port}"),
        format!("--health-port={HEALTH_PORT}"),
    ];
    json!({
        "name": SIDECAR,
        "image": settings.sidecar_image,
        "restartPolicy": "Always",
        "args": Vec::from_iter(namespaces.iter().map(place).chain(rest)),
        "ports": [{"name": "topics-metrics", "containerPort": HEALTH_PORT}],
        "startupProbe": {
            "httpGet": {"path": "/healthz", "port": HEALTH_PORT},
            "periodSeconds": 1,
            "failureThreshold": 60,
        },
        "resources": settings.sidecar_resources,
        "securityContext": names::container_security(),
        "volumeMounts": [{"name": VOLUME, "mountPath": MOUNT_PATH, "readOnly": true}, {"name": CA_CONFIG_MAP, "mountPath": CA_PATH, "readOnly": true}],
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn patch_of(pod: &Value) -> Result<Vec<Value>> {
        let flags = ["", "--namespace=n", "--name=n", "--engine-defaults={}", "--sidecar-image=i"];
        patch(&serde_json::from_value(pod.clone()).unwrap(), "shop", &Settings::parse_from(flags))
    }

    #[test]
    fn the_sidecar_goes_first_every_container_gets_the_url_and_twice_adds_nothing() {
        let mut pod = json!({
            "metadata": {"annotations": {"topics.dev/port": "4100", "topics.dev/namespaces": " bank, shop,bank,"}},
            "spec": {
                "initContainers": [{"name": "setup"}],
                "containers": [
                    {"name": "app", "env": [{"name": "A", "value": "$(TOPICS_URL)"}]},
                    {"name": "own", "env": [{"name": "TOPICS_URL", "value": "kept"}]},
                ],
            },
        });
        let operations: json_patch::Patch =
            serde_json::from_value(patch_of(&pod).unwrap().into()).unwrap();
        json_patch::patch(&mut pod, &operations).unwrap();

        let init = &pod["spec"]["initContainers"];
        let containers = &pod["spec"]["containers"];
        let first =
            "--namespace=https://topic-directory.bank.svc:4000=/var/run/secrets/topics.dev/bank";
        assert_eq!(init[0]["args"][0], first);
        let sources = pod["spec"]["volumes"][0]["projected"]["sources"].as_array().unwrap();
        let audiences =
            sources.iter().filter_map(|it| it["serviceAccountToken"]["audience"].as_str());
        assert_eq!(Vec::from_iter(audiences), ["topics.dev/bank", "topics.dev/shop"]);
        assert_eq!(init[1]["env"][0]["value"], "http://127.0.0.1:4100");
        assert_eq!(containers[0]["env"][0]["value"], "http://127.0.0.1:4100");
        assert_eq!(containers[1]["env"], json!([{"name": "TOPICS_URL", "value": "kept"}]));
        assert_eq!(patch_of(&pod).unwrap(), [] as [Value; 0]);
    }

    #[test]
    fn a_pod_that_cannot_work_is_refused_with_the_cause() {
        let annotated =
            |name: &str, value| json!({"metadata": {"annotations": {name: value}}, "spec": {}});
        let listening =
            json!({"spec": {"containers": [{"name": "app", "ports": [{"containerPort": 4000}]}]}});
        for (pod, cause) in [
            (json!({"spec": {"hostNetwork": true}}), "hostNetwork"),
            (annotated("topics.dev/port", "http"), "topics.dev/port"),
            (annotated("topics.dev/namespaces", "a.other.svc:1/"), "topics.dev/namespaces"),
            (annotated("topics.dev/namespaces", ""), "topics.dev/namespaces"),
            (listening, "uses port 4000"),
        ] {
            assert!(patch_of(&pod).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
