//! Making, configuring, listing and deleting topics.

use serde_json::json;

use crate::harness::{Engine, GAP, each, pick, records};

#[test]
fn put_echoes_every_field_and_an_omitted_one_returns_to_its_default() {
    let engine = Engine::start();
    let sent = json!({"durable": true, "ttl_ms": 6e4, "lease_ms": 1, "claim_jitter_ms": 9999, "priority": -5000});
    let first = engine.call("PUT /v0/topics/a%3Ab").json(sent).send();
    assert_eq!((first.status, pick(&first.json, "topic created")), (201, json!(["a:b", true])));
    let fields = "durability durable ttl_ms lease_ms claim_jitter_ms priority";
    assert_eq!(
        pick(&first.json["config"], fields),
        json!(["fsync", true, 60_000, 100, 5000, -1000])
    );
    assert_eq!(engine.put("a:b", first.json["config"].clone())["config"], first.json["config"]);
    let explicit = engine.put("a:b", json!({"durable": true, "durability": "memory"}));
    assert_eq!(pick(&explicit["config"], "durability durable"), json!(["memory", false]));

    let second = engine.call("PUT /v0/topics/a:b").send();
    assert_eq!((second.status, &second.json["created"]), (200, &json!(false)));
    let defaults = json!({
        "type": "log", "durability": "disk", "durable": false, "ttl_ms": 0, "cap_records": 0,
        "cap_bytes": 0, "discard": "old", "idempotency_window_ms": 120_000, "dedupe_node": true,
        "auto_create": true, "lease_ms": 30_000, "max_deliveries": 0, "dead_letter": null,
        "claim_jitter_ms": 0, "leases_durable": false, "priority": null, "auto_priority": true,
    });
    assert_eq!(second.json["config"], defaults);
    assert_eq!(engine.state("a:b")["config"], defaults);
}

#[test]
fn state_follows_writes_and_reads() {
    let engine = Engine::start();
    engine.put("t", json!({"priority": 7}));
    let fields =
        "topic type head_seq earliest_seq next_seq count bytes effective_priority last_read_ts";
    let new = engine.call("GET /v0/topics/t?touch=false").ok();
    assert_eq!(pick(&new, fields), json!(["t", "log", 0, 1, 1, 0, 0, 7, null]));
    assert!(new["last_write_ts"].is_null() && new["performance"]["server_total_ms"].is_number());

    engine.write("t", json!({"records": [{"data": "abc", "meta": {"k": 1}, "tag": "uncounted"}]}));
    assert_eq!(pick(&engine.state("t"), fields), json!(["t", "log", 1, 1, 2, 1, 12, 7, null]));
    let written = engine.diff("t", json!({}))["records"][0]["$ts"].clone();
    assert_eq!(engine.state("t")["last_write_ts"], written);
    assert!(engine.state("t")["last_read_ts"].as_u64() >= written.as_u64());
}

#[test]
fn lists_are_sorted_filtered_and_paged() {
    let engine = Engine::start();
    for name in ["b:2", "c", "b:3", "a", "b:1", "b:4"] {
        engine.append(name, [1]);
    }
    let first = engine.call("GET /v0/topics?prefix=b%3A&page_size=2").ok();
    assert_eq!(each(&first["topics"], "topic"), json!(["b:1", "b:2"]));
    let summary = json!({"topic": "b:1", "head_seq": 1, "earliest_seq": 1, "count": 1, "bytes": 1, "durable": false, "effective_priority": 0});
    assert_eq!(first["topics"][0], summary);
    let cursor = first["next_cursor"].as_str().unwrap();
    let last = engine.call(&format!("GET /v0/topics?prefix=b:&page_size=2&cursor={cursor}")).ok();
    assert_eq!(each(&last["topics"], "topic"), json!(["b:3", "b:4"]));
    assert!(last.get("next_cursor").is_none());
    assert_eq!(engine.call("GET /v0/topics").ok()["topics"].as_array().unwrap().len(), 6);
}

#[test]
fn a_recreated_topic_tells_old_readers_and_not_new_ones() {
    let mut engine = Engine::start();
    engine.append("t", 1..=3);
    engine.call("DELETE /v0/topics/t?if_empty=true").fails(409, "topic_not_empty");
    let delete = |engine: &Engine| {
        pick(&engine.call("DELETE /v0/topics/t").ok(), "topic deleted routers_removed")
    };
    assert_eq!(
        (delete(&engine), delete(&engine)),
        (json!(["t", true, []]), json!(["t", false, []]))
    );
    engine.crash();
    engine.call("GET /v0/topics/t").fails(404, "topic_not_found");

    assert_eq!(engine.append("t", ["new"])["first_seq"], 5);
    for (cursor, gap) in [(1, json!([2, 4, "recreated", 2])), (3, json!([4, 4, "recreated", 0]))] {
        let page = engine.diff("t", json!({"from_seq": cursor}));
        assert_eq!(
            (pick(&page["tombstone"], GAP), each(&page["records"], "$seq")),
            (gap, json!([5]))
        );
    }
    assert_eq!(pick(&engine.diff("t", json!({})), "tombstone next_from_seq"), json!([null, 5]));
}

#[test]
fn a_dry_run_prices_a_change_and_max_drop_refuses_it() {
    let engine = Engine::start();
    engine.append("t", 10..20);
    let shrink = |query: &str| {
        engine.call(&format!("PUT /v0/topics/t?{query}")).json(json!({"cap_records": 4}))
    };
    assert_eq!(
        shrink("dry_run=true").ok()["would_drop"],
        json!({"records": 6, "bytes": 12, "unread": {}})
    );
    shrink("max_drop=5").fails(409, "topic_exists_incompatible");
    assert!(shrink("dryrun=true").fails(400, "invalid_request").contains("\"dry_run\""));
    assert_eq!(engine.state("t")["count"], 10);
    shrink("max_drop=6").ok();
    assert_eq!(engine.state("t")["count"], 4);

    assert_eq!(engine.call("PUT /v0/topics/new?dry_run=true").ok()["created"], true);
    engine.call("GET /v0/topics/new").fails(404, "topic_not_found");
}

#[test]
fn the_topic_limit_throttles_only_new_topics() {
    let engine = Engine::with(&[("TOPICS_MAX_TOPICS", "1")]);
    engine.append("a", [1]);
    let refused = engine.call("PUT /v0/topics/b").send();
    assert_eq!(refused.json["error"]["detail"], json!({"limit": "max_topics", "max": 1}));
    engine.call("POST /v0/topics/b").json(records([1])).fails(429, "throttled");
    engine.put("a", json!({"cap_records": 9}));
}

#[test]
fn the_total_limit_spans_topics_and_restarts_until_something_goes() {
    let mut engine = Engine::with(&[("TOPICS_MAX_TOTAL_BYTES", "6")]);
    engine.append("a", [111]);
    engine.append("b", [222]);
    engine.restart();
    let write = || engine.call("POST /v0/topics/b").json(records([3]));
    assert!(write().fails(429, "throttled").contains("max_total_bytes of 6"));
    engine.call("DELETE /v0/topics/a").ok();
    write().ok();
}
