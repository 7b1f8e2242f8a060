//! From a pod to the JSON patch that gives it the sidecar.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceRequirements};
use serde_json::{Value, json};
use topics_protocol::policy::audience;

use super::annotations::{self, HEALTH_PORT, PORT_ANNOTATION};
use super::variables;
use crate::names::{self, CA_CONFIG_MAP, CA_FILE, DIRECTORY, SIDECAR, USER_ID};
use crate::settings::Settings;
use crate::sizing::quantity::{BYTE, Kind, MIB};
use crate::sizing::{self, Rules};

const VOLUME: &str = "topics-identity";
const MOUNT_PATH: &str = "/var/run/secrets/topics.dev";
const CA_PATH: &str = "/var/run/topics-ca";
/// The kubelet renews a token at 80% of this, so the API server can be away for 12 minutes at least.
const TOKEN_SECONDS: u32 = 3600;
const MESH_PROXIES: [&str; 2] = ["istio-proxy", "linkerd-proxy"];
/// These set up or check a mesh's redirection of traffic.
const MESH_SETUP: [&str; 4] =
    ["istio-init", "istio-validation", "linkerd-init", "linkerd-network-validator"];
/// The memory limit that leaves room for the sidecar's default buffers.
const FULL_MEMORY: u64 = 128 * MIB;

/// An error is the reason to refuse the pod. A pod that has it all gets an empty patch.
pub fn patch(pod: &Pod, namespace: &str, settings: &Settings, rules: &Rules) -> Result<Vec<Value>> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    ensure!(
        spec.host_network != Some(true),
        "a hostNetwork pod cannot have the topics sidecar: its localhost is the whole node's"
    );
    let port = annotations::port(pod)?;
    let namespaces = annotations::namespaces(pod, namespace)?;
    let init = spec.init_containers.as_deref().unwrap_or_default();

    let mut patch = Vec::new();
    for (list, containers) in [("initContainers", init), ("containers", &spec.containers)] {
        let of_app =
            containers.iter().enumerate().filter(|(_, it)| it.name != SIDECAR && !is_of_a_mesh(it));
        for (at, container) in of_app {
            check_ports(container, port)?;
            let path = format!("/spec/{list}/{at}/env");
            patch.extend(variables::patch(
                container,
                &path,
                port,
                annotations::may_edit_no_proxy(pod)?,
            ));
        }
    }
    // Last, because it moves the init containers that the operations above count on.
    if !init.iter().any(|container| container.name == SIDECAR) {
        // Two volumes, since the kubelet renews no token in one whose ConfigMap has gone.
        let authority = json!({"name": CA_CONFIG_MAP, "configMap": {"name": CA_CONFIG_MAP}});
        patch.push(insert(
            "/spec/volumes",
            spec.volumes.as_deref().unwrap_or_default(),
            0,
            authority,
        ));
        patch.push(json!({"op": "add", "path": "/spec/volumes/0", "value": volume(&namespaces)}));

        let cpu = annotations::amounts(pod, Kind::Cpu)?;
        let memory = annotations::amounts(pod, Kind::Memory)?;
        let asked = |kind| if kind == Kind::Cpu { cpu } else { memory };
        let resources = sizing::for_sidecar(spec, &settings.sidecar_resources, asked, rules);
        let mut arguments = arguments(&namespaces, port, annotations::wait_ms(pod)?, &resources);
        // Kubernetes would fill in a `$(NAME)` in an argument.
        let deliveries = annotations::deliveries(pod, port)?.into_iter();
        arguments.extend(deliveries.map(|entry| format!("--deliver={}", entry.replace('$', "$$"))));
        let sidecar = sidecar(spec, &settings.sidecar_image, &arguments, &resources);
        patch.push(insert("/spec/initContainers", init, place_among(init), sidecar));
    }
    Ok(patch)
}

fn is_of_a_mesh(container: &Container) -> bool {
    MESH_PROXIES.iter().chain(&MESH_SETUP).any(|name| *name == container.name)
}

/// Ahead of the app's init containers, but behind a mesh's proxy, which the sidecar reaches engines
/// through. A mesh that is injected later puts its proxy first by itself.
fn place_among(init: &[Container]) -> usize {
    match init.iter().position(|container| MESH_PROXIES.contains(&&*container.name)) {
        Some(proxy) => proxy + 1,
        None => init.iter().take_while(|container| is_of_a_mesh(container)).count(),
    }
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

fn insert<T>(path: &str, existing: &[T], at: usize, value: Value) -> Value {
    match existing {
        [] => json!({"op": "add", "path": path, "value": [value]}),
        _ => json!({"op": "add", "path": format!("{path}/{at}"), "value": value}),
    }
}

fn arguments(
    namespaces: &[&str],
    port: u16,
    wait_ms: Option<u64>,
    resources: &ResourceRequirements,
) -> Vec<String> {
    let place = |namespace: &&str| {
        format!("--namespace={}={MOUNT_PATH}/{namespace}", names::service_url(namespace, DIRECTORY))
    };
    let mut arguments = Vec::from_iter(namespaces.iter().map(place));
    arguments.extend([
        format!("--ca-file={CA_PATH}/{CA_FILE}"),
        format!("--port={port}"),
        format!("--health-port={HEALTH_PORT}"),
    ]);
    arguments.extend(wait_ms.map(|ms| format!("--wait-ms={ms}")));
    // With less memory it must refuse sooner, or it would be killed.
    let small_limit = Kind::Memory.among(&resources.limits).filter(|limit| *limit < FULL_MEMORY);
    arguments
        .extend(small_limit.map(|limit| format!("--buffer-bytes={}", (limit / 2).max(MIB) / BYTE)));
    arguments
}

/// A native sidecar: it listens before the app's containers start, and stops after the last.
fn sidecar(
    pod: &PodSpec,
    image: &str,
    arguments: &[String],
    resources: &ResourceRequirements,
) -> Value {
    let mut security = names::container_security();
    // It runs as the pod's user, or else as the image's, but never as root.
    if pod.security_context.as_ref().is_some_and(|it| it.run_as_user == Some(0)) {
        security["runAsUser"] = USER_ID.into();
    }
    json!({
        "name": SIDECAR,
        "image": image,
        "restartPolicy": "Always",
        "args": arguments,
        "ports": [{"name": "topics-metrics", "containerPort": HEALTH_PORT}],
        // Not over the network: a mesh would send that to its proxy, which may start only after this has passed.
        "startupProbe": {
            "exec": {"command": ["/topics-sidecar", format!("--probe={HEALTH_PORT}")]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 60,
        },
        "resources": resources,
        "securityContext": security,
        "volumeMounts": [{"name": VOLUME, "mountPath": MOUNT_PATH, "readOnly": true}, {"name": CA_CONFIG_MAP, "mountPath": CA_PATH, "readOnly": true}],
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn patch_of(pod: &Value) -> Result<Vec<Value>> {
        let flags = ["", "--namespace=n", "--name=n", "--engine-defaults={}", "--sidecar-image=i"];
        patch(
            &serde_json::from_value(pod.clone()).unwrap(),
            "shop",
            &Settings::parse_from(flags),
            &Rules::default(),
        )
    }

    fn injected(mut pod: Value) -> Value {
        let operations: json_patch::Patch =
            serde_json::from_value(patch_of(&pod).unwrap().into()).unwrap();
        json_patch::patch(&mut pod, &operations).unwrap();
        pod
    }

    #[test]
    fn the_sidecar_starts_after_a_meshs_proxy_and_before_the_apps_init_containers() {
        for (names, place) in [
            (&["istio-validation", "istio-proxy", "setup"][..], 2),
            (&["linkerd-init", "linkerd-proxy"], 2),
            (&["istio-validation", "setup"], 1),
            (&["setup", "linkerd-init"], 0),
        ] {
            let init = Value::from_iter(names.iter().map(|name| json!({"name": name})));
            let pod = injected(json!({"spec": {"initContainers": init}}));
            assert_eq!(pod["spec"]["initContainers"][place]["name"], SIDECAR, "{names:?}");
        }
    }

    #[test]
    fn the_sidecar_is_given_a_user_only_where_it_would_be_root() {
        let user = |of_pod: Option<u32>| {
            let mut pod = injected(json!({"spec": {"securityContext": {"runAsUser": of_pod}}}));
            pod["spec"]["initContainers"][0]["securityContext"]["runAsUser"].take()
        };
        assert_eq!(
            [None, Some(1000), Some(0)].map(user),
            [Value::Null, Value::Null, json!(USER_ID)]
        );
    }

    #[test]
    fn the_sidecar_goes_first_every_container_gets_the_url_and_twice_adds_nothing() {
        let pod = injected(json!({
            "metadata": {"annotations": {"topics.dev/port": "4100", "topics.dev/namespaces": " bank, shop,bank,"}},
            "spec": {
                "initContainers": [{"name": "setup"}],
                "containers": [
                    {"name": "app", "env": [{"name": "A", "value": "$(TOPICS_URL)"}]},
                    {"name": "own", "env": [{"name": "TOPICS_URL", "value": "kept"}]},
                ],
            },
        }));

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
            (annotated("topics.dev/wait", "30"), "topics.dev/wait"),
            (annotated("topics.dev/wait", "6m"), "at most 5m"),
            (annotated("topics.dev/deliver", "topic: t"), "must be a list"),
            (annotated("topics.dev/deliver", "- {topic: t, port: 4000}"), "entry 1: port"),
            (
                annotated(
                    "topics.dev/deliver",
                    "- {topic: t, port: 80}\r\n- {topic: t, port: 80, timeout: 5}",
                ),
                "entry 2: timeout",
            ),
            (annotated("topics.dev/cpu-limit", "fast"), "topics.dev/cpu-limit"),
            (annotated("topics.dev/memory-limit", "128m"), "at least 16Mi"),
            (listening, "uses port 4000"),
        ] {
            assert!(patch_of(&pod).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
