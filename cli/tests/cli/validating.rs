//! `validate`, on good and bad manifests.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Ran, command, run};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').map_or((None, name), |it| (Some(it.0), it.1));
    json!({"apiVersion": "topics.dev/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// Each in a file of its own, one directory down.
fn validate(objects: &[Value], flags: &str) -> Ran {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("team")).unwrap();
    for (number, object) in objects.iter().enumerate() {
        fs::write(
            folder.path().join(format!("team/{number}.yaml")),
            serde_yaml::to_string(object).unwrap(),
        )
        .unwrap();
    }
    run(command(&format!("validate -R -f .{flags}")).current_dir(&folder), "")
}

#[test]
fn the_examples_and_a_repository_of_every_kind_are_valid() {
    let examples = run(
        command("validate -R -f examples").current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")),
        "",
    );
    assert!(examples.ok().ends_with("valid (skipped: Deployment, Namespace)\n"));
    let engine = json!({"storage": {"size": 1e10}, "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}, "backup": {"url": "s3://b/p", "schedule": "@daily"}});
    let objects = [
        object("TopicEngine", "shop/big", engine),
        object(
            "Topic",
            "shop/jobs",
            json!({"type": "queue", "engine": "big", "queue": {"deadLetter": "dead"}}),
        ),
        object(
            "Topic",
            "dead",
            json!({"engine": "big", "retention": {"capRecords": 1e6, "ttl": null}}),
        ),
        object("Topic", "other/jobs", Value::Null),
        object("RetentionPolicy", "all", json!({"limits": {"ttl": "90d"}})),
    ];
    assert_eq!(validate(&objects, " -n shop").ok(), "5 objects: valid\n");
    validate(&objects, "").fails("Topic dead is not declared");
}

#[test]
fn a_manifest_is_read_as_kubectl_would_read_it() {
    let check = |version: &str, rest: &str| {
        run(
            &mut command("validate -f -"),
            format!("apiVersion: {version}\nkind: Topic\nmetadata:\n  name: t\n{rest}"),
        )
    };
    let ours = "topics.dev/v1alpha1";
    check(ours, "  labels: {pii: 'no'}\nspec: {type: queue, queue: {leasesDurable: yes}}").ok();
    check(ours, "  labels: {pii: no}").fails("metadata.labels");
    check(ours, "  labels: {bad key: a}").fails("metadata.labels");
    for version in ["topic.dev/v1alpha1", "v1alpha1", "topics.dev/v1"] {
        check(version, "").fails("apiVersion must be");
    }
}

#[test]
fn every_problem_is_reported_once_with_its_file_and_field() {
    let topic = |name, spec| object("Topic", name, spec);
    let engine = |name, spec| object("TopicEngine", name, spec);
    let cases = [
        (topic("unit", json!({"retention": {"ttl": "7 days"}})), "spec.retention.ttl"),
        (
            topic("schema", json!({"access": [{"serviceAccount": "Bad Name", "allow": ["read"]}]})),
            "spec.access.0.serviceAccount",
        ),
        (
            topic("empty", json!({"access": [{"serviceAccount": "a", "allow": []}]})),
            "spec.access.0.allow",
        ),
        (topic("homeless", json!({"engine": "absent"})), "TopicEngine absent is not declared"),
        (
            topic("far", json!({"routes": [{"to": "homeless"}, {"to": "unit"}]})),
            "is on engine absent, not default",
        ),
        (
            topic("lossy", json!({"groups": [{"name": "g", "deadLetter": "ticks"}]})),
            "would lose dead letters",
        ),
        (topic("a", json!({"routes": [{"to": "b"}]})), "a -> b -> a is a cycle"),
        (
            engine("cron", json!({"backup": {"url": "s3://b", "schedule": "61 * * * *"}})),
            "spec.backup.schedule",
        ),
        (
            engine("fast", json!({"archive": {"url": "gs://b", "shipEvery": "1ms"}})),
            "spec.archive.shipEvery",
        ),
        (
            engine(
                "both",
                json!({"restoreFrom": {"url": "s3://b", "backup": "a", "time": "2027-01-05T09:30:00Z"}}),
            ),
            "not both",
        ),
        (engine("url", json!({"backup": {"url": "/tmp"}})), "spec.backup.url"),
        (
            engine("typo", json!({"resources": {"limit": {}}})),
            "unknown field \"spec.resources.limit\"",
        ),
        (
            object("RetentionPolicy", "p", json!({"limits": {"capBytes": "5m"}})),
            "spec.limits.capBytes",
        ),
    ];
    let sound =
        [topic("ticks", json!({"type": "events"})), topic("b", json!({"routes": [{"to": "a"}]}))];
    let objects = Vec::from_iter(cases.iter().map(|it| it.0.clone()).chain(sound));
    let said = validate(&objects, "").fails("error: ");
    for (number, (_, cause)) in cases.iter().enumerate() {
        assert!(
            said.lines().any(|it| it.contains(&format!("/{number}.yaml")) && it.contains(cause)),
            "{cause}: {said}"
        );
    }
    let report: Value = serde_json::from_str(&validate(&objects, " -o json").out).unwrap();
    assert_eq!(
        (said.lines().count(), report["problems"].as_array().unwrap().len()),
        (cases.len(), cases.len()),
        "{said}"
    );
    validate(&[topic("t", json!({})), topic("default/t", json!({}))], "").fails("is also in");
}

#[test]
fn a_null_list_of_grants_is_a_problem_and_a_missing_one_is_noted() {
    let topic = |name, spec| object("Topic", name, spec);
    validate(&[topic("t", json!({"access": null}))], "").fails("Topic t: spec.access is null");
    let ran = validate(&[topic("closed", json!({"access": []})), topic("open", json!({}))], "");
    assert!(
        ran.err.contains("may use default/open.") && !ran.err.contains("closed"),
        "{}",
        ran.err
    );
    assert_eq!(ran.ok(), "2 objects: valid\n");
}

#[test]
fn a_limit_on_deliveries_with_no_dead_letter_is_valid_and_warned_of() {
    let ran = validate(
        &[object("Topic", "jobs", json!({"type": "queue", "queue": {"maxDeliveries": 3}}))],
        "",
    );
    assert!(
        ran.code == 0
            && ran.err.contains("Topic jobs: spec.queue has maxDeliveries and no deadLetter"),
        "{ran:?}"
    );
    validate(&[object("TopicEngine", "default", json!({"limits": {"maxTagBytes": "1Mi"}}))], "")
        .fails("spec.limits.maxTagBytes");
}
