//! Appends, with bodies as clients send them.

use std::io::Write;
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Engine, each, pick, records};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_write_creates_its_topic_with_its_config_once() {
    let engine = Engine::start();
    let body = |cap| json!({"records": [{"data": 1}, {"data": null}], "config": {"cap_records": cap}, "disable_backpressure": true});
    let fields = "topic first_seq last_seq seqs head_seq count created deduped";
    let first = engine.call("POST /v0/topics/t").json(body(50)).send();
    assert_eq!(
        (first.status, pick(&first.json, fields)),
        (201, json!(["t", 1, 2, [1, 2], 2, 2, true, false]))
    );

    let second = engine.call("POST /v0/topics/t?return_seqs=false").json(body(1)).http2().send();
    assert_eq!((second.status, pick(&second.json, "first_seq count")), (200, json!([3, 2])));
    assert!(second.json.get("seqs").is_none());
    assert_eq!(engine.state("t")["config"]["cap_records"], 50);
}

#[test]
fn payloads_come_back_byte_for_byte_from_memory_and_from_disk() {
    let mut engine = Engine::start();
    let body = r#"{"records": [{"tag": "a\"\n\u00e9", "node": "<\u0000>",
        "data": { "z": [1.50, 1E3, -0, 123456789012345678901234567890], "a": "\u00e9 \/ é", "z": 2 },
        "meta": { "b" : "\ud800", "a" : 1e999 }}]}"#;
    engine.call("POST /v0/topics/t").json(body).ok();
    let stored = r#","$node":"<\u0000>","$tag":"a\"\né","data":{"z":[1.50,1E3,-0,123456789012345678901234567890],"a":"\u00e9 \/ é","z":2},"meta":{"b":"\ud800","a":1e999}}]"#;
    for _ in 0..2 {
        let page = engine.call("POST /v0/topics/t/diff").json(json!({"include_tags": true})).send();
        assert!(page.text.contains(stored), "{}", page.text);
        engine.restart();
    }
}

#[test]
fn bodies_are_read_as_clients_send_them() {
    let engine = Engine::start();
    let body = b"{\r\n\t\"records\": [{\"data\": [1,\r\n 2]}]\r\n}\r\n";
    let write =
        |content_type| engine.call("POST /v0/topics/t").header("content-type", content_type);
    write("Application/JSON; charset=UTF-8").bytes(body).ok();
    write("application/vnd.shop+json").bytes([b"\xef\xbb\xbf", &body[..]].concat()).ok();
    write("application/json").header("content-encoding", "gzip").bytes(gzip(body)).ok();
    let page = engine.call("POST /v0/topics/t/diff").ok();
    assert_eq!(each(&page["records"], "data"), json!([[1, 2], [1, 2], [1, 2]]));
}

#[test]
fn a_repeated_key_returns_the_first_seqs_through_any_restart() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    let keyed = |engine: &Engine, body: Value| {
        let reply = engine.call("POST /v0/topics/t").header("idempotency-key", "k").json(body).ok();
        pick(&reply, "seqs deduped")
    };
    assert_eq!(keyed(&engine, records([1, 2])), json!([[1, 2], false]));
    let body_wins = json!({"records": [{"data": 3}], "idempotency_key": "other"});
    assert_eq!(keyed(&engine, body_wins), json!([[3], false]));
    for restart in [Engine::crash, Engine::restart] {
        restart(&mut engine);
        assert_eq!(keyed(&engine, records([9])), json!([[1, 2], true]));
    }
    assert_eq!(engine.state("t")["count"], 3);

    engine.put("t", json!({"idempotency_window_ms": 50}));
    until("the key to lapse", || keyed(&engine, records([4]))[1] == false);
}

#[test]
fn concurrent_batches_never_interleave() {
    let engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    thread::scope(|scope| {
        for writer in 0..8 {
            let engine = &engine;
            scope.spawn(move || (0..10).for_each(|n| _ = engine.append("t", [writer * 10 + n; 5])));
        }
    });
    let (stored, tombstones) = engine.read_all("t");
    assert_eq!((stored.len(), tombstones.len()), (400, 0));
    assert!(stored.chunks(5).all(|batch| batch.iter().all(|it| it["data"] == batch[0]["data"])));
    assert!(stored.is_sorted_by_key(|record| record["$ts"].as_u64()));
}

#[test]
fn writes_far_beyond_the_memory_budget_all_land() {
    let mut engine = Engine::with(&[("TOPICS_MEMORY_BYTES", "16777216")]);
    let large = "x".repeat(900_000);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..8).for_each(|_| _ = engine.append("t", [&*large])));
        }
    });
    engine.restart();
    let (stored, _) = engine.read_all("t");
    assert!(stored.len() == 32 && stored.iter().all(|record| record["data"] == *large));
}
