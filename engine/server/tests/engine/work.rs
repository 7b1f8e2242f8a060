//! The stream that keeps a worker supplied with jobs.

use serde_json::json;
use topics_testkit::{Events, until};

use crate::harness::{Engine, GAP, pick};
use crate::queues::{post, with_queue};

#[test]
fn the_stream_keeps_its_worker_supplied_and_frees_only_its_own_jobs_when_it_ends() {
    let engine = with_queue(json!({"lease_ms": 600_000}));
    engine.append("q", ["polled", "line\nbreak", "b", "c", "d"]);
    post(&engine, "claim", json!({"node": "w"}));
    let mut events = Events::open(engine.port(), "/v0/topics/q/work?node=w&max=2");
    for header in
        ["content-type: text/event-stream", "cache-control: no-store", "x-accel-buffering: no"]
    {
        assert!(events.head.contains(header), "{header}");
    }
    let first = events.next().unwrap();
    assert_eq!((&*first.name, first.id.as_deref()), ("job", Some("2")));
    assert_eq!(pick(&first.data, "topic $seq data deliveries"), json!(["q", 2, "line\nbreak", 1]));
    assert_eq!(events.next().unwrap().data["data"], "b");
    assert_eq!(pick(&engine.state("q")["queue"], "ready in_flight"), json!([2, 3]));

    post(&engine, "ack", json!({"node": "w", "seqs": [2]}));
    assert_eq!(events.next().unwrap().data["data"], "c");
    post(&engine, "delete", json!({"from_seq": 2, "before_seq": 4}));
    let refilled = events.next().unwrap().data;
    assert!(refilled["data"] == "d" && events.heartbeats == 0, "it waited for a heartbeat");
    drop(events);
    until("the release", || pick(&engine.state("q")["queue"], "ready in_flight") == json!([2, 1]));
}

#[test]
fn the_stream_tells_of_losses_redelivers_lapsed_jobs_and_ends_with_its_queue() {
    let engine = with_queue(json!({"cap_records": 1}));
    engine.append("q", 1..=3);
    let mut events = Events::open(engine.port(), "/v0/topics/q/work?node=w&lease_ms=100");
    let lost = events.next().unwrap();
    assert_eq!((&*lost.name, pick(&lost.data, GAP)), ("tombstone", json!([1, 2, "cap", 2])));
    for deliveries in 1..=2 {
        assert_eq!(pick(&events.next().unwrap().data, "$seq deliveries"), json!([3, deliveries]));
    }
    engine.call("DELETE /v0/topics/q").ok();
    let last = events.last().unwrap();
    assert_eq!((&*last.name, &last.data["code"]), ("error", &json!(404)));
}

#[test]
fn a_stop_ends_the_stream_at_once_and_leaves_the_worker_its_durable_lease() {
    let mut engine = with_queue(json!({"leases_durable": true}));
    engine.append("q", [1]);
    let mut events = Events::open(engine.port(), "/v0/topics/q/work?node=w");
    events.next().unwrap();
    engine.process.stop();
    assert!(events.next().is_none() && !engine.output().contains("still open"));
    engine.start_again();
    assert_eq!(post(&engine, "ack", json!({"node": "w", "seqs": [1]}))["acked"], 1);
}

#[test]
fn streams_take_a_token_and_are_limited_per_key_and_per_engine() {
    let engine = Engine::with(&[
        ("TOPICS_API_KEYS", "a,b,c"),
        ("TOPICS_MAX_SSE_CONNECTIONS", "2"),
        ("TOPICS_MAX_SSE_CONNECTIONS_PER_KEY", "1"),
    ]);
    engine.call("PUT /v0/topics/q").key("a").json(json!({"type": "queue"})).ok();
    let path = |key| format!("/v0/topics/q/work?node=w&token={key}");
    let call = |key| engine.call(&format!("GET {}", path(key)));
    call("wrong").fails(401, "unauthorized");
    engine.call("GET /v0/topics/q?token=a").fails(401, "unauthorized");
    engine.call("GET /v0/topics/q/work").key("a").fails(400, "invalid_request");
    for accept in ["application/json", "text/event-stream;q=0"] {
        call("a").header("accept", accept).fails(406, "not_acceptable");
    }

    let limit = |key| call(key).send().json["error"]["detail"]["limit"].clone();
    let _first = Events::open(engine.port(), &path("a"));
    assert_eq!(limit("a"), "max_sse_connections_per_key");
    let second = Events::open(engine.port(), &path("b"));
    assert_eq!(limit("c"), "max_sse_connections");
    drop(second);
    until("the slot", || limit("a") == "max_sse_connections_per_key");
}
