//! Acks and commits that append, and retention that waits for groups.

use serde_json::{Value, json};

use crate::harness::{Engine, pick};

fn output(topic: &str, data: u64) -> Value {
    json!({"topic": topic, "records": [{"data": data}]})
}

fn conflict(call: topics_testkit::Call) -> Value {
    let mut reply = call.send();
    assert_eq!((reply.status, &reply.json["error"]["code"]), (409, &json!("conflict")));
    reply.json["error"]["detail"].take()
}

#[test]
fn an_ack_and_its_appends_happen_together_or_not_at_all() {
    let engine = Engine::start();
    engine.put("q", json!({"type": "queue"}));
    engine.put("small", json!({"cap_records": 1, "discard": "reject"}));
    engine.put("out", json!({}));
    engine.append("q", [1, 2]);
    engine.post("q/claim", json!({"node": "w"})).ok();
    let ack = |seqs: Value, append: Value| {
        engine.post("q/ack", json!({"node": "w", "seqs": seqs, "append": append}))
    };

    assert_eq!(conflict(ack(json!([1, 2]), json!([output("out", 1)]))), json!({"skipped": [2]}));
    let expecting = json!({"topic": "small", "records": [{"data": 1}], "expect": {"head_seq": 7}});
    assert_eq!(
        conflict(ack(json!([1]), json!([output("out", 1), expecting]))),
        json!({"topic": "small", "head_seq": 0})
    );
    ack(json!([1]), json!([output("new", 1), output("small", 1), output("small", 2)]))
        .fails(400, "record_too_large");
    ack(json!([1]), json!(vec![output("out", 1); 17])).fails(400, "batch_too_large");
    for (entry, cause) in [
        (json!({"records": [{"data": 1}]}), "needs a topic"),
        (json!({"topic": "out", "record": []}), "records"),
        (json!({"topic": "out", "records": []}), "one record"),
    ] {
        assert!(ack(json!([1]), json!([entry])).fails(400, "invalid_request").contains(cause));
    }
    assert_eq!((engine.data("q"), engine.data("out")), (json!([1, 2]), json!([])));
    engine.call("GET /v0/topics/new").fails(404, "topic_not_found");

    let done =
        ack(json!([1]), json!([output("out", 10), output("new", 11), output("out", 12)])).ok();
    assert_eq!(
        (&done["acked"], &done["appended"][2]),
        (&json!(1), &json!({"topic": "out", "first_seq": 2, "last_seq": 2}))
    );
    assert_eq!(
        ["q", "out", "new"].map(|it| engine.data(it)),
        [json!([2]), json!([10, 12]), json!([11])]
    );
    assert_eq!(conflict(ack(json!([1]), json!([output("out", 10)]))), json!({"skipped": [1]}));
}

#[test]
fn a_commit_that_appends_happens_once_and_needs_the_rights_of_each_part() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", "all,reader:r")]);
    engine.post("in", crate::harness::records([1, 2, 3])).key("all").ok();
    let commit = |key, body| engine.post("in/groups/g/commit", body).key(key);
    let step = json!({"seq": 2, "append": [output("out", 3)]});
    commit("reader", step.clone()).fails(403, "forbidden");
    assert_eq!(
        pick(&commit("all", step.clone()).ok(), "cursor appended"),
        json!([2, [{"topic": "out", "first_seq": 1, "last_seq": 1}]])
    );
    assert_eq!(conflict(commit("all", step)), json!({"cursor": 2}));
    assert_eq!(
        conflict(commit("reader", json!({"seq": 3, "expect_cursor": 0}))),
        json!({"cursor": 2})
    );
    assert_eq!(commit("reader", json!({"seq": 3, "expect_cursor": 2})).ok()["cursor"], 3);
    assert_eq!(engine.call("GET /v0/topics/out").key("all").ok()["count"], 1);
}

#[test]
fn a_write_to_a_topic_that_is_full_of_unread_records_names_the_slowest_group() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 2, "protect_unread": true}));
    engine.call("PUT /v0/topics/t/groups/billing").json(json!({"declared": true})).ok();
    engine.append("t", [1, 2]);
    assert_eq!(
        engine.metric(r#"topics_group_cap_used_ratio{topic="t",group="billing"}"#),
        Some(1.0)
    );
    let refused = engine.post("t", crate::harness::records([3])).send();
    assert_eq!(
        (refused.status, &refused.json["error"]["detail"]),
        (422, &json!({"limit": "cap_records", "max": 2, "group": "billing"}))
    );
    let price = |config: Value| {
        engine.call("PUT /v0/topics/t?dry_run=true").json(config).ok()["would_drop"]["records"]
            .take()
    };
    assert_eq!(
        [
            price(json!({"cap_records": 1, "protect_unread": true})),
            price(json!({"cap_records": 1}))
        ],
        [0, 1]
    );
    engine.post("t/groups/billing/commit", json!({"seq": 1})).ok();
    engine.append("t", [3]);
    assert_eq!(engine.data("t"), json!([2, 3]));
}
