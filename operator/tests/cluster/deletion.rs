//! What deleting a Topic or a namespace does to records.

use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Namespace, resource, run};

fn deleting() -> Value {
    json!({"deletionPolicy": "Delete"})
}

#[test]
#[ignore = "needs the cluster"]
fn a_pruned_topic_is_an_orphan_that_keeps_its_name_unless_it_said_delete() {
    let shop = Namespace::with_records(
        "pruned",
        &[("kept", json!({})), ("gone", deleting()), ("spared", deleting())],
    );
    shop.apply(resource("TopicEngine", "other", json!({})));
    shop.apply_topic("spared", json!({}));
    for topic in ["kept", "spared"] {
        assert_eq!(
            shop.get(&format!("topic/{topic}"))["metadata"]["finalizers"]
                .as_array()
                .map_or(0, Vec::len),
            0
        );
    }
    shop.kubectl("delete topic/kept topic/gone topic/spared");
    until("the orphans", || {
        shop.get("topicengine/default")["status"]["orphans"] == json!(["kept", "spared"])
    });

    shop.apply(resource("Topic", "kept", json!({"engine": "other"})));
    assert!(shop.until("topic/kept", "Stalled", "RetainedElsewhere").contains("engine default"));
    shop.kubectl("delete topicengine/default");
    until("the same doubt", || {
        shop.until("topic/kept", "Stalled", "RetainedElsewhere").contains("pvc/topics-default")
    });
    shop.kubectl("delete topic/kept");
    ["kept", "gone", "spared"].iter().for_each(|topic| shop.apply_topic(topic, json!({})));
    assert_eq!(["kept", "gone", "spared"].map(|it| shop.state(it)["count"].clone()), [1, 0, 1]);
}

#[test]
#[ignore = "needs the cluster"]
fn a_namespace_goes_while_its_engine_is_down() {
    let shop = Namespace::new("doomed");
    shop.apply_topic("kept", json!({}));
    shop.apply_topic("gone", deleting());
    assert_eq!(
        shop.get("topic/gone")["metadata"]["finalizers"],
        json!(["topics.dev/delete-records"])
    );
    shop.apply(resource("TopicEngine", "default", json!({"image": "localhost/absent:1"})));
    shop.until("topicengine/default", "Stalled", "ImageUnavailable");
    run(&format!("kubectl delete namespace {} --timeout 2m", shop.0)).unwrap();
}
