use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Namespace, app_pod, resource};

fn one_record() -> Option<Value> {
    Some(json!({"records": [{"data": "kept"}]}))
}

#[test]
#[ignore = "needs the cluster"]
fn the_engine_is_closed_to_the_cluster_and_apps_cannot_reconfigure_it() {
    let shop = Namespace::new("closed");
    shop.apply_topic("t", json!({}));
    shop.start(app_pod("app"));
    let direct = shop.shell("wget -qO- http://topics-default:4000/v0/topics/t").unwrap_err();
    assert!(direct.contains("401"), "{direct}");
    let as_app = ["-H", &shop.authorization("app")];
    let statuses =
        ["GET", "PUT", "DELETE"].map(|method| shop.call_engine(method, "/v0/topics/t", &as_app));
    assert_eq!(statuses, ["200", "403", "403"]);
    assert!(shop.call("undeclared", one_record()).unwrap_err().contains("404"));

    let address = |pod| shop.get(pod)["status"]["podIP"].as_str().unwrap().to_owned();
    let fetch = |pod, rest| shop.shell(&format!("wget -qO- http://{}:{rest}", address(pod)));
    assert!(fetch("pod/app", "4000/v0/topics/t").unwrap_err().contains("refused"));
    assert!(fetch("pod/app", "14000/v0/topics/t").unwrap_err().contains("404"));
    assert!(fetch("pod/topics-default-0", "9090/v0/topics/t").unwrap_err().contains("404"));
    assert!(fetch("pod/topics-default-0", "9090/metrics").unwrap().contains("topics_ready 1"));
}

#[test]
#[ignore = "needs the cluster"]
fn records_outlive_their_topic_and_their_engine() {
    let shop = Namespace::new("outlive");
    shop.apply_topic("t", json!({}));
    shop.start(app_pod("app"));
    shop.call("t", one_record()).unwrap();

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
    let on = |class| json!({"className": class, "size": "1Gi"});
    shop.apply(resource("Topic", "t", json!({"engine": "big"})));
    apply(json!({"storage": on("absent")}));
    assert!(
        shop.until("topicengine/big", "Reconciling", "Unschedulable").contains("pvc topics-big")
    );

    apply(json!({"storage": on("local-nvme"), "image": "localhost/absent:1"}));
    shop.until("topicengine/big", "Stalled", "ImageUnavailable");
    assert!(shop.until("topic/t", "Stalled", "EngineNotReady").contains("localhost/absent:1"));

    let resources = json!({"limits": {"memory": 4_294_967_296u64, "cpu": 1}, "requests": {"memory": "64Mi", "cpu": "10m"}});
    apply(json!({"storage": on("local-nvme"), "resources": resources}));
    shop.until("topic/t", "Ready", "Applied");
    assert_eq!(
        shop.get("pod/topics-big-0")["spec"]["containers"][0]["resources"]["limits"]["cpu"],
        "1"
    );
    let mut pod = app_pod("app");
    pod["metadata"]["annotations"] = json!({"topics.dev/engine": "big", "topics.dev/port": "4100"});
    shop.start(pod);
    shop.call("t", one_record()).unwrap();

    apply(json!({"storage": on("absent"), "resources": resources}));
    assert!(shop.until("topicengine/big", "Stalled", "StorageClassDiffers").contains("To move"));
    shop.apply_topic("t", json!({"engine": "big", "retention": {"ttl": "1d"}}));

    let impossible = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}});
    apply(json!({"storage": on("local-nvme"), "resources": impossible}));
    shop.until("topicengine/big", "Stalled", "RefusedByKubernetes");
    shop.apply_topic("t", json!({"engine": "big", "retention": {"ttl": "2d"}}));
    assert_eq!(shop.state("t")["count"], 1);
}
