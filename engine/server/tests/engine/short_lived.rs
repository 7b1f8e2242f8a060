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

#[test]
fn an_idle_topic_stays_until_its_workers_and_groups_have_been_told_of_their_loss() {
    let engine = Engine::start();
    let post = |path: &str, body| engine.call(&format!("POST /v0/topics/{path}")).json(body).ok();
    let exists = |topic: &str| engine.call(&format!("GET /v0/topics/{topic}")).send().status == 200;
    for (topic, kind) in [("q", "queue"), ("grouped", "log"), ("plain", "log")] {
        engine.put(topic, json!({"type": kind, "delete_when_idle_ms": 1000, "ttl_ms": 100}));
        if topic == "grouped" {
            post("grouped/diff", json!({"group": "g"}));
        }
        engine.append(topic, [1]);
    }
    until("the plain topic to go", || !exists("plain"));
    for (topic, group) in [("q", None), ("grouped", Some("g"))] {
        let claim = || post(&format!("{topic}/claim"), json!({"node": "n", "group": group}));
        assert_eq!(claim()["tombstone"]["gap_to"], 1);
        claim();
    }
    until("the others to go", || !exists("q") && !exists("grouped"));
}

#[test]
fn a_session_does_not_take_the_topic_that_it_waited_for_as_a_replacement() {
    let engine = Engine::start();
    let watch = json!({"topics": {"t": {}}, "wait_for_topic": true});
    let session = engine.call("POST /v0/watch").json(watch).ok();
    engine.put("t", json!({"type": "events"}));
    let mut stream = Events::open(engine.port(), session["stream_url"].as_str().unwrap());
    assert_eq!(stream.next().unwrap().name, "caught-up");
    engine.append("t", [1]);
    assert_eq!(stream.next().unwrap().name, "record");
}
