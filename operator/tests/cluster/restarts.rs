//! What apps see while engines restart.

use serde_json::{Value, json};
use topics_protocol::parse_event_id;
use topics_testkit::{Events, ride_out, until};

use crate::harness::{Namespace, api, app_pod, one_record, resource};

#[test]
#[ignore = "needs the cluster"]
fn locally_apps_see_nothing_when_the_engine_pod_is_deleted_and_killed_ten_times() {
    let shop = Namespace::new("restarts");
    shop.apply_topic("log", json!({}));
    shop.apply_topic("jobs", json!({"type": "queue"}));
    shop.start(app_pod("app"));
    shop.in_pod("app", || {
        ride_out(4000, 10, |round| match round % 2 {
            0 => _ = shop.kubectl("delete pod topics-default-0"),
            _ => shop.kill_engine(),
        });
    });
    let sidecar = &shop.get("pod/app")["status"]["initContainerStatuses"][0];
    assert_eq!(sidecar["restartCount"], 0);
}

#[test]
#[ignore = "needs the cluster"]
fn locally_two_engines_look_like_one_and_one_that_stays_down_takes_only_its_own_topics() {
    let shop = Namespace::new("two");
    shop.apply(resource("TopicEngine", "big", json!({})));
    shop.apply(resource("Topic", "b", json!({"engine": "big"})));
    shop.apply_topic("a", json!({}));
    shop.until("topic/b", "Ready", "Applied");
    shop.start(app_pod("app"));
    shop.in_pod("app", || {
        let listed = api("GET /v0/topics").ok()["topics"].clone();
        assert_eq!(
            Value::from_iter(listed.as_array().unwrap().iter().map(|it| it["topic"].clone())),
            json!(["a", "b"])
        );
        let session = api("POST /v0/watch").json(json!({"topics": {"a": {}, "b": {}}})).ok();
        let (url, append) = (session["stream_url"].as_str().unwrap(), |topic| {
            api(&format!("POST /v0/topics/{topic}")).json(one_record())
        });
        let next_id =
            |events: &mut Events| events.find(|it| it.name == "record").unwrap().id.unwrap();
        let cursors = |id: &str| json!(parse_event_id(id.as_bytes()).unwrap());
        append("b").ok();
        let id = next_id(&mut Events::open(4000, url));
        assert_eq!(cursors(&id), json!({"a": 0, "b": 1}));
        let mut events = Events::resume(4000, url, &id);

        shop.apply(resource("TopicEngine", "big", json!({"nodeSelector": {"absent": "node"}})));
        shop.until("topicengine/big", "Reconciling", "Unschedulable");
        append("a").ok();
        assert_eq!(cursors(&next_id(&mut events)), json!({"a": 1, "b": 1}));
        assert!(append("b").fails(503, "engine_unavailable").contains("within 30s"));

        shop.apply(resource("TopicEngine", "big", json!({})));
        until("the engine", || append("b").send().status == 200);
        assert_eq!(cursors(&next_id(&mut events)), json!({"a": 1, "b": 2}));
    });
}
