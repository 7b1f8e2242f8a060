//! Caps and TTL, and the gaps that they leave.

use serde_json::json;
use topics_testkit::until;

use crate::harness::{Engine, GAP, each, pick, records};

#[test]
fn a_cap_leaves_an_exact_gap_that_outlives_restarts_and_a_raised_cap() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync", "cap_records": 5}));
    engine.append("t", 1..=12);
    engine.put("t", json!({"durability": "fsync"}));
    for restart in [Engine::crash, Engine::restart] {
        restart(&mut engine);
        let page = engine.diff("t", json!({"from_seq": 2, "limit": 2}));
        let gap = json!({"gap_from": 3, "gap_to": 7, "reason": "cap", "missed_estimate": 5, "earliest_seq": 8, "head_seq": 12});
        assert_eq!((&page["tombstone"], each(&page["records"], "data")), (&gap, json!([8, 9])));
        assert_eq!(pick(&page, "next_from_seq earliest_seq lag"), json!([9, 8, 3]));
        assert!(engine.diff("t", json!({"from_seq": 7}))["tombstone"].is_null());
    }
}

#[test]
fn a_byte_cap_counts_data_and_meta_to_the_byte() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_bytes": 10}));
    engine.write("t", json!({"records": [{"data": 111}, {"data": 22222, "meta": {}}]}));
    assert_eq!(pick(&engine.state("t"), "earliest_seq count bytes"), json!([1, 2, 10]));
    engine.append("t", [3]);
    assert_eq!(pick(&engine.state("t"), "earliest_seq count bytes"), json!([2, 2, 8]));
}

#[test]
fn expiry_after_an_overflow_is_mixed_and_each_part_keeps_its_reason() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 2, "ttl_ms": 300}));
    engine.append("t", 1..=5);
    until("expiry", || engine.state("t")["count"] == 0);
    assert_eq!(pick(&engine.state("t"), "head_seq earliest_seq bytes"), json!([5, 6, 0]));

    let page = engine.diff("t", json!({"wait_ms": 30_000}));
    assert_eq!(pick(&page["tombstone"], GAP), json!([1, 5, "mixed", 5]));
    assert_eq!(pick(&page, "records next_from_seq caught_up"), json!([[], 5, true]));
    assert_eq!(
        pick(&engine.diff("t", json!({"from_seq": 3}))["tombstone"], GAP),
        json!([4, 5, "ttl", 2])
    );
    let gaps = &engine.call("GET /v0/topics/t/gaps").ok()["gaps"];
    assert_eq!(
        (pick(&gaps[0], GAP), pick(&gaps[1], GAP)),
        (json!([1, 3, "cap", 3]), json!([4, 5, "ttl", 2]))
    );
    assert!(gaps[1]["last_ts"].as_u64() > engine.state("t")["last_write_ts"].as_u64());
}

#[test]
fn reject_refuses_whole_writes_and_never_evicts() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 3, "discard": "reject"}));
    engine.append("t", 1..=2);
    engine.call("POST /v0/topics/t").json(records(3..=4)).fails(422, "topic_full");
    engine.call("POST /v0/topics/t").json(records(3..=6)).fails(400, "record_too_large");
    assert_eq!(engine.append("t", [3])["first_seq"], 3);
    engine.put("t", json!({"cap_records": 1, "discard": "reject"}));
    assert_eq!(engine.state("t")["count"], 3);
}

#[test]
fn disk_space_returns_after_eviction_with_nobody_reading() {
    let mut engine = Engine::start();
    let disk_bytes = |engine: &Engine| engine.files().iter().map(Vec::len).sum::<usize>();
    engine.append("t", vec!["x".repeat(1000); 4000]);
    engine.restart();
    assert!(disk_bytes(&engine) > 4_000_000);
    engine.put("t", json!({"cap_records": 10}));
    until("the files to shrink", || disk_bytes(&engine) < 50_000);
    assert_eq!(engine.read_all("t").0.len(), 10);
}

#[test]
fn a_reader_who_has_passed_a_deleted_record_is_not_told_that_it_missed_none() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 5}));
    engine.append("t", 1..=9);
    engine.post("t/delete", json!({"from_seq": 5, "before_seq": 7})).ok();
    engine.append("t", 10..=13);
    let tombstone = &engine.diff("t", json!({"from_seq": 7}))["tombstone"];
    assert_eq!(pick(tombstone, "gap_from gap_to missed_estimate"), json!([8, 8, 1]));
}
