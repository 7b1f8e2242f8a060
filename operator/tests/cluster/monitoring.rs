//! The shipped alerts and dashboard, on a real Prometheus.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use topics_testkit::{eventually, until};

use crate::bucket::Bucket;
use crate::harness::{Namespace, api, app_pod, inside, one_record, resource, run};
use crate::prometheus::{Prometheus, shipped};

const AT_RISK: &str = "TopicGroupAtRisk orders slow";
const LOST: &str = "TopicGroupLostRecords orders slow";
const TOLD: &str = "TopicGapTombstone orders slow";

fn post(shop: &Namespace, path: &str, body: Value) -> Value {
    shop.in_pod("app", || api(&format!("POST /v0/topics/{path}")).json(body).send().json)
}

/// Group `fast` reads each batch as it is written.
fn write(shop: &Namespace, batches: u64) {
    shop.in_pod("app", || {
        for _ in 0..batches {
            let head = api("POST /v0/topics/orders")
                .json(json!({"records": vec![json!({"data": 0}); 100]}))
                .ok()["last_seq"]
                .take();
            assert_eq!(
                api("POST /v0/topics/orders/diff").json(json!({"group": "fast"})).ok()["tombstone"],
                Value::Null
            );
            api("POST /v0/topics/orders/groups/fast/commit").json(json!({"seq": head})).ok();
        }
    });
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_:".contains(it));
    words.filter(|it| it.starts_with("topics_") || it.contains(":topics_")).collect()
}

/// Brings about every series that is there only while something is wrong.
fn cause_other_trouble(shop: &Namespace, prometheus: &Prometheus) {
    post(shop, "jobs", one_record());
    assert_eq!(post(shop, "jobs", one_record())["error"]["code"], "topic_full");
    let has_fired = |alert: &str| prometheus.fired(&shop.0).contains(&alert.into());
    until("the refusal", || has_fired("TopicWritesRefused jobs"));
    shop.apply(resource("Topic", "loop", json!({"queue": {"lease": "2d"}, "type": "queue"})));
    shop.apply(resource(
        "TopicEngine",
        "unsound",
        json!({"backup": {"url": "s3://b", "schedule": "61 * * * *"}}),
    ));
    shop.kill_engine();
    until("the restart", || has_fired("TopicEngineUncleanRestart"));
    let alerts = |which: &str| {
        prometheus.query(&format!(r#"ALERTS{{namespace="{}", {which}}}"#, shop.0)).len()
    };
    assert_eq!(
        alerts(r#"alertname=~"TopicGroupLostRecords|TopicGapTombstone", alertstate="firing""#),
        2
    );
    until("the operator's word", || {
        alerts(r#"alertname="TopicStalled", reason="InvalidSpec""#) == 2
            && alerts(r#"alertname="TopicEngineDown""#) == 1
            && alerts(r#"alertname="TopicEngineNotScraped""#) == 0
    });
}

fn check_dashboard_and_targets(shop: &Namespace, prometheus: &Prometheus) {
    let (text, exported) =
        (shipped("dashboard.json"), prometheus.get("label/__name__/values", "").to_string());
    for named in [&text, &shipped("rules.yaml")] {
        assert_eq!(&metric_names(named) - &metric_names(&exported), BTreeSet::new());
    }
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let answer = |target: &Value| {
        let query =
            target["expr"].as_str().unwrap().replace("$namespace", &shop.0).replace("$topic", ".*");
        prometheus.query(&query.replace("$__rate_interval", "5m"))
    };
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["targets"].as_array())
        .flatten();
    let answers = Vec::from_iter(targets.map(answer));
    let first_row = answers[..4].iter().map(|it| it[0]["value"][1].as_str().unwrap());
    // Group slow has caught up, so nothing is at risk any more.
    assert_eq!(Vec::from_iter(first_row), ["1", "1", "0", "1"]);
    assert_eq!(answers[4][0]["metric"]["group"], "slow");

    let ours = prometheus.query(&format!(r#"up{{namespace=~"{}|topics-system"}} == 1"#, shop.0));
    assert_eq!(ours.len(), 4, "an engine, a sidecar and two operators: {ours:?}");
    for target in ours {
        let check = format!(
            "set -o pipefail; curl -sSf {}/metrics | promtool check metrics",
            target["metric"]["instance"].as_str().unwrap()
        );
        inside(&["bash", "-c", &check], "").unwrap();
    }
}

#[test]
#[ignore = "needs the cluster, and prometheus and weed on the PATH"]
fn locally_a_group_that_stops_is_warned_of_then_reported_while_down_and_nothing_else_fires() {
    let shop = Namespace::new("alerts");
    let bucket = Bucket::start(9);
    bucket.add_credentials(&shop);
    shop.kubectl(
        "create secret generic nowhere --from-literal AWS_ENDPOINT_URL=http://127.0.0.1:1",
    );
    let backup = json!({"url": "s3://b", "secretName": "nowhere", "schedule": "@yearly"});
    let archive = json!({"url": "s3://backups/alerts", "secretName": "s3"});
    shop.apply(resource("TopicEngine", "default", json!({"backup": backup, "archive": archive})));
    // With a TTL, its one job has a time to loss.
    shop.apply_topic("jobs", json!({"type": "queue", "retention": {"capRecords": 1, "ttl": "7d"}}));
    // Only a protected topic has a series for how full of unread records it is.
    let protected = json!({"capRecords": 1000, "protectUnread": true});
    shop.apply_topic("ledger", json!({"retention": protected, "groups": [{"name": "audit"}]}));
    let groups = json!([{"name": "fast"}, {"name": "slow"}]);
    shop.apply_topic("orders", json!({"retention": {"capRecords": 1000}, "groups": groups, "routes": [{"to": "jobs", "tagPrefix": "job"}]}));
    shop.start(app_pod("app"));
    let prometheus = Prometheus::start();
    let annotations = shop.get("pod/topics-default-0")["metadata"]["annotations"].take();
    assert_eq!(
        [&annotations["prometheus.io/scrape"], &annotations["prometheus.io/port"]],
        ["true", "9090"]
    );
    let until_fired = |alerts: &[&str]| {
        let fired = eventually(alerts[0], || {
            Some(prometheus.fired(&shop.0)).filter(|it| it.len() >= alerts.len())
        });
        assert_eq!(fired, alerts);
    };

    write(&shop, 1);
    post(&shop, "orders/groups/slow/commit", json!({"seq": 100}));
    write(&shop, 8);
    until_fired(&[AT_RISK]);
    write(&shop, 6);
    until_fired(&[AT_RISK, LOST]);

    assert_eq!(post(&shop, "orders/diff", json!({"from_seq": 0}))["tombstone"]["reason"], "cap");
    post(&shop, "orders/diff", json!({"group": "newcomer"}));
    post(&shop, "orders/groups/newcomer/commit", json!({"seq": 1400}));
    shop.expect("tail orders --from-seq 100", "", 0, "gap: seqs 101 to 500");
    shop.expect("purge orders --before-seq 1451 --yes", "", 0, "deleted 950");
    assert_eq!(post(&shop, "orders/diff", json!({"group": "newcomer"}))["tombstone"], Value::Null);
    post(&shop, "orders/groups/newcomer/commit", json!({"seq": 1500}));
    let purged = format!(
        r#"topics_topic_records_live{{namespace="{}", topic="orders"}} offset 6s == 50"#,
        shop.0
    );
    until("the rules to have seen all that", || !prometheus.query(&purged).is_empty());
    assert_eq!(prometheus.fired(&shop.0), [AT_RISK, LOST]);

    assert_eq!(post(&shop, "orders/diff", json!({"group": "slow"}))["tombstone"]["gap_from"], 101);
    until_fired(&[TOLD, AT_RISK, LOST]);
    post(&shop, "orders/groups/slow/commit", json!({"seq": 1500}));
    cause_other_trouble(&shop, &prometheus);
    check_dashboard_and_targets(&shop, &prometheus);
}

#[test]
#[ignore = "needs the cluster"]
fn monitors_are_rendered_only_when_asked_for_and_each_alert_has_a_runbook() {
    let render = |values| {
        run(&format!("helm template charts/topics --kube-version=1.34.0{values}")).unwrap()
    };
    assert!(!render("").contains("monitoring.coreos.com") && !render("").contains("grafana"));
    let all = render(
        " --set monitoring.prometheusRule=true,monitoring.podMonitors=true,monitoring.dashboard=true,monitoring.runbookUrl=https://wiki/m",
    );
    assert_eq!(
        ["kind: PodMonitor", "kind: PrometheusRule", "grafana_dashboard"]
            .map(|it| all.matches(it).count()),
        [3, 1, 1]
    );
    let (rules, tests) = (shipped("rules.yaml"), shipped("rules.test.yaml"));
    for alert in rules.lines().filter_map(|it| it.trim().strip_prefix("- alert: ")) {
        assert!(
            all.contains(&format!("runbook_url: https://wiki/m#{}\n", alert.to_lowercase())),
            "{alert}"
        );
        assert!(
            include_str!("../../../docs/monitoring.md").contains(&format!("\n### {alert}\n")),
            "{alert}"
        );
        assert!(
            tests.contains(&format!("- alertname: {alert}\n"))
                && tests.contains(&format!("{{alertname: {alert},")),
            "{alert}"
        );
    }
}
