//! Reading by tag, and appending with `expect`.

use serde_json::{Value, json};
use topics_testkit::{Events, Socket};

use crate::harness::{Engine, GAP, each, pick};

fn with_tags(config: Value) -> Engine {
    let engine = Engine::start();
    engine.put("t", config);
    let records = ["a:1", "b", "a:2", "a:1", "b"].map(|tag| json!({"data": tag, "tag": tag}));
    engine.write("t", json!({"records": records}));
    engine
}

#[test]
fn a_diff_with_match_skips_other_records_and_no_tombstone() {
    let engine = with_tags(json!({}));
    let seqs = |body| each(&engine.diff("t", body)["records"], "$seq");
    assert_eq!(seqs(json!({"match": "a:1"})), json!([1, 4]));
    assert_eq!(seqs(json!({"match": ["tag", "Glob", "a:*"], "from_seq": 1})), json!([3, 4]));
    assert_eq!(seqs(json!({"match": "a:1", "last": 1})), json!([4]));
    assert_eq!(seqs(json!({"match": "a:1", "last": 1, "to_seq": 3})), json!([1]));
    assert_eq!(
        pick(&engine.diff("t", json!({"match": "z"})), "records next_from_seq caught_up lag"),
        json!([[], 5, true, 0])
    );
    engine.post("t/diff", json!({"match": "b", "group": "g"})).fails(400, "invalid_request");

    engine.put("t", json!({"cap_records": 2}));
    for body in [json!({"match": "a:2"}), json!({"match": "a:2", "last": 1})] {
        let page = engine.diff("t", body);
        assert_eq!(
            (pick(&page["tombstone"], GAP), &page["records"]),
            (json!([1, 3, "cap", 3]), &json!([]))
        );
    }
}

#[test]
fn a_watch_with_match_keeps_it_through_a_restart() {
    let mut engine = with_tags(json!({}));
    let first_seqs = |engine: &Engine, path: &str| {
        let mut events = Events::open(engine.port(), path);
        each(&events.find(|event| event.name == "record").unwrap().data["records"], "$seq")
    };
    assert_eq!(first_seqs(&engine, "/v0/topics/t/watch?match=b"), json!([2, 5]));
    assert_eq!(
        first_seqs(&engine, "/v0/topics/t/watch?match=%5B%22tag%22,%22Glob%22,%22a*%22%5D"),
        json!([1, 3, 4])
    );
    let mut socket = Socket::open(engine.port(), "/v0/ws", &[]).unwrap();
    socket.ask(json!({"op": "subscribe", "topics": {"t": {}}, "match": "a:2"}));
    assert_eq!(each(&socket.next().unwrap()["records"], "$seq"), json!([3]));
    drop(socket);

    let watch =
        |topic| engine.call("POST /v0/watch").json(json!({"topics": {"t": topic}, "match": "a:1"}));
    watch(json!({"group": "g"})).fails(400, "invalid_request");
    let url = watch(json!({})).ok()["stream_url"].take();
    engine.restart();
    assert_eq!(first_seqs(&engine, url.as_str().unwrap()), json!([1, 4]));
}

#[test]
fn an_append_whose_condition_fails_writes_nothing_and_says_what_is_so() {
    let mut engine = with_tags(json!({"durability": "fsync"}));
    engine.restart();
    let body = |expect| json!({"records": [{"data": 1, "tag": "b"}], "expect": expect, "idempotency_key": "k"});
    for (expect, detail) in [
        (json!({"head_seq": 4}), json!({"topic": "t", "head_seq": 5})),
        (json!({"tag": "a:1", "last_seq": 1}), json!({"topic": "t", "tag": "a:1", "last_seq": 4})),
        (json!({"tag": "new", "last_seq": 5}), json!({"topic": "t", "tag": "new", "last_seq": 0})),
    ] {
        let reply = engine.post("t", body(expect)).send();
        assert_eq!(
            (reply.status, pick(&reply.json["error"], "code detail")),
            (409, json!(["conflict", detail]))
        );
    }
    for expect in
        [json!({}), json!({"tag": "b"}), json!({"head_seq": 5, "last_seq": 5}), json!([5])]
    {
        engine.post("t", body(expect)).fails(400, "invalid_request");
    }
    for is_repeat in [false, true] {
        let reply = engine.write("t", body(json!({"tag": "b", "last_seq": 5})));
        assert_eq!(pick(&reply, "first_seq deduped"), json!([6, is_repeat]));
    }
    engine.post("missing", body(json!({"head_seq": 1}))).fails(409, "conflict");
    assert_eq!(engine.write("missing", body(json!({"head_seq": 0})))["created"], true);
}
