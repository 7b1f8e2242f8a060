//! Topics that come and go: waiting for one, and deleting it when it is idle.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use topics_testkit::{Events, until};

use crate::harness::{Engine, each};

#[test]
fn a_watch_waits_for_a_topic_that_its_caller_could_create_and_misses_nothing() {
    let engine = Engine::start();
    engine.call("GET /v0/topics/t/watch").fails(404, "topic_not_found");
    let session = engine
        .call("POST /v0/watch")
        .json(json!({"topics": {"t": {}}, "wait_for_topic": true}))
        .ok();
    let paths = [
        "/v0/topics/t/watch?wait_for_topic=true",
        "/v0/topics/t/watch?wait_for_topic&tail",
        session["stream_url"].as_str().unwrap(),
    ];
    let mut streams = paths.map(|path| Events::open(engine.port(), path));
    sleep(Duration::from_millis(250));
    engine.call("GET /v0/topics/t").fails(404, "topic_not_found");
    engine.append("t", [1, 2]);
    for stream in &mut streams {
        assert_eq!(each(&stream.next().unwrap().data["records"], "data"), json!([1, 2]));
    }
    engine.call("DELETE /v0/topics/t").ok();
    assert!(streams[0].any(|event| event.name == "topic-deleted"));

    let strict = Engine::with(&[("TOPICS_DECLARED_ONLY", "true")]);
    strict.call("GET /v0/topics/t/watch?wait_for_topic=true").fails(404, "topic_not_found");
}

#[test]
fn a_topic_goes_once_it_is_empty_and_unused_and_no_sooner() {
    let engine = Engine::start();
    let kept = ["full", "watched", "read", "routed"];
    for topic in kept.iter().chain(&["idle"]) {
        engine.put(
            topic,
            json!({"delete_when_idle_ms": 1500, "ttl_ms": if *topic == "idle" { 100 } else { 0 }}),
        );
    }
    engine.append("full", [1]);
    engine.append("idle", [1]);
    engine.route("routed", "copy", json!({}));
    let watch = Events::open(engine.port(), "/v0/topics/watched/watch");
    let exists = |topic: &str| engine.call(&format!("GET /v0/topics/{topic}")).send().status == 200;
    until("the idle topic to go", || {
        engine.diff("read", json!({}))["caught_up"] == true && !exists("idle")
    });
    assert_eq!(kept.map(exists), [true; 4]);
    assert_eq!(engine.metric(r#"topics_topic_head_seq{topic="idle"}"#), None);
    drop(watch);
    until("the others to go", || !exists("watched") && !exists("read"));
}
