//! Pages and long-polls.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Engine, GAP, each, pick};

#[test]
fn pages_obey_their_limits_and_one_record_always_fits() {
    let engine = Engine::start();
    engine.append("t", 1000..2500);
    let page = |body: Value| {
        let page = engine.diff("t", body);
        (page["records"].as_array().unwrap().len(), pick(&page, "next_from_seq lag caught_up"))
    };
    assert_eq!(page(json!({"limit": 0})), (256, json!([256, 1244, false])));
    assert_eq!(page(json!({"limit": 5000})), (1000, json!([1000, 500, false])));
    assert_eq!(page(json!({"max_batch_bytes": 11})), (2, json!([2, 1498, false])));
    assert_eq!(page(json!({"max_batch_bytes": 1})), (1, json!([1, 1499, false])));
    assert_eq!(page(json!({"from_seq": 1499})), (1, json!([1500, 0, true])));
    assert_eq!(page(json!({"from_seq": 1500})), (0, json!([1500, 0, true])));
}

#[test]
fn tags_are_opt_in_and_meta_is_opt_out() {
    let engine = Engine::start();
    engine.write("t", json!({"records": [{"data": 1, "tag": "t", "meta": {}}]}));
    let keys = |body| {
        Vec::from_iter(engine.diff("t", body)["records"][0].as_object().unwrap().keys().cloned())
    };
    assert_eq!(keys(json!({})), ["$seq", "$ts", "data", "meta"]);
    assert_eq!(
        keys(json!({"include_tags": true, "include_meta": false})),
        ["$seq", "$tag", "$ts", "data"]
    );
}

#[test]
fn a_readers_own_nodes_are_skipped_silently_unless_the_topic_says_otherwise() {
    let engine = Engine::start();
    engine.write(
        "t",
        json!({"node": "a", "records": [{"data": 1}, {"data": 2, "node": "b"}, {"data": 3}]}),
    );
    let read = |node: Value| {
        let page = engine.diff("t", json!({"node": node}));
        assert_eq!(pick(&page, "next_from_seq caught_up tombstone"), json!([3, true, null]));
        each(&page["records"], "$node")
    };
    assert_eq!((read(json!("a")), read(json!(["a", "b"]))), (json!(["b"]), json!([])));
    engine.put("t", json!({"dedupe_node": false}));
    assert_eq!(read(json!("a")), json!(["a", "b", "a"]));
}

#[test]
fn a_long_poll_sleeps_through_its_own_records_and_wakes_for_anothers() {
    let engine = Engine::start();
    for class in ["ephemeral", "memory", "disk", "fsync"] {
        engine.put(class, json!({"durability": class}));
        thread::scope(|scope| {
            let reader =
                scope.spawn(|| engine.diff(class, json!({"wait_ms": 30_000, "node": "me"})));
            engine.until_read(class);
            engine.write(class, json!({"node": "me", "records": [{"data": "own"}]}));
            engine.append(class, ["wanted"]);
            let page = reader.join().unwrap();
            assert_eq!(each(&page["records"], "data"), json!(["wanted"]));
            assert!(
                page["performance"]["server_total_ms"].as_f64() < Some(30_000.0),
                "it timed out"
            );
        });
    }
}

#[test]
fn a_long_poll_ends_empty_at_its_deadline_and_with_404_at_a_delete() {
    let engine = Engine::start();
    engine.put("quiet", json!({}));
    let started = Instant::now();
    assert_eq!(
        pick(&engine.diff("quiet", json!({"wait_ms": 200})), "records caught_up"),
        json!([[], true])
    );
    assert!(started.elapsed() >= Duration::from_millis(200));

    engine.put("t", json!({}));
    thread::scope(|scope| {
        let poll = engine.call("POST /v0/topics/t/diff").json(json!({"wait_ms": 30_000}));
        scope.spawn(|| poll.fails(404, "topic_not_found"));
        engine.until_read("t");
        engine.call("DELETE /v0/topics/t").ok();
    });
}

#[test]
fn a_cursor_from_another_history_is_told_and_starts_over() {
    let engine = Engine::start();
    engine.append("t", 1..=2);
    let page = engine.diff("t", json!({"from_seq": 50}));
    assert_eq!(pick(&page["tombstone"], GAP), json!([51, 51, "recreated", 0]));
    assert_eq!(
        (each(&page["records"], "$seq"), &page["next_from_seq"]),
        (json!([1, 2]), &json!(2))
    );
    assert_eq!(engine.diff("t", json!({"from_seq": u64::MAX}))["next_from_seq"], 2);
}
