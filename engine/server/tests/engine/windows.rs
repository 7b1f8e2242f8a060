//! Reading by time and by count.

use serde_json::{Value, json};
use topics_testkit::{Events, until};

use crate::harness::{Engine, GAP, each, pick};
use crate::watch::expect;

/// Writes records 1 to 6 in three pairs, and returns each pair's time.
fn three_moments(engine: &Engine) -> [u64; 3] {
    [1, 3, 5].map(|first| {
        engine.append("t", [first, first + 1]);
        let ts = engine.state("t")["last_write_ts"].as_u64().unwrap();
        until("the next millisecond", || now_ms() > ts + 1);
        ts
    })
}

fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[test]
fn a_window_has_its_records_and_ends_at_its_bound_without_waiting() {
    let mut engine = Engine::start();
    let [first, second, third] = three_moments(&engine);
    for _in_memory_and_on_disk in 0..2 {
        for (mut window, data, next) in [
            (json!({"from_ts": second}), json!([3, 4, 5, 6]), 6),
            (json!({"from_ts": first + 1, "to_ts": third}), json!([3, 4]), 4),
            (json!({"from_seq": 1, "to_seq": 3}), json!([2, 3]), 3),
            (json!({"to_ts": first}), json!([]), 0),
            (json!({"from_seq": 5, "to_seq": 3}), json!([]), 5),
            (json!({"last": 3}), json!([4, 5, 6]), 6),
            (json!({"last": 1, "to_ts": third}), json!([4]), 4),
            (json!({"last": 99}), json!([1, 2, 3, 4, 5, 6]), 6),
        ] {
            window["wait_ms"] = json!(30_000);
            let page = engine.diff("t", window.clone());
            assert_eq!(each(&page["records"], "data"), data, "{window}");
            assert_eq!(pick(&page, "next_from_seq caught_up head_seq"), json!([next, true, 6]));
            assert!(page["performance"]["server_total_ms"].as_f64() < Some(30_000.0));
        }
        engine.restart();
    }
    let closing =
        engine.diff("t", json!({"from_seq": 6, "to_ts": now_ms() + 200, "wait_ms": 30_000}));
    assert!(closing["performance"]["server_total_ms"].as_f64() < Some(30_000.0));
    let mut events = Events::open(engine.port(), &format!("/v0/topics/t/watch?from_ts={third}"));
    assert_eq!(each(&expect(&mut events, "record").data["records"], "data"), json!([5, 6]));
    engine.post("t/diff", json!({"from_seq": 1, "from_ts": 1})).fails(400, "invalid_request");
}

#[test]
fn only_a_window_that_reaches_into_lost_history_gets_the_tombstone() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 4}));
    let [first, second, _] = three_moments(&engine);
    let told = |window| engine.diff("t", window)["tombstone"].clone();
    assert_eq!(pick(&told(json!({"from_ts": first})), GAP), json!([1, 2, "cap", 2]));
    assert_eq!(pick(&told(json!({"last": 5})), GAP), json!([2, 2, "cap", 1]));
    assert_eq!(pick(&told(json!({"to_seq": 1})), GAP), json!([1, 1, "cap", 1]));
    for window in [
        json!({"from_ts": first + 1}),
        json!({"from_ts": second}),
        json!({"to_ts": first}),
        json!({"last": 4}),
    ] {
        assert_eq!(told(window.clone()), Value::Null, "{window}");
    }
    assert_eq!(engine.metric(r#"topics_tombstones_total{topic="t",reason="cap"}"#), Some(0.0));
}
