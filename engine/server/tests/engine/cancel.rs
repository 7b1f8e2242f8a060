//! Asking a job's worker to stop.

use serde_json::{Value, json};
use topics_testkit::Events;

use crate::harness::{Engine, pick};
use crate::watch::expect;

#[test]
fn a_cancel_reaches_one_lease_by_stream_and_by_extend_and_changes_nothing() {
    for (config, group) in [(json!({"type": "queue"}), Value::Null), (json!({}), json!("g"))] {
        let engine = Engine::start();
        engine.put("t", config);
        engine.append("t", 1..=2);
        let send = |verb: &str, mut body: Value| {
            body["group"] = group.clone();
            engine.post(&format!("t/{verb}"), body).ok()
        };
        let cancelled = || {
            send("extend", json!({"node": "w", "seqs": [1], "lease_ms": 600_000}))["cancelled"]
                .clone()
        };
        let query = if group.is_null() { "" } else { "&group=g" };
        let mut events = Events::open(engine.port(), &format!("/v0/topics/t/work?node=w{query}"));
        let lease = expect(&mut events, "job").data["lease_id"].clone();
        assert_eq!(cancelled(), json!({}));

        let reason = "closed\n\nevent: job";
        let reply = send("cancel", json!({"seqs": [1, 2, 9], "reason": reason}));
        assert_eq!(pick(&reply, "topic notified skipped"), json!(["t", 1, [2, 9]]));
        assert_eq!(
            pick(&expect(&mut events, "cancel").data, "$seq lease_id reason"),
            json!([1, lease, reason])
        );
        assert_eq!([cancelled(), cancelled()], [json!({"1": reason}), json!({"1": reason})]);

        assert_eq!(send("nack", json!({"node": "w", "seqs": [1]}))["nacked"], 1);
        assert_eq!(pick(&expect(&mut events, "job").data, "$seq deliveries"), json!([1, 2]));
        assert_eq!((cancelled(), events.heartbeats), (json!({}), 0));
    }
}

#[test]
fn a_cancel_is_never_stored_even_with_its_lease() {
    let mut engine = Engine::start();
    engine.put("q", json!({"type": "queue", "durability": "fsync", "leases_durable": true}));
    engine.append("q", [1]);
    engine.post("q/claim", json!({"node": "w", "lease_ms": 600_000})).ok();
    engine
        .post("q/cancel", json!({"seqs": [1], "reason": "x".repeat(257)}))
        .fails(400, "invalid_request");
    assert_eq!(
        engine.post("q/cancel", json!({"seqs": [1], "reason": "unstored"})).ok()["notified"],
        1
    );
    let extend = json!({"node": "w", "seqs": [1], "lease_ms": 600_000});
    engine.post("q/extend", extend.clone()).ok();
    assert!(!engine.files().iter().any(|file| String::from_utf8_lossy(file).contains("unstored")));
    engine.restart();
    assert_eq!(pick(&engine.post("q/extend", extend).ok(), "extended cancelled"), json!([1, {}]));
}
