//! API keys, with their scopes and prefixes.

use serde_json::json;
use topics_testkit::{Call, until};

use crate::harness::{Engine, each, records};

const KEYS: &str = "all, writer:w, tenant::a:|b";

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
fn prefixes_bind_routers_and_watches() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", KEYS)]);
    let put = |key, name, source, dest| {
        engine
            .call(&format!("PUT /v0/routers/{name}"))
            .key(key)
            .json(json!({"source": source, "dest": dest}))
    };
    for (name, source, dest) in [("x", "b1", "b2"), ("b", "x", "b2"), ("b", "b1", "x")] {
        put("tenant", name, source, dest).fails(403, "forbidden");
    }
    put("tenant", "b-own", "b1", "b2").ok();
    put("all", "b-out", "b2", "secret").ok();
    put("all", "back", "secret", "b3").ok();
    put("tenant", "b-out", "b1", "b2").fails(403, "forbidden");
    for method in ["GET", "DELETE"] {
        engine.call(&format!("{method} /v0/routers/b-out")).key("tenant").fails(403, "forbidden");
    }
    let seen = |call: Call| call.key("tenant").send().text;
    let cycle = seen(put("tenant", "b-round", "b3", "b1"));
    let listed = seen(engine.call("GET /v0/routers")) + &seen(engine.call("GET /v0/metrics"));
    assert!(cycle.contains("router_cycle") && listed.contains("b-own"));
    assert!(!(cycle + &listed).contains("secret") && !listed.contains("b-out"));
    let removed = engine.call("DELETE /v0/topics/b2").key("tenant").ok();
    assert_eq!(removed["routers_removed"], json!(["b-own"]));

    let watch = json!({"topics": {"b1": {}, "secret": {}}});
    engine.call("POST /v0/watch?lenient=true").key("tenant").json(watch).fails(403, "forbidden");
    engine.call("GET /v0/topics/secret/watch?token=tenant").fails(403, "forbidden");
}

#[test]
fn a_write_that_carries_a_config_needs_admin() {
    let engine = Engine::with(&[("TOPICS_API_KEYS", KEYS)]);
    let configuring = json!({"records": [{"data": 1}], "config": {}});
    engine.call("POST /v0/topics/t").json(&configuring).key("writer").fails(403, "forbidden");
    engine.call("POST /v0/topics/t").json(&configuring).key("all").ok();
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
