//! Deleting records on purpose, and erasing them.

use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Engine, GAP, each, pick};

/// Each record's payload names its tag.
fn write_tagged(engine: &Engine, topic: &str, tags: &[&str]) {
    let record = |tag| json!({"data": format!("payload of {tag}"), "tag": tag});
    engine.write(topic, json!({"records": Vec::from_iter(tags.iter().map(record))}));
}

fn delete(engine: &Engine, body: Value) -> Value {
    engine.call("POST /v0/topics/t/delete").json(body).ok()
}

fn on_disk(engine: &Engine, text: &str) -> bool {
    engine.files().iter().any(|file| String::from_utf8_lossy(file).contains(text))
}

#[test]
fn each_form_removes_silently_for_good_and_never_a_later_record() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    write_tagged(&engine, "t", &["a:1", "a:2", "b", "a", "b", "a:1", "c", "c", "c", "*"]);
    engine.restart();
    for (body, left) in [
        (json!({"match": "a"}), json!([1, 2, 3, 5, 6, 7, 8, 9, 10])),
        (json!({"match": ["tag", "Eq", "*"]}), json!([1, 2, 3, 5, 6, 7, 8, 9])),
        (json!({"match": ["tag", "Glob", "a:*"], "before_seq": 6}), json!([3, 5, 6, 7, 8, 9])),
        (json!({"from_seq": 7, "before_seq": 9}), json!([3, 5, 6, 7, 9])),
        (json!({"before_seq": 6}), json!([6, 7, 9])),
    ] {
        let reply = delete(&engine, body);
        assert!(reply["performance"]["fsync_ms"].as_f64() > Some(0.0));
        engine.crash();
        let page = engine.diff("t", json!({}));
        assert_eq!(
            (each(&page["records"], "$seq"), pick(&page, "tombstone next_from_seq")),
            (left, json!([null, 10]))
        );
        let fields = "earliest_seq head_seq count bytes";
        assert_eq!(pick(&reply, fields), pick(&engine.state("t"), fields));
    }
    assert_eq!(
        pick(&delete(&engine, json!({"before_seq": 1000})), "deleted count earliest_seq"),
        json!([3, 0, 11])
    );
    write_tagged(&engine, "t", &["a"]);
    assert_eq!(each(&engine.diff("t", json!({}))["records"], "$seq"), json!([11]));
}

#[test]
fn a_delete_makes_room_under_a_cap_and_hides_no_loss() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 3}));
    write_tagged(&engine, "t", &["lost", "lost", "x", "x", "kept"]);
    delete(&engine, json!({"match": "x"}));
    write_tagged(&engine, "t", &["new", "new"]);
    let page = engine.diff("t", json!({"from_seq": 1}));
    assert_eq!(
        (pick(&page["tombstone"], GAP), each(&page["records"], "$seq")),
        (json!([2, 2, "cap", 1]), json!([5, 6, 7]))
    );
    assert!(engine.diff("t", json!({"from_seq": 2}))["tombstone"].is_null());
}

#[test]
fn erase_answers_only_when_no_file_holds_the_payload_or_the_tag() {
    let mut engine = Engine::start();
    for restart in [Engine::restart, Engine::crash] {
        for (topic, tags) in
            [("t", ["tenant-kept", "tenant-gone"]), ("dropped", ["tenant-dropped"; 2])]
        {
            engine.put(topic, json!({"durability": "fsync"}));
            write_tagged(&engine, topic, &tags);
        }
        restart(&mut engine);
    }
    assert!(on_disk(&engine, "tenant-gone") && on_disk(&engine, "tenant-dropped"));
    let reply = engine
        .call("POST /v0/topics/t/delete?erase=true")
        .json(json!({"match": "tenant-gone"}))
        .ok();
    assert!(reply["deleted"] == 2 && !on_disk(&engine, "tenant-gone"));

    engine.call("DELETE /v0/topics/dropped").ok();
    assert_eq!(engine.call("DELETE /v0/topics/dropped?erase=true").ok()["deleted"], false);
    assert!(!on_disk(&engine, "tenant-dropped"));
    assert_eq!(engine.read_all("t").0.len(), 2);
}

#[test]
fn without_erase_the_bytes_go_by_themselves() {
    let mut engine = Engine::with(&[("TOPICS_ERASE_WITHIN_MS", "2000")]);
    write_tagged(&engine, "t", &["tenant-kept", "tenant-gone"]);
    engine.restart();
    delete(&engine, json!({"match": "tenant-gone"}));
    engine.crash();
    until("the erasure", || !on_disk(&engine, "tenant-gone") && on_disk(&engine, "tenant-kept"));
}

#[test]
fn a_delete_that_is_unclear_removes_nothing() {
    let engine = Engine::start();
    write_tagged(&engine, "t", &["a"]);
    for (body, cause) in [
        (json!({}), "needs before_seq, match"),
        (json!({"from_seq": 0, "match": null}), "needs before_seq, match"),
        (json!({"before_seq": 9, "tag": "b"}), "unknown field"),
        (json!({"match": ["tag", "Glob", "a"]}), "must end in *"),
        (json!({"match": ["node", "Eq", "a"]}), "expected a tag"),
        (json!({"match": ["tag", "Eq", "a", "b"]}), "expected a tag"),
        (json!({"match": []}), "expected a tag"),
        (json!({"before_seq": -1}), "negative"),
    ] {
        let message =
            engine.call("POST /v0/topics/t/delete").json(body).fails(400, "invalid_request");
        assert!(message.contains(cause), "{message}");
    }
    engine.call("POST /v0/topics/absent/delete").fails(404, "topic_not_found");
    assert_eq!(engine.state("t")["count"], 1);
}
