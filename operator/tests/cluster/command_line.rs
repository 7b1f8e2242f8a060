//! `kubectl topics` against the cluster.

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use topics_testkit::until;

use crate::harness::{Namespace, app_pod, inside, resource};

/// A kubeconfig whose context `person` is a service account with one of the chart's roles.
fn kubeconfig(shop: &Namespace, role: &str) -> NamedTempFile {
    let (file, account) = (NamedTempFile::new().unwrap(), format!("person-{role}"));
    shop.kubectl(&format!("create serviceaccount {account}"));
    shop.kubectl(&format!("create rolebinding {account} --clusterrole topics-cli-{role} --serviceaccount {}:{account}", shop.0));
    let (path, token) = (file.path().display(), shop.kubectl(&format!("create token {account}")));
    let script = format!(
        "kubectl config view --minify --flatten >{path}; export KUBECONFIG={path}
        kubectl config set-credentials person --token {token}
        kubectl config set-context person --cluster \"$(kubectl config get-clusters | tail -n 1)\" --user person"
    );
    inside(&["sh", "-ec", &script], "").unwrap();
    file
}

#[test]
#[ignore = "needs the cluster"]
fn kubernetes_decides_who_may_look_and_who_may_change() {
    let shop = Namespace::new("people");
    shop.apply(resource("TopicEngine", "default", json!({"openPrefixes": ["room:"]})));
    shop.apply_topic("orders", json!({"access": [], "groups": [{"name": "billing"}]}));
    let files = ["viewer", "admin"].map(|role| kubeconfig(&shop, role));
    let [viewer, admin] =
        files.each_ref().map(|it| format!("--kubeconfig {} --context person", it.path().display()));

    let bulk = String::from_iter(
        (1..=5000).map(|n| format!("{{\"n\":{n},\"pad\":\"{}\"}}\n", "x".repeat(1000))),
    );
    shop.expect(&format!("{admin} publish orders"), &bulk, 0, "published 5000 records");
    until("the open prefix", || shop.topics(&format!("{admin} publish room:1 1"), "").0 == 0);
    shop.expect(&format!("{admin} publish ordrs 1"), "", 1, "there is no topic ordrs");
    shop.expect(&format!("{admin} seek orders billing --from-seq 4990"), "", 0, "its lag is 10");
    shop.expect(
        &format!("{admin} delete-group orders billing --yes"),
        "",
        1,
        "remove it from spec.groups",
    );
    shop.expect(&format!("{admin} backup"), "", 1, "spec.backup");

    assert_eq!(
        shop.expect(&format!("{viewer} tail orders --from-seq 0"), "", 0, r#""n":5000"#)
            .lines()
            .count(),
        5000
    );
    let listed: Value =
        serde_json::from_str(&shop.expect(&format!("{viewer} list -o json"), "", 0, "")).unwrap();
    let summary =
        |it: &Value| json!([it["topic"], it["status"], it["count"], it["groups"][0]["lag"]]);
    assert_eq!(
        [0, 1].map(|it| summary(&listed["items"][it])),
        [json!(["orders", "Ready", 5000, 10]), json!(["room:1", "Open", 1, null])]
    );
    for change in
        ["publish orders 1", "purge orders --yes", "seek orders billing --to latest", "backup"]
    {
        shop.expect(&format!("{viewer} {change}"), "", 1, "cannot get a token for topics-admin");
    }
    assert_eq!(shop.call_with(&shop.token("topics-viewer"), "POST", "/v0/backup"), "403");
    shop.expect(&format!("{viewer} list -A"), "", 1, "forbidden");
    let forward = format!(
        "auth can-i create pods/app --subresource portforward --as system:serviceaccount:{}:person-admin",
        shop.0
    );
    assert!(shop.try_kubectl(&forward, "").is_err());

    shop.apply(resource("TopicEngine", "down", json!({"image": "localhost/absent:1"})));
    shop.until("topicengine/down", "Stalled", "ImageUnavailable");
    shop.apply(resource("Topic", "waiting", json!({"engine": "absent"})));
    let said = shop.expect("list", "", 1, "ImageUnavailable");
    // What the node and the API server say of a port-forward reaches the person.
    assert!(said.contains("connection refused"), "{said}");
    shop.expect(&format!("{viewer} list"), "", 1, "pods/portforward");
    assert!(said.contains("orders") && said.contains("/waiting is not being served"), "{said}");
    assert!(
        shop.topics("groups -A", "")
            .1
            .lines()
            .any(|it| it.starts_with(&shop.0) && it.contains("billing"))
    );
}

#[test]
#[ignore = "needs the cluster"]
fn plan_prices_a_change_approve_lets_it_through_and_an_orphan_can_be_removed() {
    let shop = Namespace::new("plan");
    let orders =
        |cap: u64| json!({"retention": {"capRecords": cap}, "groups": [{"name": "billing"}]});
    shop.apply_topic("orders", orders(100));
    shop.expect("publish orders 1 2 3 4 5 6", "", 0, "6 records");
    let plan = |spec, code, phrase| {
        shop.expect("plan -f -", &resource("Topic", "orders", spec).to_string(), code, phrase)
    };
    plan(orders(100), 0, "orders: unchanged\nNothing would be destroyed");
    plan(orders(50), 0, "orders: changed\nNothing would be destroyed");
    plan(orders(2), 3, "held: capRecords 100 to 2 would destroy 4 of 6 records");
    plan(json!({}), 3, r#"group "billing" and its cursor would be forgotten"#);
    plan(json!({"type": "queue"}), 1, "cannot be changed");
    shop.expect("plan -f -", &resource("Topic", "fresh", json!({})).to_string(), 0, "fresh: new");
    shop.apply_topic("live", json!({"durability": "ephemeral"}));
    shop.expect("publish live 1 2 3 4", "", 0, "");
    let capped = resource(
        "Topic",
        "live",
        json!({"durability": "ephemeral", "retention": {"capRecords": 3}}),
    );
    shop.expect(
        "plan -f -",
        &capped.to_string(),
        3,
        "not held: capRecords none to 3 would destroy 1 of 4",
    );
    let engine = |spec| resource("TopicEngine", "default", spec).to_string();
    shop.expect("plan -f -", &engine(json!({"openPrefixes": ["a:"]})), 0, "default: changed");
    shop.expect(
        "plan -f -",
        &engine(json!({"priorityClassName": "high"})),
        3,
        "4 records of ephemeral topic live",
    );
    shop.expect("purge live --yes", "", 0, "");
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": shop.0}});
    let policy = resource(
        "RetentionPolicy",
        &shop.0,
        json!({"namespaceSelector": selector, "limits": {"capRecords": 1}}),
    );
    shop.expect("plan -f -", &policy.to_string(), 3, "would destroy 5 of 6");
    shop.expect(
        "plan -f -",
        &format!("{policy}{}", resource("Topic", "orders", orders(50))),
        1,
        "priced apart",
    );
    assert_eq!(shop.get("topic/orders")["metadata"]["generation"], 1);

    shop.expect("approve orders", "y\n", 1, "no held change");
    shop.apply(resource("Topic", "orders", orders(2)));
    shop.until("topic/orders", "Stalled", "ChangeHeld");
    shop.expect("describe orders", "", 0, "ChangeHeld: held");
    shop.expect("approve orders", "n\n", 1, "would destroy 4 of 6");
    shop.expect("approve orders", "y\n", 0, "topics.dev/approve: a");
    shop.until("topic/orders", "Ready", "Applied");
    shop.apply(&policy);
    shop.until("topic/orders", "Stalled", "ChangeHeld");
    shop.until(&format!("retentionpolicy/{}", shop.0), "Stalled", "ChangeHeld");
    shop.expect(&format!("approve --policy {} --yes", shop.0), "", 0, "would destroy 1 of 2");
    shop.until("topic/orders", "Ready", "Applied");
    shop.expect("list", "", 0, " 1/1 ");

    shop.expect("orphans remove orders --yes", "", 1, "not an orphan");
    shop.kubectl(&format!("delete topic/orders retentionpolicy/{}", shop.0));
    shop.expect("orphans", "", 0, "orders");
    shop.expect("tail orders", "", 0, "  6");
    shop.expect("orphans remove orders", "", 1, "and its 1 record");
    until("the removal", || shop.topics("orphans remove orders --yes", "").0 == 0);
    shop.expect("orphans", "", 0, "No orphans found");
}

#[test]
#[ignore = "needs the cluster"]
fn doctor_passes_a_sound_namespace_and_names_a_doomed_volume_and_pods_with_no_sidecar() {
    let shop = Namespace::new("doctor");
    shop.apply_topic(
        "orders",
        json!({"access": [{"serviceAccount": "default", "allow": ["read"]}]}),
    );
    shop.set_reclaim_policy("Retain");
    shop.expect("doctor", "", 0, "has neither an archive nor a backup");
    let backup = json!({"url": "s3://b", "schedule": "@yearly"});
    shop.apply(resource("TopicEngine", "default", json!({"backup": backup})));
    shop.until("topicengine/default", "Ready", "Serving");
    shop.until("topic/orders", "Ready", "Applied");
    // A test cluster's volumes share a disk, which may well be nearly full.
    let is_sound =
        |line: &str| line.starts_with("ok") || line.contains("the volume is nearly full");
    assert!(shop.expect("doctor", "", 0, "gets the sidecar").lines().all(is_sound));

    for name in ["late", "unlabelled"] {
        let mut pod = app_pod(name);
        (pod["metadata"]["labels"], pod["spec"]["nodeSelector"]) =
            (Value::Null, json!({"no": "node"}));
        shop.apply(pod);
    }
    shop.kubectl("label pod/late topics.dev/inject=true");
    shop.set_reclaim_policy("Delete");
    let said = shop.expect("doctor", "", 1, "reclaim policy Delete");
    shop.set_reclaim_policy("Retain");
    assert!(
        said.contains("/late has no sidecar") && said.contains("/unlabelled has no sidecar"),
        "{said}"
    );
}
