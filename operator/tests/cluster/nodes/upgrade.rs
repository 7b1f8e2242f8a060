//! From the last release to this source, under running apps. It needs a cluster that has the last release
//! installed, so only `scripts/check-upgrade` runs it.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::{Process, eventually, until};

use super::site::{ENGINE, Site};
use crate::harness::{Namespace, ROOT, api, app_pod, one_record, resource, run};

/// Beside those of the running apps. These take no writes during the upgrade.
const STORED: [&str; 8] = ["memory", "disk", "fsync", "capped", "source", "copy", "queue", "dead"];

fn released(program: &str) -> String {
    format!("{}/{program}", std::env::var("RELEASED_PROGRAMS").unwrap())
}

fn post(path: &str, body: Value) -> Value {
    api(&format!("POST /v0/topics/{path}")).json(body).ok()
}

fn keyed_append() -> Value {
    post("fsync", json!({"records": [{"data": "once"}], "idempotency_key": "payment-1"}))
}

/// Every type and class of topic, with a gap, a delete, a cursor, a lease, a dead letter, a route and a key.
fn fill(shop: &Namespace) {
    let queue = json!({"maxDeliveries": 1, "deadLetter": "dead", "leasesDurable": true});
    for (name, spec) in [
        ("ephemeral", json!({"durability": "ephemeral"})),
        ("memory", json!({"durability": "memory"})),
        ("disk", json!({"durability": "disk"})),
        ("fsync", json!({"groups": [{"name": "g"}]})),
        ("capped", json!({"retention": {"capRecords": 10}, "groups": [{"name": "g"}]})),
        ("copy", json!({})),
        ("source", json!({"routes": [{"to": "copy"}]})),
        ("dead", json!({})),
        ("queue", json!({"type": "queue", "queue": queue})),
        ("events", json!({"type": "events"})),
    ] {
        shop.apply_topic(name, spec);
    }
    shop.in_pod("app", || {
        let records = Vec::from_iter(
            (0..50)
                .map(|n| json!({"data": {"n": n}, "tag": format!("t{}", n % 5), "meta": {"k": n}})),
        );
        for topic in ["ephemeral", "memory", "disk", "fsync", "capped", "source", "queue", "events"]
        {
            post(topic, json!({"records": records}));
        }
        post("fsync/groups/g/commit", json!({"seq": 20}));
        post("queue/claim", json!({"node": "w", "max": 2}));
        post("queue/ack", json!({"node": "w", "seqs": [1]}));
        post("queue/nack", json!({"node": "w", "seqs": [2]}));
        post("queue/claim", json!({"node": "w", "max": 3, "lease_ms": 3_600_000}));
        keyed_append();
    });
    until("the copies", || shop.state("copy")["count"] == 50 && shop.state("dead")["count"] == 1);
    old_cli(shop, "purge disk --tag t1 --yes");
}

/// What apps can see of the stored topics.
fn contents(shop: &Namespace) -> Vec<Value> {
    let page = |topic: &str, from: Value| {
        let page = post(&format!("{topic}/diff"), from);
        json!([topic, page["records"], page["tombstone"]["gap_from"], page["tombstone"]["gap_to"]])
    };
    shop.in_pod("app", || {
        let whole = STORED.map(|topic| page(topic, json!({"from_seq": 0, "include_tags": true})));
        let unread = ["fsync", "capped"].map(|topic| page(topic, json!({"group": "g"})));
        let leased = api("GET /v0/topics/queue").ok()["queue"]["in_flight"].take();
        whole.into_iter().chain(unread).chain([leased]).collect()
    })
}

fn old_command(shop: &Namespace, words: &str) -> String {
    format!("{} -n {} {words}", released("kubectl-topics"), shop.0)
}

#[track_caller]
fn old_cli(shop: &Namespace, words: &str) -> String {
    run(&old_command(shop, words)).unwrap()
}

fn image(shop: &Namespace, pod: &str, list: &str) -> String {
    shop.get(&format!("pod/{pod}"))["spec"][list][0]["image"].as_str().unwrap_or_default().into()
}

fn is_new(image: &str) -> bool {
    image.ends_with(concat!(":", env!("CARGO_PKG_VERSION")))
}

/// The id of a backup that began after this call.
fn fresh_backup(site: &Site) -> String {
    let store = site.status()["storeId"].as_str().unwrap().to_owned();
    let next = |_| {
        let before = site.bucket.newest(&store);
        eventually("a backup", || {
            site.bucket.newest(&store).filter(|newest| Some(newest) > before.as_ref())
        })
    };
    let [_, second] = [(); 2].map(next);
    second.trim_start_matches("shop/").into()
}

#[test]
#[ignore = "scripts/check-upgrade runs it"]
fn apps_on_old_sidecars_see_nothing_of_an_upgrade_and_then_of_an_archive_and_a_drain() {
    let backup = json!({"url": "s3://backups/shop", "secretName": "s3", "schedule": "*/10 * * * * *", "keep": 500});
    let site = Site::with_spec("upgrade", 8, 2, json!({"backup": backup}));
    let shop = &site.shop;
    fill(shop);
    let (before, old_backup) = (contents(shop), fresh_backup(&site));
    assert!(!is_new(&image(shop, "topics-default-0", "containers")));

    let account = site.with_apps(|producers| {
        run("helm -n topics-system upgrade topics charts/topics --reset-then-reuse-values --wait --timeout 3m").unwrap();
        until("the new engine", || is_new(&image(shop, "topics-default-0", "containers")));
        shop.kubectl("wait --for condition=Ready pod/topics-default-0 --timeout 2m");
        producers.until_more(0..3);
        assert_eq!(contents(shop), before);
        assert_eq!(keyed_append()["deduped"], true);
        assert_eq!(post("ephemeral/diff", json!({"from_seq": 1}))["tombstone"]["reason"], "restart");
        // It knows only an engine's first claim, so it is asked before the drain.
        until("the old doctor", || run(&old_command(shop, "doctor")).is_ok());

        let mut spec = site.spec.clone();
        spec["archive"] = json!({"url": "s3://backups/archive", "secretName": "s3"});
        shop.apply(resource("TopicEngine", "default", spec));
        site.until_settled();
        site.takeover("Handover", || site.drain());
        Vec::new()
    });
    account.assert_nobody_noticed();
    assert!(!is_new(&image(shop, "app", "initContainers")));
    assert_eq!(contents(shop), before);

    assert!(
        old_cli(shop, "list").contains("capped") && old_cli(shop, "groups fsync").contains("20")
    );
    assert!(old_cli(shop, "gaps").contains("cap"));
    old_cli(shop, "publish events 1");

    let copy = Namespace::new("restored");
    site.bucket.add_credentials(&copy);
    let from = json!({"url": "s3://backups/shop", "secretName": "s3", "backup": old_backup});
    copy.apply(resource("TopicEngine", "default", json!({"restoreFrom": from})));
    copy.until(ENGINE, "Ready", "Serving");
    for topic in STORED {
        let spec = shop.get(&format!("topic/{topic}"))["spec"].take();
        copy.apply(resource("Topic", topic, spec));
    }
    STORED.iter().for_each(|topic| _ = copy.until(&format!("topic/{topic}"), "Ready", "Applied"));
    copy.start(app_pod("app"));
    assert_eq!(contents(&copy), before);
}

#[test]
#[ignore = "scripts/check-upgrade runs it"]
fn a_new_sidecar_writes_to_an_engine_that_has_not_been_upgraded() {
    let directory = TempDir::new().unwrap();
    let mut engine = Command::new(released("topics-engine"));
    let engine =
        Process::spawn(engine.arg("--port=0").arg("--data-dir").arg(directory.path())).ready();
    let programs = std::env::var("TARGET_DIR").unwrap_or(format!("{ROOT}/target"));
    let mut sidecar = Command::new(format!("{programs}/static/topics-sidecar"));
    let sidecar = Process::spawn(
        sidecar.arg("--port=0").arg(format!("--engine=http://127.0.0.1:{}", engine.port())),
    );
    for seq in 1..=200 {
        assert_eq!(sidecar.call("POST /v0/topics/t").json(one_record()).ok()["first_seq"], seq);
    }
}
