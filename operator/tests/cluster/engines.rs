//! TopicEngines that are deleted, broken, paused or updated by hand.

use std::time::Instant;

use serde_json::json;
use topics_testkit::until;

use crate::argo::health;
use crate::harness::{Namespace, app_pod, one_record, resource, storage_class};

#[test]
#[ignore = "needs the cluster"]
fn records_outlive_their_topic_and_their_engine() {
    let shop = Namespace::new("outlive");
    shop.apply_topic("t", json!({}));
    shop.start(app_pod("app"));
    shop.call("t", Some(one_record())).unwrap();

    shop.kubectl("delete topic/t topicengine/default");
    until("the engine to go", || shop.get("pod/topics-default-0").is_null());
    shop.apply_topic("t", json!({}));
    assert_eq!(shop.state("t")["count"], 1);
}

#[test]
#[ignore = "needs the cluster"]
fn a_broken_engine_says_why_and_recovers_when_its_spec_is_mended() {
    let shop = Namespace::new("mended");
    let apply = |spec| shop.apply(resource("TopicEngine", "big", spec));
    let on = |class: &str| json!({"className": class, "size": "1Gi"});
    shop.apply(resource("Topic", "t", json!({"engine": "big"})));
    apply(json!({"storage": on("absent")}));
    assert!(shop.until("topicengine/big", "Stalled", "StorageClassMissing").contains("absent"));

    apply(json!({"storage": on(&storage_class()), "image": "localhost/absent:1"}));
    shop.until("topicengine/big", "Stalled", "ImageUnavailable");
    assert!(shop.until("topic/t", "Stalled", "EngineNotReady").contains("localhost/absent:1"));

    let resources = json!({"limits": {"memory": 4_294_967_296u64, "cpu": 1}, "requests": {"memory": "64Mi", "cpu": "10m"}});
    apply(json!({"storage": on(&storage_class()), "resources": resources}));
    shop.until("topic/t", "Ready", "Applied");
    assert_eq!(
        shop.get("pod/topics-big-0")["spec"]["containers"][0]["resources"]["limits"]["cpu"],
        "1"
    );
    let mut pod = app_pod("app");
    pod["metadata"]["annotations"] = json!({"topics.dev/port": "4100"});
    shop.start(pod);
    shop.call("t", Some(one_record())).unwrap();

    apply(json!({"storage": on("absent"), "resources": resources}));
    let advice = shop.until("topicengine/big", "Stalled", "StorageClassDiffers");
    assert!(advice.contains("does not exist") && !advice.contains("delete"), "{advice}");
    shop.apply_topic("t", json!({"engine": "big", "retention": {"ttl": "1d"}}));

    let impossible = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}});
    apply(json!({"storage": on(&storage_class()), "resources": impossible}));
    shop.until("topicengine/big", "Stalled", "RefusedByKubernetes");
    shop.apply_topic("t", json!({"engine": "big", "retention": {"ttl": "2d"}}));
    assert_eq!(shop.state("t")["count"], 1);
}

#[test]
#[ignore = "needs the cluster"]
fn a_manual_engine_restarts_only_when_told_and_a_paused_one_is_left_alone() {
    let shop = Namespace::new("manual");
    let apply = |spec| shop.apply(resource("TopicEngine", "default", spec));
    apply(json!({}));
    shop.until("topicengine/default", "Ready", "Serving");
    let (process, certificate) = (shop.engine_process(), shop.secret("topics-tls", "tls.crt"));
    shop.kubectl("annotate --overwrite secret/topics-tls topics.dev/renew-at=now");
    assert_eq!(
        shop.get("networkpolicy/topics-default")["spec"]["ingress"][0]["ports"][0]["port"],
        4000
    );

    apply(json!({"backup": {"url": "s3://b", "schedule": "0 0 30 2 *"}}));
    assert!(
        shop.until("topicengine/default", "Stalled", "InvalidSpec")
            .contains("spec.backup.schedule")
    );
    apply(
        json!({"updateStrategy": "Manual", "backup": {"url": "s3://b", "secretName": "absent", "schedule": "* * * * * *"}}),
    );
    until("the warning", || shop.warnings().contains("waiting for a restart"));
    until("the renewal", || shop.secret("topics-tls", "tls.crt") != certificate);
    assert_eq!(shop.engine_process(), process);
    shop.kubectl("delete pod/topics-default-0");
    until("the new spec", || {
        let warnings = shop.warnings();
        warnings.contains("the last backup failed: TOPICS_BACKUP_URL: S3 needs credentials")
            && !warnings.contains("waiting")
    });

    shop.kubectl("annotate topicengine/default topics.dev/paused=true");
    until("the pause", || health(&shop.get("topicengine/default")) == "Suspended");
    shop.kubectl("scale statefulset/topics-default --replicas=0");
    until("the pod to go", || shop.engine_process().is_null());
    assert_eq!(shop.get("statefulset/topics-default")["spec"]["replicas"], 0);
    shop.kubectl("annotate topicengine/default topics.dev/paused-");
    shop.until("topicengine/default", "Ready", "Serving");
    assert!(shop.kubectl("get events").contains("had been edited"));
}

#[test]
#[ignore = "needs the cluster"]
fn locally_an_engine_that_hangs_is_replaced() {
    let shop = Namespace::with_records("hung", &[("t", json!({}))]);
    let since = Instant::now();
    shop.signal_engine("SIGSTOP");
    assert_eq!(shop.state("t")["count"], 1);
    println!("a hung engine served again after {:.0?}", since.elapsed());
}
