//! When a job goes out: its time, its backoff, its tag's order and its tenant's turn.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use topics_testkit::Events;

use crate::harness::{Engine, each, pick};

const YEAR_MS: u64 = 366 * 86_400_000;

fn queue(mut config: Value, records: Value) -> Engine {
    let engine = Engine::start();
    (config["type"], config["durability"]) = ("queue".into(), "fsync".into());
    engine.put("q", config);
    engine.write("q", json!({"records": records}));
    engine
}

fn claim(engine: &Engine, max: u64, wait_ms: u64) -> Value {
    engine.post("q/claim", json!({"node": "w", "max": max, "wait_ms": wait_ms})).ok()["claimed"]
        .take()
}

fn nack(engine: &Engine, mut body: Value) -> topics_testkit::Call {
    (body["node"], body["seqs"]) = ("w".into(), json!([1]));
    engine.post("q/nack", body)
}

#[test]
fn a_scheduled_job_is_listed_outlives_a_crash_and_wakes_a_worker_no_sooner_than_its_time() {
    let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let far_ms = now_ms() + YEAR_MS / 2;
    let mut engine =
        queue(json!({}), json!([{"data": 1, "deliver_at": far_ms}, {"data": 2, "deliver_at": 0}]));
    assert_eq!(each(&claim(&engine, 9, 0), "$seq"), json!([2]));
    engine.post("q/ack", json!({"node": "w", "seqs": [2]})).ok();
    engine.crash();
    assert_eq!(pick(&engine.state("q")["queue"], "ready in_flight scheduled"), json!([0, 0, 1]));
    assert_eq!(engine.metric(r#"topics_topic_queue_scheduled{topic="q"}"#), Some(1.0));
    let pending = engine.call("GET /v0/topics/q/pending").ok();
    assert_eq!(
        pending["pending"],
        json!([{"seq": 1, "holder": null, "deadline": far_ms, "deliveries": 0}])
    );

    let mut stream = Events::open(engine.port(), "/v0/topics/q/work?node=w");
    engine.write("q", json!({"records": [{"data": 3, "delay_ms": 300}]}));
    let job = stream.next().unwrap().data;
    assert_eq!(pick(&job, "data deliveries"), json!([3, 1]));
    assert!(job["deadline"].as_u64().unwrap() - 30_000 >= job["$ts"].as_u64().unwrap() + 300);
}

#[test]
fn a_time_that_cannot_be_kept_is_refused() {
    let engine = queue(json!({"ttl_ms": 60_000}), json!([{"data": 1, "delay_ms": 59_000}]));
    engine.put("forever", json!({"type": "queue"}));
    for (topic, mut record, cause) in [
        ("q", json!({"delay_ms": 60_000}), "ttl_ms"),
        ("forever", json!({"delay_ms": YEAR_MS + 1}), "more than a year"),
        ("forever", json!({"deliver_at": u64::MAX}), "more than a year"),
        ("forever", json!({"deliver_at": 1_800_000_000}), "looks like seconds"),
        ("forever", json!({"deliver_at": 1, "delay_ms": 1}), "not both"),
        ("log", json!({"delay_ms": 1}), "type queue"),
    ] {
        record["data"] = 1.into();
        let message =
            engine.post(topic, json!({"records": [record]})).fails(400, "invalid_request");
        assert!(message.contains(cause), "{message}");
    }
    for body in [
        json!({"delay_ms": YEAR_MS + 1}),
        json!({"reason": "x".repeat(1025)}),
        json!({"dead_letter": true}),
        json!({"append": [{}]}),
    ] {
        nack(&engine, body).fails(400, "invalid_request");
    }
    for config in [
        json!({"backoff_ms": 9, "max_backoff_ms": 8}),
        json!({"type": "queue", "protect_unread": true}),
        json!({"ttl_ceiling_ms": 1}),
    ] {
        engine.call("PUT /v0/topics/other").json(config).fails(400, "invalid_request");
    }
}

#[test]
fn a_job_that_waits_for_a_retry_holds_its_tag_back_through_a_crash_until_it_is_a_dead_letter() {
    let config = json!({"ordered": true, "backoff_ms": 3_000_000, "dead_letter": "dead", "leases_durable": true});
    let mut engine =
        queue(config, json!(["a", "a", "b"].map(|tag| json!({"data": tag, "tag": tag}))));
    assert_eq!(each(&claim(&engine, 1, 0), "$seq"), json!([1]));
    nack(&engine, json!({"reason": "a \"first\"\nfailure", "delay_ms": 0})).ok();
    engine.crash();
    let jobs = claim(&engine, 9, 0);
    assert_eq!(
        (each(&jobs, "$seq"), each(&jobs, "last_error")),
        (json!([1, 3]), json!(["a \"first\"\nfailure", null]))
    );
    nack(&engine, json!({"dead_letter": true, "reason": "no such user"})).ok();
    let meta = &engine.diff("dead", json!({}))["records"][0]["meta"];
    assert_eq!(
        pick(meta, "$dead_letter_reason $dead_letter_deliveries"),
        json!(["no such user", "2"])
    );

    assert_eq!(each(&claim(&engine, 9, 0), "$seq"), json!([2]));
    engine.write("q", json!({"records": [{"data": 4, "tag": "a"}]}));
    engine.post("q/nack", json!({"node": "w", "seqs": [2]})).ok();
    engine.crash();
    assert_eq!(claim(&engine, 9, 100), json!([]));
    engine.post("q/delete", json!({"before_seq": 3})).ok();
    assert_eq!(each(&claim(&engine, 9, 0), "$seq"), json!([4]));
}

#[test]
fn a_job_that_is_given_up_on_waits_for_a_full_dead_letter_and_is_never_delivered_again() {
    let mut engine = queue(json!({"dead_letter": "dead"}), json!([{"data": 1}]));
    engine.put("dead", json!({"durability": "fsync", "cap_records": 1, "discard": "reject"}));
    engine.append("dead", [0]);
    claim(&engine, 1, 0);
    assert_eq!(nack(&engine, json!({"dead_letter": true})).ok()["nacked"], 1);
    engine.crash();
    engine.post("dead/delete", json!({"before_seq": 2})).ok();
    topics_testkit::until("the move", || {
        assert_eq!(claim(&engine, 1, 100), json!([]));
        engine.data("dead") == json!([1])
    });
}

#[test]
fn with_fair_a_new_tenants_job_is_in_the_next_claim_of_two() {
    let engine =
        queue(json!({"fair": true}), json!(vec![json!({"data": 0, "tag": "big:x"}); 1000]));
    for _ in 0..20 {
        engine.write("q", json!({"records": vec![json!({"data": 0, "tag": "big:y"}); 1000]}));
    }
    claim(&engine, 3, 0);
    engine.write("q", json!({"records": [{"data": 1, "tag": "small"}]}));
    assert_eq!(each(&claim(&engine, 2, 0), "$tag"), json!(["big:x", "small"]));
}
