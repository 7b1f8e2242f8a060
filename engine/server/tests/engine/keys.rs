use serde_json::json;
use topics_testkit::until;

use crate::harness::{Engine, each, records};

const KEYS: &str = "all, reader:r, writer:w, deleter:d, admin:a, worker:rw, tenant::a:|b";

#[test]
fn each_route_opens_to_its_scope_and_no_other() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", KEYS)]);
    for (route, body, allowed) in [
        ("PUT /v0/topics/t", json!({"type": "queue"}), "admin"),
        ("POST /v0/topics/t/ack", json!({"node": "n", "seqs": []}), "writer"),
        ("POST /v0/topics/t/nack", json!({"node": "n", "seqs": []}), "writer"),
        ("POST /v0/topics/t/extend", json!({"node": "n", "seqs": [], "lease_ms": 1}), "writer"),
        ("POST /v0/topics/t/claim", json!({"node": "n"}), "worker"),
        ("POST /v0/topics/t", records([1]), "writer"),
        ("POST /v0/topics/t/diff", json!({}), "reader"),
        ("GET /v0/topics/t", json!({}), "reader"),
        ("GET /v0/topics/t/gaps", json!({}), "reader"),
        ("GET /v0/topics", json!({}), "reader"),
        ("GET /v0/metrics", json!({}), "reader"),
        ("POST /v0/topics/t/delete", json!({"before_seq": 1}), "deleter"),
        ("DELETE /v0/topics/t", json!({}), "deleter"),
    ] {
        let call = || engine.call(route).json(&body);
        call().fails(401, "unauthorized");
        call().key("guess").fails(401, "unauthorized");
        for key in
            ["reader", "writer", "deleter", "admin"].into_iter().filter(|key| *key != allowed)
        {
            call().key(key).fails(403, "forbidden");
        }
        call().key(allowed).ok();
    }
    for key in ["reader", "writer", "deleter", "admin"] {
        engine.call("GET /v0/topics/t/work?node=n").key(key).fails(403, "forbidden");
    }
    let configuring = json!({"records": [{"data": 1}], "config": {}});
    engine.call("POST /v0/topics/t").json(configuring).key("writer").fails(403, "forbidden");
    engine.call("GET /healthz").ok();
}

#[test]
fn prefixes_bind_every_name_and_filter_lists_and_metrics() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", KEYS)]);
    engine.call("PUT /v0/topics/a:1").key("tenant").ok();
    engine.call("PUT /v0/topics/a-secret").key("all").ok();
    engine.call("GET /v0/topics/a-secret").key("tenant").fails(403, "forbidden");
    let outside = json!({"dead_letter": "a-secret"});
    engine.call("PUT /v0/topics/b").json(outside).key("tenant").fails(403, "forbidden");
    assert_eq!(
        each(&engine.call("GET /v0/topics").key("tenant").ok()["topics"], "topic"),
        json!(["a:1"])
    );
    let metrics = engine.call("GET /v0/metrics").key("tenant").send().text;
    assert!(metrics.contains("a:1") && !metrics.contains("a-secret"));
}

#[test]
fn probes_can_be_closed_too() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", "all"), ("TOPICS_PROBE_AUTH", "1")]);
    engine.call("GET /healthz").fails(401, "unauthorized");
    engine.call("GET /readyz").fails(401, "unauthorized");
    engine.call("GET /healthz").key("all").ok();
}

#[test]
fn one_keys_requests_in_flight_do_not_crowd_out_anothers() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", "a,b"), ("TOPICS_MAX_INFLIGHT_PER_KEY", "1")]);
    let state = |key| engine.call("GET /v0/topics/t").key(key);
    engine.call("PUT /v0/topics/t").key("b").ok();
    let poll = engine.call("POST /v0/topics/t/diff").key("a").json(json!({"wait_ms": 30_000}));
    let poll = std::thread::spawn(|| poll.ok());
    until("the poll", || state("b").ok()["last_read_ts"].is_u64());
    assert!(state("a").fails(429, "throttled").contains("max_inflight_per_key"));
    engine.call("POST /v0/topics/t").key("b").json(records([1])).ok();
    poll.join().unwrap();
    state("a").ok();
}
