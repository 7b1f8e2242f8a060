//! From a pod to the JSON patch that gives it the sidecar.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use topics_crds::DEFAULT_ENGINE;

use crate::keys;
use crate::names::{self, ENGINE_LABEL};
use crate::settings::Settings;

const SIDECAR: &str = "topics-sidecar";
const KEY_VOLUME: &str = "topics-key";
const KEY_DIRECTORY: &str = "/var/run/secrets/topics.dev";
const URL_VARIABLE: &str = "TOPICS_URL";
const PORT_ANNOTATION: &str = "topics.dev/port";
const DEFAULT_PORT: u16 = 4000;
const HEALTH_PORT: u16 = 14000;

/// An error is the reason to refuse the pod. A pod that has it all gets an empty patch.
pub fn patch(pod: &Pod, namespace: &str, settings: &Settings) -> Result<Vec<Value>> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    ensure!(
        spec.host_network != Some(true),
        "a hostNetwork pod cannot have the topics sidecar: its localhost is the whole node's"
    );
    let (port, engine) = (port(pod)?, engine(pod)?);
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
        let item = json!({"key": keys::APP_KEY, "path": "key"});
        let volume =
            json!({"name": KEY_VOLUME, "secret": {"secretName": keys::SECRET, "items": [item]}});
        patch.push(prepend("/spec/volumes", spec.volumes.as_deref().unwrap_or_default(), volume));
        let sidecar = sidecar(&names::engine_url(namespace, engine), port, settings);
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

fn engine(pod: &Pod) -> Result<&str> {
    let name = pod.annotations().get(ENGINE_LABEL).map_or(DEFAULT_ENGINE, String::as_str);
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let valid = (1..=40).contains(&name.len()) && name.bytes().all(allowed);
    ensure!(valid, "annotation {ENGINE_LABEL} must be the name of a TopicEngine");
    Ok(name)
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
fn sidecar(engine_url: &str, port: u16, settings: &Settings) -> Value {
    json!({
        "name": SIDECAR,
        "image": settings.sidecar_image,
        "restartPolicy": "Always",
        "args": [
            format!("--engine={engine_url}"),
            format!("--port={port}"),
            format!("--health-port={HEALTH_PORT}"),
            format!("--key-file={KEY_DIRECTORY}/key"),
        ],
        "startupProbe": {
            "httpGet": {"path": "/healthz", "port": HEALTH_PORT},
            "periodSeconds": 1,
            "failureThreshold": 60,
        },
        "resources": settings.sidecar_resources,
        "securityContext": names::container_security(),
        "volumeMounts": [{"name": KEY_VOLUME, "mountPath": KEY_DIRECTORY, "readOnly": true}],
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
            "metadata": {"annotations": {"topics.dev/port": "4100", "topics.dev/engine": "big"}},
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

        let (init, containers) = (&pod["spec"]["initContainers"], &pod["spec"]["containers"]);
        assert_eq!(init[0]["args"][0], "--engine=http://topics-big.shop.svc:4000");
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
            (annotated("topics.dev/engine", "a.other.svc:1/"), "topics.dev/engine"),
            (listening, "uses port 4000"),
        ] {
            assert!(patch_of(&pod).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
