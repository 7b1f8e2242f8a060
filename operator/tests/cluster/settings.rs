//! What manifests can set on an engine, a Topic and a sidecar.

use serde_json::json;
use topics_testkit::until;

use crate::harness::{Namespace, app_pod, resource};

#[test]
#[ignore = "needs the cluster"]
fn an_engines_pod_and_settings_follow_its_manifest_and_a_bad_edit_stops_nothing() {
    let shop = Namespace::with_records("settings", &[("t", json!({"idempotencyWindow": "1h"}))]);
    assert_eq!(shop.state("t")["config"]["idempotency_window_ms"], 3_600_000);
    shop.kubectl("create serviceaccount backups");
    let mut spec = json!({
        "podLabels": {"team": "payments", "sidecar.istio.io/inject": "true"},
        "podAnnotations": {"prometheus.io/scrape": "false"},
        "serviceAccountName": "backups",
        "imagePullSecrets": [{"name": "registry"}],
        "podSecurityContext": {"runAsUser": 2000, "runAsGroup": 2000},
        "env": [{"name": "TOPICS_LOG", "value": "debug"}],
        "allowedOrigins": ["https://app.example"],
        "limits": {"maxRecordBytes": "1Ki", "maxTopics": 1},
    });
    shop.apply(resource("TopicEngine", "default", spec.clone()));
    shop.until("topicengine/default", "Ready", "Serving");
    let pod = shop.get("pod/topics-default-0");
    for (pointer, expected) in [
        ("/metadata/labels/team", "payments"),
        ("/metadata/labels/sidecar.istio.io~1inject", "true"),
        ("/metadata/annotations/prometheus.io~1scrape", "false"),
        ("/metadata/annotations/linkerd.io~1inject", "disabled"),
        ("/spec/serviceAccountName", "backups"),
        ("/spec/imagePullSecrets/0/name", "registry"),
    ] {
        assert_eq!(pod.pointer(pointer).unwrap(), expected);
    }
    assert!(pod["spec"]["containers"][0]["env"].as_array().unwrap().contains(&spec["env"][0]));

    // The files were made by another user.
    let write =
        |bytes: usize| shop.call("t", Some(json!({"records": [{"data": "x".repeat(bytes)}]})));
    assert_eq!(write(10).unwrap()["first_seq"], 2);
    assert!(write(2000).unwrap_err().contains("400"));
    let from = |origin| {
        shop.shell(&format!("wget -SqO- --header 'Origin: {origin}' $TOPICS_URL/v0/topics/t 2>&1"))
            .unwrap()
            .contains("access-control-allow-origin")
    };
    assert_eq!(["https://app.example", "https://other.example"].map(from), [true, false]);
    until("the warning", || shop.warnings().contains("the limit max_topics is nearly used up"));
    shop.expect("doctor", "", 0, "max_topics");

    let process = shop.engine_process();
    spec["limits"]["maxRecordBytes"] = json!(0);
    shop.apply(resource("TopicEngine", "default", spec));
    assert!(
        shop.until("topicengine/default", "Stalled", "InvalidSpec")
            .starts_with("spec.limits.maxRecordBytes")
    );
    assert_eq!(shop.engine_process(), process);

    let endless =
        resource("Topic", "jobs", json!({"type": "queue", "queue": {"maxDeliveries": 3}}));
    assert!(
        shop.dry_run(&endless).contains("Warning: spec.queue has maxDeliveries and no deadLetter")
    );
}

#[test]
#[ignore = "needs the cluster"]
fn annotations_set_a_sidecars_resources_and_its_wait() {
    let shop = Namespace::new("annotated");
    let mut pod = app_pod("app");
    pod["metadata"]["annotations"] = json!({"topics.dev/wait": "1s", "topics.dev/cpu-request": "20m", "topics.dev/memory-limit": "256Mi"});
    shop.start(pod);
    let resources = shop.get("pod/app")["spec"]["initContainers"][0]["resources"].take();
    assert_eq!(
        resources,
        json!({"requests": {"cpu": "20m", "memory": "16Mi"}, "limits": {"memory": "256Mi"}})
    );
    shop.apply_topic("t", json!({}));
    shop.until("topic/t", "Ready", "Applied");
    until("the topic", || shop.call("t", None).is_ok());
    shop.kubectl("annotate topicengine/default topics.dev/paused=true");
    until("the pause", || shop.get("topicengine/default")["status"].to_string().contains("Paused"));
    shop.kubectl("scale statefulset/topics-default --replicas=0");
    until("the pod to go", || shop.engine_process().is_null());
    // The engine is away now, and without the annotation the answer would come after wget has given up.
    let error = shop.shell("timeout 25 wget -qO- $TOPICS_URL/v0/topics/t").unwrap_err();
    assert!(error.contains("503"), "{error}");
}

#[test]
#[ignore = "needs the cluster"]
fn order_and_protection_are_declared_and_a_step_goes_through_the_sidecar() {
    let shop = Namespace::new("steps");
    let orders = |protects| json!({"retention": {"capRecords": 2, "protectUnread": protects}, "groups": [{"name": "billing", "ordered": true, "backoff": "1s"}]});
    shop.apply_topic("orders", orders(true));
    shop.apply_topic(
        "invoices",
        json!({"type": "queue", "queue": {"fair": true, "maxBackoff": "1m"}}),
    );
    shop.start(app_pod("app"));
    let call = |path, body| shop.call(path, Some(body));
    let order = json!({"tag": "ann", "data": 1});
    call("orders", json!({"records": [order, order]})).unwrap();
    assert!(call("orders", json!({"records": [order]})).unwrap_err().contains("422"));
    assert_eq!(
        call("orders/claim", json!({"group": "billing", "node": "n", "max": 9})).unwrap()["count"],
        1
    );

    let step = |topic| json!({"group": "billing", "node": "n", "seqs": [1], "append": [{"topic": topic, "records": [{"data": 1, "delay_ms": 600_000}]}]});
    assert!(call("orders/ack", step("undeclared")).unwrap_err().contains("404"));
    call("orders/ack", step("invoices")).unwrap();
    assert!(call("orders/ack", step("invoices")).unwrap_err().contains("409"));
    let invoices = shop.state("invoices");
    assert_eq!(
        (&invoices["queue"]["scheduled"], &invoices["config"]["fair"]),
        (&json!(1), &json!(true))
    );

    // The unread record is older than this TTL, so only its protection keeps it.
    let expiring = |protects| {
        let mut spec = orders(protects);
        spec["retention"]["ttl"] = "1ms".into();
        spec
    };
    shop.apply_topic("orders", expiring(true));
    shop.apply(resource("Topic", "orders", expiring(false)));
    assert!(shop.until("topic/orders", "Stalled", "ChangeHeld").contains("protectUnread off"));
    assert_eq!(shop.state("orders")["count"], 1);
}
