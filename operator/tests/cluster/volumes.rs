//! Volumes that grow, change class or are lost, and restoring from a backup.

use serde_json::{Value, json};
use topics_testkit::until;

use crate::bucket::Bucket;
use crate::harness::{Namespace, api, app_pod, inside, one_record, resource, run};

fn store(shop: &Namespace) -> String {
    shop.get("topicengine/default")["status"]["storeId"].as_str().unwrap().into()
}

fn recover(shop: &Namespace, lost: &str, how: &str) {
    shop.expect(&format!("recover --choose {how}"), "n\n", 1, "Loses ");
    assert!(
        !shop.get("topicengine/default")["metadata"].to_string().contains(&format!("{lost}:{how}"))
    );
    shop.expect(
        &format!("recover --choose {how}"),
        "y\n",
        0,
        &format!("{lost}:{how}, and TopicEngine default serves"),
    );
    shop.until("topic/t", "Ready", "Applied");
    assert_ne!(store(shop), lost);
}

#[test]
#[ignore = "needs the cluster, and weed on the PATH"]
fn locally_a_lost_volume_serves_nothing_until_it_is_restored_or_given_up_and_readers_are_told() {
    let (bucket, shop) = (Bucket::start(0), Namespace::new("lost"));
    bucket.add_credentials(&shop);
    let backup = json!({"url": "s3://backups/shop", "secretName": "s3", "schedule": "*/3 * * * * *", "keep": 2});
    shop.apply(resource("TopicEngine", "default", json!({"backup": backup})));
    shop.apply_topic("t", json!({}));
    shop.start(app_pod("app"));
    let (write, first) =
        (|| shop.call("t", Some(one_record())).unwrap()["last_seq"].take(), store(&shop));
    let read = |cursor: &Value| shop.call("t/diff", Some(json!({"from_seq": cursor}))).unwrap();
    write();
    // The first may have been under way.
    for _ in 0..2 {
        let before = bucket.newest(&first);
        until("a backup", || bucket.newest(&first) > before);
    }
    shop.nudge();
    until("the status to know of it", || {
        shop.get("topicengine/default")["status"]["lastBackupAt"].is_string()
    });
    shop.expect("recover --choose empty --yes", "", 1, "nothing to recover");
    let (path, cursor) = (shop.volume_path(), write());
    run(&format!("find {path} -mindepth 1 -delete")).unwrap();
    shop.kill_engine();

    assert!(
        shop.until("topicengine/default", "Stalled", "VolumeLost")
            .contains(&format!("{first}:restore"))
    );
    shop.until("topic/t", "Stalled", "EngineNotReady");
    shop.in_pod("app", || api("GET /v0/ready").fails(503, "engine_unavailable"));
    assert_eq!(shop.call_with(&shop.token("default"), "GET", "/v0/topics/t"), "503");
    shop.expect("recover", "", 0, "Loses what was written to t since 20");
    recover(&shop, &first, "restore");
    assert_eq!(
        (&read(&json!(0))["records"][0]["data"], &read(&cursor)["tombstone"]["reason"]),
        (&json!("kept"), &json!("restored"))
    );

    // This time the claim goes, as it must when a node has.
    let (cursor, second) = (write(), store(&shop));
    until("the new store's backup", || bucket.newest(&second).is_some());
    assert!(bucket.newest(&first).is_some(), "the lost store's backups were pruned");
    shop.kubectl("delete pvc/topics-default --wait=false");
    shop.nudge();
    shop.until("topicengine/default", "Stalled", "ClaimDeleted");
    // Nor does deleting the TopicEngine make the loss unknown: the Topic has it made again.
    shop.kubectl("delete topicengine/default");
    until("the claim to go", || shop.get("pvc/topics-default").is_null());
    assert!(shop.until("topicengine/default", "Stalled", "VolumeLost").contains("has gone"));
    assert_eq!(shop.get("pvc/topics-default"), Value::Null);
    assert!(!shop.expect("gaps", "", 1, "has gone").contains("No gaps"));
    shop.expect("doctor", "", 1, "has no claim");
    recover(&shop, &second, "empty");
    write();
    assert_eq!(
        (&read(&cursor)["tombstone"]["reason"], &shop.state("t")["count"]),
        (&json!("restored"), &json!(1))
    );

    let copy = Namespace::new("copy");
    bucket.add_credentials(&copy);
    let restore = |id: Option<&str>| {
        let from = json!({"url": "s3://backups/shop", "secretName": "s3", "backup": id.unwrap_or_default()});
        copy.apply(resource("TopicEngine", "default", json!({"restoreFrom": from})));
    };
    copy.apply(resource("TopicEngine", "default", json!({})));
    copy.until("topicengine/default", "Ready", "Serving");
    restore(None);
    assert!(
        copy.until("topicengine/default", "Stalled", "RestoreFailed").contains("several stores")
    );
    restore(Some(&first));
    until("the copy", || copy.get("topicengine/default")["status"]["orphans"] == json!(["t"]));
}

/// A class that cannot grow, with one volume of 1Gi that goes with its claim.
fn add_fixed_class(name: &str) {
    let script = format!(
        r#"mkdir "$CLUSTER_STATE/volumes/{name}" && kubectl create -f - <<END
---
{{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: {name}}},
 provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}}
---
{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {name}}},
 spec: {{storageClassName: {name}, capacity: {{storage: 1Gi}}, accessModes: [ReadWriteOnce],
  persistentVolumeReclaimPolicy: Delete, local: {{path: $CLUSTER_STATE/volumes/{name}}},
  nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: Exists}}]}}]}}}}}}}}
END"#
    );
    inside(&["sh", "-c", &script], "").unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn locally_an_unused_claim_moves_to_a_class_named_later_and_one_that_cannot_grow_blocks_nothing() {
    let shop = Namespace::new("fixed");
    let sized = |size| {
        shop.apply(resource(
            "TopicEngine",
            "default",
            json!({"storage": {"className": shop.0, "size": size}}),
        ))
    };
    add_fixed_class(&shop.0);
    shop.apply_topic("t", json!({"retention": {"capBytes": "2Gi"}}));
    shop.start(app_pod("app"));
    let unused = store(&shop);
    sized("5Gi");
    assert!(shop.until("topicengine/default", "Reconciling", "ClaimUnbound").contains(&shop.0));
    sized("1Gi");
    shop.until("topicengine/default", "Ready", "Serving");
    shop.until("topic/t", "Ready", "Applied");
    assert_ne!(store(&shop), unused);
    assert_eq!(shop.call("t", Some(one_record())).unwrap()["first_seq"], 1);

    let process = shop.engine_process();
    sized("2Gi");
    shop.until("topicengine/default", "Stalled", "VolumeCannotGrow");
    shop.apply_topic("u", json!({}));
    shop.call("u", Some(one_record())).unwrap();
    sized("1Gi");
    shop.until("topicengine/default", "Ready", "Serving");
    let warnings = shop.warnings();
    assert!(
        warnings.contains("add up to 2Gi, and the volume has 1Gi") && warnings.contains("Retain"),
        "{warnings}"
    );
    assert_eq!(shop.engine_process(), process);
}

#[test]
#[ignore = "needs the cluster"]
fn locally_size_is_a_minimum_and_growth_is_asked_for_while_the_engine_is_down() {
    let shop = Namespace::new("growth");
    let apply = |spec| shop.apply(resource("TopicEngine", "default", spec));
    let requested =
        || shop.get("pvc/topics-default")["spec"]["resources"]["requests"]["storage"].take();
    apply(json!({"storage": {"size": "5Gi"}}));
    shop.until("topicengine/default", "Ready", "Serving");
    for within_its_100gi in ["1Gi", "50Gi"] {
        apply(json!({"storage": {"size": within_its_100gi}}));
        shop.until("topicengine/default", "Ready", "Serving");
        assert_eq!(requested(), "5Gi");
    }
    apply(json!({"nodeSelector": {"absent": "node"}}));
    assert!(!shop.until("topicengine/default", "Reconciling", "Unschedulable").contains("delete"));
    apply(json!({"nodeSelector": {"absent": "node"}, "storage": {"size": "200Gi"}}));
    until("the request", || requested() == "200Gi");
}

#[test]
#[ignore = "needs the cluster"]
fn locally_after_a_recovery_every_reader_of_an_old_topic_is_told_and_none_of_a_new_one() {
    let log = |groups: &[&str]| json!({"groups": Vec::from_iter(groups.iter().map(|name| json!({"name": name, "start": "latest"})))});
    let mut routed = log(&["billing"]);
    routed["routes"] = json!([{"to": "copy"}]);
    let topics = [("copy", json!({})), ("t", routed), ("jobs", json!({"type": "queue"}))];
    let shop = Namespace::with_records("told", &topics);
    run(&format!("find {} -mindepth 1 -delete", shop.volume_path())).unwrap();
    shop.kill_engine();
    assert!(!shop.until("topicengine/default", "Stalled", "VolumeLost").contains(":restore"));
    shop.expect("recover --choose restore --yes", "", 1, "not open to this engine");
    recover(&shop, &store(&shop), "empty");
    until("the Topics", || {
        let is_applied =
            |name| shop.get(&format!("topic/{name}"))["status"]["storeId"] == store(&shop);
        topics.iter().all(|(name, _)| is_applied(name))
    });

    assert_eq!(shop.state("t/groups/billing")["gaps"], 1);
    assert_eq!(shop.state("jobs")["queue"]["gaps"], 1);
    let told =
        |path: &str, body| shop.call(path, Some(body)).unwrap()["tombstone"]["reason"].take();
    let reasons = [
        told("t/diff", json!({"group": "billing"})),
        told("t/claim", json!({"group": "billing", "node": "n"})),
        told("t/claim", json!({"group": "first-use", "node": "n"})),
        told("jobs/claim", json!({"node": "n"})),
    ];
    assert_eq!(reasons, ["restored"; 4]);

    shop.apply_topic("t", log(&["billing", "added"]));
    shop.apply_topic("new", log(&["billing"]));
    let reasons = [
        told("t/diff", json!({"group": "added"})),
        told("new/diff", json!({"from_seq": 0})),
        told("new/claim", json!({"group": "billing", "node": "n"})),
    ];
    assert_eq!(reasons, [Value::Null, Value::Null, Value::Null]);
}

#[test]
#[ignore = "needs the cluster"]
fn locally_a_volume_that_is_nearly_full_is_warned_of_with_its_largest_topic() {
    let shop = Namespace::new("filling");
    add_fixed_class(&shop.0);
    let on_volume = |script: &str| {
        inside(
            &["sh", "-ec", &format!(r#"volume="$CLUSTER_STATE/volumes/{}"; {script}"#, shop.0)],
            "",
        )
        .unwrap()
    };
    on_volume(r#"mount -t tmpfs -o size=200m tmpfs "$volume""#);
    shop.apply(resource(
        "TopicEngine",
        "default",
        json!({"storage": {"className": shop.0, "size": "1Gi"}}),
    ));
    shop.apply_topic("small", json!({}));
    shop.apply_topic("large", json!({}));
    shop.expect(
        "publish large",
        &format!("\"{}\"\n", "x".repeat(10_000)).repeat(100),
        0,
        "100 records",
    );
    assert!(!shop.warnings().contains("nearly full"));
    on_volume(r#"fallocate -l 172M "$volume/other""#);
    until("the warning", || {
        shop.nudge();
        shop.topics("doctor", "")
            .1
            .contains(r#"the volume is nearly full, and topic "large" holds most"#)
    });
    on_volume(r#"rm "$volume/other""#);
}

#[test]
#[ignore = "needs the cluster"]
fn a_retained_volume_is_bound_again_by_the_manuals_steps_with_nothing_lost() {
    let shop = Namespace::with_records("rebind", &[("t", json!({}))]);
    let (before, volume) = (store(&shop), shop.set_reclaim_policy("Retain"));
    shop.kubectl("delete pvc/topics-default pod/topics-default-0");
    shop.until("topicengine/default", "Stalled", "VolumeLost");
    until("the hint", || {
        shop.expect("recover", "", 0, "Loses every record")
            .contains(&format!("Volume {volume} was once"))
    });

    let section =
        include_str!("../../../docs/operating.md").split_once("## A retained volume").unwrap().1;
    let steps = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let steps = steps
        .replace("NAMESPACE=shop", &format!("NAMESPACE={}", shop.0))
        .replace("VOLUME=pvc-1234", &format!("VOLUME={volume}"));
    inside(&["sh", "-ec", &steps], "").unwrap();
    shop.until("topicengine/default", "Ready", "Serving");
    assert_eq!((store(&shop), shop.state("t")["count"].take()), (before, json!(1)));
}
