//! Changes that would destroy records, and wait for approval.

use serde_json::{Value, json};
use topics_testkit::until;

use crate::argo::health;
use crate::harness::{Namespace, resource, run};

fn ttl(period: &str) -> Value {
    json!({"retention": {"ttl": period}})
}

fn details(shop: &Namespace, topic: &str) -> Value {
    shop.get(&format!("topic/{topic}"))["status"].take()
}

fn until_older_than(shop: &Namespace, topic: &str, ms: u64) {
    let written = shop.state(topic)["last_write_ts"].as_u64().unwrap();
    until("the records to age", || {
        std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 > written + ms
    });
}

#[test]
#[ignore = "needs the cluster"]
fn a_typo_in_a_ttl_destroys_nothing_until_it_is_approved_also_when_a_topic_is_adopted() {
    let grouped = |period| json!({"retention": {"ttl": period}, "groups": [{"name": "billing"}]});
    let shop = Namespace::with_records("typo", &[("t", grouped("7d")), ("kept", json!({}))]);
    until_older_than(&shop, "kept", 7000);
    let cost =
        "ttl 7d to 7s would destroy 1 of 1 records (6 bytes), 1 of them unread by group billing";
    let typo = resource("Topic", "t", grouped("7s"));
    let warned = shop.dry_run(&typo);
    assert!(warned.contains(&format!("Warning: held: {cost}")), "{warned}");
    assert!(!shop.dry_run(&resource("Topic", "t", grouped("1d"))).contains("Warning"));

    shop.apply(&typo);
    assert!(shop.until("topic/t", "Stalled", "ChangeHeld").contains(cost));
    let held = details(&shop, "t");
    assert_eq!(held["retention"]["ttl"], json!({"value": "7d", "from": "Held"}));
    assert_eq!(health(&shop.get("topic/t")), "Degraded");
    shop.apply_topic("t", grouped("7d"));
    assert_eq!(
        (&details(&shop, "t")["hold"], health(&shop.get("topic/t"))),
        (&Value::Null, "Healthy".into())
    );

    // The token from the dry run, in the manifest, approves that change and no other.
    let token = held["hold"]["token"].as_str().unwrap();
    assert!(warned.contains(token));
    let approved = |period| {
        let mut topic = resource("Topic", "t", grouped(period));
        topic["metadata"]["annotations"] = json!({"topics.dev/approve": token});
        shop.apply(topic);
    };
    approved("6s");
    shop.until("topic/t", "Stalled", "ChangeHeld");
    assert_eq!(shop.state("t")["count"], 1);
    approved("7s");
    shop.until("topic/t", "Ready", "Applied");
    assert_eq!(
        shop.call("t/diff", Some(json!({"group": "billing"}))).unwrap()["tombstone"]["reason"],
        "ttl"
    );

    shop.kubectl("delete topic/kept");
    for (spec, cost) in
        [(ttl("7s"), "ttl none to 7s"), (json!({"durability": "ephemeral"}), "next restart")]
    {
        shop.apply(resource("Topic", "kept", spec));
        assert!(shop.until("topic/kept", "Stalled", "ChangeHeld").contains(cost));
    }
    let kept = shop.state("kept");
    assert_eq!((&kept["count"], &kept["config"]["durability"]), (&json!(1), &json!("fsync")));
}

#[test]
#[ignore = "needs the cluster"]
fn a_policy_follows_labels_is_held_like_any_change_and_once_approved_cannot_be_vetoed() {
    let shop = Namespace::with_records("policy", &[("t", ttl("1d")), ("own", ttl("400d"))]);
    shop.apply_topic("t", json!({}));
    assert_eq!(shop.state("t")["config"]["ttl_ms"], 0);
    let (name, object) = (&shop.0, format!("retentionpolicy/{}", shop.0));
    let policy = |limit| {
        let selectors = [
            json!({"matchLabels": {"governed": name}}),
            json!({"matchLabels": {"data": "personal"}}),
        ];
        let spec = json!({"namespaceSelector": selectors[0], "topicSelector": selectors[1], "defaults": {"ttl": "30d"}, "limits": {"ttl": limit}});
        resource("RetentionPolicy", name, spec)
    };
    let until_ttl = |topic, value: Option<&str>| {
        let expected =
            value.map(|value| json!({"value": value, "from": format!("RetentionPolicy/{name}")}));
        until("the policy", || details(&shop, topic)["retention"]["ttl"] == json!(expected));
    };
    shop.apply(policy("90d"));
    shop.until(&object, "Ready", "Applied");
    shop.kubectl("label topic/t topic/own data=personal");
    shop.kubectl(&format!("label namespace/{name} governed={name}"));
    until_ttl("t", Some("30d"));
    until_ttl("own", Some("90d"));
    assert_eq!(shop.state("own")["config"]["ttl_ms"], 90 * 86_400_000u64);
    shop.kubectl("label topic/t data-");
    until_ttl("t", None);
    shop.kubectl("label topic/t data=personal");
    until_ttl("t", Some("30d"));

    until_older_than(&shop, "own", 2000);
    assert!(
        shop.dry_run(&policy("2s"))
            .contains(&format!("Topic {name}/own: held: ttl 90d to 2s would destroy 1"))
    );
    shop.apply(policy("2s"));
    until("both holds", || {
        shop.until(&object, "Stalled", "ChangeHeld").contains("held on 2 Topics")
    });
    assert!(
        shop.until("topic/t", "Stalled", "ChangeHeld")
            .contains(&format!("approve RetentionPolicy {name}"))
    );
    shop.apply(policy("90d"));
    shop.until(&object, "Ready", "Applied");
    shop.apply(resource("Topic", "own", ttl("1s")));
    shop.until("topic/own", "Stalled", "ChangeHeld");
    shop.kubectl("annotate topic/t topics.dev/paused=true");
    assert_eq!(["t", "own"].map(|it| shop.state(it)["count"].clone()), [1, 1]);

    shop.apply(policy("2s"));
    shop.until(&object, "Ready", "Applied");
    assert_eq!(health(&shop.get(&object)), "Healthy");
    let token = shop.get(&object)["status"]["token"].take();
    shop.kubectl(&format!("annotate {object} topics.dev/approve={}", token.as_str().unwrap()));
    shop.until(&object, "Ready", "Applied");
    until("the ceiling", || ["t", "own"].iter().all(|it| shop.state(it)["count"] == 0));
    assert!(!shop.kubectl("get events").contains("DriftRepaired"));
    run(&format!("kubectl delete {object}")).unwrap();
    shop.kubectl("annotate topic/t topics.dev/paused-");
    until_ttl("t", None);
}

#[test]
#[ignore = "needs the cluster"]
fn approving_a_policys_default_does_not_approve_a_line_that_a_topic_loses_later() {
    let shop = Namespace::with_records("default", &[("bare", json!({})), ("own", ttl("80d"))]);
    let (object, selector) = (
        format!("retentionpolicy/{}", shop.0),
        json!({"matchLabels": {"kubernetes.io/metadata.name": shop.0}}),
    );
    until_older_than(&shop, "own", 1000);
    shop.apply(resource(
        "RetentionPolicy",
        &shop.0,
        json!({"namespaceSelector": selector, "defaults": {"ttl": "1s"}}),
    ));
    shop.until(&object, "Stalled", "ChangeHeld");
    assert_eq!(health(&shop.get(&object)), "Degraded");
    let token = shop.get(&object)["status"]["token"].take();
    shop.kubectl(&format!("annotate {object} topics.dev/approve={}", token.as_str().unwrap()));
    until("the default", || shop.state("bare")["count"] == 0);

    shop.apply(resource("Topic", "own", json!({})));
    assert!(!shop.until("topic/own", "Stalled", "ChangeHeld").contains("RetentionPolicy"));
    assert_eq!(shop.state("own")["count"], 1);
    run(&format!("kubectl delete {object}")).unwrap();
}
