//! From a Topic's manifest to its running topic, and the manifests that are refused.

use serde_json::{Value, json};
use topics_testkit::until;

use crate::argo::health;
use crate::harness::{Namespace, app_pod, inside, resource};

#[test]
#[ignore = "needs the cluster"]
fn locally_the_running_topic_follows_its_manifest_without_a_restart() {
    let shop = Namespace::new("edits");
    // The pod comes first, before there is any Topic or engine.
    shop.start(app_pod("app"));
    assert!(shop.shell("wget -qO- $TOPICS_URL/v0/ready").unwrap_err().contains("503"));
    let respelled_by_the_server =
        json!({"resources": {"limits": {"memory": "1024Mi"}, "requests": {"memory": "64Mi"}}});
    shop.apply(resource("TopicEngine", "default", respelled_by_the_server));
    shop.apply("apiVersion: topics.dev/v1alpha1\nkind: Topic\nmetadata: {name: t}");
    shop.until("topic/t", "Ready", "Applied");
    let config = || {
        let config = &shop.state("t")["config"];
        Value::from(
            ["durability", "ttl_ms", "cap_bytes", "discard"].map(|field| config[field].clone()),
        )
    };
    assert_eq!(config(), json!(["fsync", 0, 0, "old"]));
    let engine_pod = || shop.get("pod/topics-default-0")["metadata"]["uid"].clone();
    let first_pod = engine_pod();

    let retention = json!({"ttl": "1h30m", "capBytes": "1.5Gi", "discard": "reject"});
    shop.apply_topic("t", json!({"durability": "disk", "retention": retention}));
    assert_eq!(config(), json!(["disk", 5_400_000, 3 << 29, "reject"]));
    shop.apply_topic("t", json!({"retention": {"capBytes": "1.073741824e+10"}}));
    let declared = json!(["fsync", 0, 10u64 << 30, "old"]);
    assert_eq!(config(), declared);

    shop.apply_topic("paused", json!({}));
    shop.kubectl("annotate topic/paused topics.dev/paused=true");
    until("the pause", || health(&shop.get("topic/paused")) == "Suspended");
    // As kstatus reads it, which Flux waits on: nothing is in progress, and nothing is unready.
    let conditions =
        shop.kubectl("get topic/paused -o jsonpath={.status.conditions[*]['type','status']}");
    assert_eq!(conditions, "Reconciling Stalled False False");
    assert!(shop.kubectl("get topic/paused").contains("Paused"));
    assert_eq!(shop.configure_as_operator("paused", json!({"ttl_ms": 5})), "200");

    // Waiting for the repair also lets a whole resync pass, in which nothing else may be written.
    let at_rest = shop.operator_writes();
    assert!(at_rest.iter().any(|write| write.contains("statefulsets")));
    assert_eq!(shop.configure_as_operator("t", json!({"ttl_ms": 5})), "200");
    until("the repair", || config() == declared);
    until("its event", || shop.kubectl("get events").contains("DriftRepaired"));
    assert_eq!((shop.operator_writes(), engine_pod()), (at_rest, first_pod));
    assert_eq!(shop.state("paused")["config"]["ttl_ms"], 5);
    shop.kubectl("annotate topic/paused topics.dev/paused-");
    until("the resumption", || shop.state("paused")["config"]["ttl_ms"] == 0);

    let owned = "jsonpath={.items[*].metadata.managedFields[?(@.manager!='kubectl-client-side-apply')].fieldsV1}";
    let others = shop.kubectl(&format!("get topics,topicengines --show-managed-fields -o {owned}"));
    assert!(others.contains("f:status") && !others.contains("f:spec"), "{others}");
}

#[test]
#[ignore = "needs the cluster"]
fn the_schema_refuses_bad_specs_by_field() {
    let shop = Namespace::new("schema");
    let refusal = |kind, name: &str, spec| shop.try_apply(resource(kind, name, spec)).unwrap_err();
    let retention = |field: &str, value: Value| {
        (json!({"retention": {field: value}}), format!("spec.retention.{field}"))
    };
    for (spec, field) in [
        retention("ttl", json!(7)),
        retention("ttl", json!("7")),
        retention("ttl", json!("1.5h")),
        retention("capBytes", json!("500m")),
        retention("capBytes", json!("10GB")),
        retention("capBytes", json!("1e30")),
        retention("capBytes", json!(-1)),
        retention("capRecords", json!(-1)),
        retention("capRecords", json!(1e30)),
        retention("discard", json!("new")),
        retention("cap", json!(1)),
        (json!({"durability": "safe"}), "spec.durability".into()),
        (json!({"type": "events", "durability": "disk"}), "needs a log".into()),
        (json!({"type": "queue", "groups": [{"name": "g"}]}), "spec.groups needs".into()),
        (json!({"groups": [{"name": "g"}, {"name": "g"}]}), "spec.groups[1]".into()),
        (json!({"groups": [{"name": "g", "start": "now"}]}), "spec.groups[0].start".into()),
        (json!({"routes": [{"to": "t"}]}), "spec.routes[].to".into()),
        (
            json!({"access": [{"serviceAccount": "a", "allow": ["admin"]}]}),
            "spec.access[0].allow[0]".into(),
        ),
        (json!({"deletionPolicy": "Purge"}), "spec.deletionPolicy".into()),
        (json!({"access": [{"allow": ["read"]}]}), "spec.access[0].serviceAccount".into()),
        (json!({"queue": {"lease": "1m"}}), "spec.queue needs".into()),
        (json!({"type": "queue", "queue": {"deadLetter": "t"}}), "spec.queue.deadLetter".into()),
    ] {
        let said = refusal("Topic", "t", spec);
        assert!(said.contains(&field), "{said}");
    }

    shop.apply(resource("Topic", "t", json!({"engine": "other"})));
    assert!(refusal("Topic", "t", json!({})).contains("cannot be changed"));
    let retyped = json!({"engine": "other", "type": "queue"});
    assert!(refusal("Topic", "t", retyped).contains("spec.type"));
    assert!(shop.until("topic/t", "Reconciling", "EngineMissing").contains("named other"));
    assert_eq!(shop.get("topicengine/other"), Value::Null);

    let unseen = resource("Topic", "unseen", json!({})).to_string();
    let command = ["kubectl", "create", "-f", "-", "--dry-run=server", "-o", "jsonpath={.status}"];
    assert_eq!(inside(&command, &unseen).unwrap(), r#"{"observedGeneration":-1}"#);
}

#[test]
#[ignore = "needs the cluster"]
fn the_schema_refuses_bad_engines_and_policies_by_field() {
    let shop = Namespace::new("schemas");
    let refusal = |kind, name: &str, spec| shop.try_apply(resource(kind, name, spec)).unwrap_err();
    for (kind, spec, field) in [
        ("TopicEngine", json!({"updateStrategy": "Never"}), "spec.updateStrategy"),
        ("TopicEngine", json!({"backup": {"url": "/backups"}}), "spec.backup.url"),
        (
            "TopicEngine",
            json!({"backup": {"url": "s3://b", "schedule": "hourly"}}),
            "spec.backup.schedule",
        ),
        ("TopicEngine", json!({"restoreFrom": {}}), "spec.restoreFrom.url"),
        (
            "RetentionPolicy",
            json!({"topicSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}),
            "need values",
        ),
        ("RetentionPolicy", json!({"limits": {"ttl": "90"}}), "spec.limits.ttl"),
        (
            "RetentionPolicy",
            json!({"defaults": {"capRecords": 1u64 << 63}}),
            "spec.defaults.capRecords",
        ),
    ] {
        let said = refusal(kind, "x", spec);
        assert!(said.contains(field), "{said}");
    }
    assert!(refusal("TopicEngine", &"e".repeat(41), json!({})).contains("metadata.name"));
    assert!(
        refusal("TopicEngine", "e", json!({"openPrefixes": ["tmp-"]})).contains("needs a colon")
    );
}

#[test]
#[ignore = "needs the cluster"]
fn an_app_works_a_declared_queue_into_its_dead_letter() {
    let shop = Namespace::new("queue");
    let leasing = json!({"lease": "1m", "maxDeliveries": 1, "deadLetter": "dead"});
    let spec = json!({"type": "queue", "retention": {"capRecords": 2}, "queue": leasing});
    shop.apply(resource("Topic", "jobs", spec));
    assert!(
        shop.until("topic/jobs", "Reconciling", "DeadLetterMissing").contains("declare Topic dead")
    );
    assert_eq!(health(&shop.get("topic/jobs")), "Progressing");
    shop.apply_topic("dead", json!({}));
    shop.until("topic/jobs", "Ready", "Applied");
    shop.start(app_pod("app"));
    let post = |path, body| shop.call(path, Some(body));
    post("jobs", json!({"records": [{"data": "good"}, {"data": "bad"}]})).unwrap();
    assert!(post("jobs", json!({"records": [{"data": 3}]})).unwrap_err().contains("422"));

    assert_eq!(post("jobs/claim", json!({"node": "app", "max": 2})).unwrap()["count"], 2);
    post("jobs/ack", json!({"node": "app", "seqs": [1]})).unwrap();
    post("jobs/nack", json!({"node": "app", "seqs": [2]})).unwrap();
    assert_eq!(post("jobs/claim", json!({"node": "app"})).unwrap()["count"], 0);
    assert_eq!(post("dead/diff", json!({"wait_ms": 30_000})).unwrap()["records"][0]["data"], "bad");
}
