//! Pods and engines under quotas and LimitRanges, and pods' classes.

use serde_json::{Value, json};

use crate::harness::{Namespace, app_pod, one_record, resource};

fn rule(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "rule"}, "spec": spec})
}

fn both(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

fn pod_with(resources: Value) -> Value {
    let mut pod = app_pod("app");
    pod["spec"]["containers"][0]["resources"] = resources;
    pod
}

/// Checks that the label changes neither whether the pod is admitted nor its class, and returns that.
#[track_caller]
fn class(shop: &Namespace, mut pod: Value) -> String {
    let admit = |pod: &Value| {
        shop.try_kubectl(
            "create --dry-run=server -o jsonpath={.status.qosClass} -f -",
            &pod.to_string(),
        )
        .unwrap()
    };
    let labelled = admit(&pod);
    pod["metadata"]["labels"] = json!({});
    assert_eq!(admit(&pod), labelled);
    labelled
}

#[test]
#[ignore = "needs the cluster"]
fn a_pod_that_fits_without_the_label_fits_with_it_and_keeps_its_class() {
    let shop = Namespace::new("classes");
    let guaranteed = || pod_with(json!({"limits": both("100m", "64Mi")}));
    let burstable =
        || pod_with(json!({"requests": both("50m", "32Mi"), "limits": both("100m", "64Mi")}));
    let shared = || {
        let mut pod = guaranteed();
        pod["spec"]["resources"] = json!({"limits": both("100m", "64Mi")});
        pod
    };
    assert_eq!(class(&shop, app_pod("app")), "BestEffort");
    let all_fit = || {
        assert_eq!(
            [guaranteed(), burstable()].map(|pod| class(&shop, pod)),
            ["Guaranteed", "Burstable"]
        )
    };
    all_fit();
    assert_eq!(class(&shop, shared()), "Guaranteed");

    shop.apply(rule(
        "LimitRange",
        json!({"limits": [{"type": "Container", "default": both("4", "4Gi")}]}),
    ));
    assert_eq!(class(&shop, shared()), "Guaranteed");
    shop.apply(rule(
        "ResourceQuota",
        json!({"hard": {"limits.cpu": "180m", "limits.memory": "128Mi"}}),
    ));
    shop.kubectl("wait --for jsonpath={.status.used} resourcequota/rule");
    all_fit();
    shop.kubectl("delete limitrange/rule");
    all_fit();
    let bounds = json!({"type": "Container", "min": both("30m", "32Mi"), "max": both("1", "64Mi"), "maxLimitRequestRatio": both("2", "2")});
    shop.apply(rule("LimitRange", json!({"limits": [bounds]})));
    all_fit();

    shop.start(guaranteed());
    let sidecar = shop.get("pod/app")["spec"]["initContainers"][0].take();
    assert_eq!(sidecar["resources"]["limits"], both("40m", "64Mi"));
    assert!(sidecar["args"].to_string().contains("--buffer-bytes=33554432"));
}

#[test]
#[ignore = "needs the cluster"]
fn an_engine_is_fitted_to_its_namespace_and_a_refusal_that_remains_is_quoted() {
    let shop = Namespace::new("quota");
    let quota = |pods: &str| {
        shop.apply(rule("ResourceQuota", json!({"hard": {"limits.cpu": "4", "pods": pods}})))
    };
    let bounds =
        json!({"type": "Container", "min": {"memory": "300Mi"}, "max": {"memory": "512Mi"}});
    shop.apply(rule("LimitRange", json!({"limits": [bounds]})));
    quota("5");
    shop.apply_topic("t", json!({}));
    let resources = shop.get("pod/topics-default-0")["spec"]["containers"][0]["resources"].take();
    assert_eq!(resources, json!({"requests": both("100m", "300Mi"), "limits": both("1", "512Mi")}));
    shop.start(pod_with(json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "100m"}})));
    shop.call("t", Some(one_record())).unwrap();

    quota("1");
    shop.kubectl("delete pod/topics-default-0");
    assert!(
        shop.until("topicengine/default", "Stalled", "PodRefused")
            .contains("exceeded quota: rule, requested: pods=1")
    );
    assert!(shop.until("topic/t", "Stalled", "EngineNotReady").contains("exceeded quota"));
    quota("5");
    shop.until("topicengine/default", "Ready", "Serving");
    assert_eq!(shop.get("pod/topics-default-0")["spec"]["containers"][0]["resources"], resources);

    shop.apply(resource(
        "TopicEngine",
        "default",
        json!({"resources": {"limits": {"memory": "1Gi"}}}),
    ));
    assert!(
        shop.until("topicengine/default", "Stalled", "PodRefused")
            .contains("maximum memory usage per Container is 512Mi")
    );
}
