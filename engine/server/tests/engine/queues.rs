//! Claims, leases and dead letters.

use std::thread;

use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Engine, GAP, each, pick};

pub fn with_queue(mut config: Value) -> Engine {
    let engine = Engine::start();
    config["type"] = json!("queue");
    engine.put("q", config);
    engine
}

#[track_caller]
pub fn post(engine: &Engine, verb: &str, body: Value) -> Value {
    engine.call(&format!("POST /v0/topics/q/{verb}")).json(body).ok()
}

#[test]
fn a_job_is_leased_to_one_worker_and_only_that_lease_settles_it() {
    let engine = with_queue(json!({}));
    engine.write(
        "q",
        json!({"records": [{"data": 1, "tag": "t", "meta": {"k": 1}}, {"data": 2}, {"data": 3}]}),
    );
    let claimed = post(&engine, "claim", json!({"node": "a", "max": 2}));
    assert_eq!(pick(&claimed, "topic count ready tombstone"), json!(["q", 2, 1, null]));
    let job = &claimed["claimed"][0];
    assert_eq!(pick(job, "$seq $tag data meta deliveries"), json!([1, "t", 1, {"k": 1}, 1]));
    assert!(job["lease_id"].as_str().unwrap().starts_with("lease_"));
    assert!(job["deadline"].as_u64() >= job["$ts"].as_u64().map(|ts| ts + 30_000));

    let fields = "acked skipped ready in_flight";
    assert_eq!(
        pick(&post(&engine, "ack", json!({"node": "b", "seqs": [1]})), fields),
        json!([0, [1], 1, 2])
    );
    let fenced = json!({"node": "a", "seqs": [1, 2, 3], "lease_ids": [job["lease_id"], job["lease_id"], "?"]});
    assert_eq!(pick(&post(&engine, "ack", fenced), fields), json!([1, [2, 3], 1, 1]));

    let extended =
        post(&engine, "extend", json!({"node": "a", "seqs": [2, 1], "lease_ms": 600_000}));
    assert_eq!(pick(&extended, "extended skipped"), json!([1, [1]]));
    assert!(extended["deadlines"]["2"].as_u64() > job["deadline"].as_u64());
    let nacked = post(&engine, "nack", json!({"node": "a", "seqs": [2], "delay_ms": 600_000}));
    assert_eq!(pick(&nacked, "nacked skipped ready in_flight"), json!([1, [], 1, 0]));
    assert_eq!(
        each(&post(&engine, "claim", json!({"node": "b", "max": 9}))["claimed"], "$seq"),
        json!([3])
    );
    assert_eq!(
        pick(&engine.state("q"), "count queue"),
        json!([2, {
            "ready": 0, "in_flight": 1, "scheduled": 0, "dead_lettered": 0,
            "lost_records": 0, "gaps": 0, "last_loss_ts": null, "seconds_to_loss": null, "retention_used": null,
        }])
    );
    assert_eq!(engine.metric(r#"topics_topic_queue_in_flight{topic="q"}"#), Some(1.0));
    assert_eq!(engine.read_all("q").1, [] as [Value; 0], "an ack is silent");
}

#[test]
fn a_waiting_claim_wakes_for_a_write_and_for_a_lapse_until_the_job_is_a_dead_letter() {
    let engine = with_queue(json!({"lease_ms": 100, "max_deliveries": 2, "dead_letter": "dead"}));
    let wait = || post(&engine, "claim", json!({"node": "a", "wait_ms": 30_000}));
    thread::scope(|scope| {
        let first = scope.spawn(wait);
        engine.write("q", json!({"records": [{"data": "poison", "tag": "t", "meta": {"z": 1}}]}));
        assert_eq!(first.join().unwrap()["claimed"][0]["deliveries"], 1);
        assert_eq!(wait()["claimed"][0]["deliveries"], 2);

        let third = scope.spawn(wait);
        until("the dead letter", || engine.state("q")["queue"]["dead_lettered"] == 1);
        engine.append("q", ["next"]);
        assert_eq!(each(&third.join().unwrap()["claimed"], "data"), json!(["next"]));
    });
    engine.until_exists("dead");
    let dead = &engine.diff("dead", json!({"include_tags": true, "wait_ms": 30_000}))["records"][0];
    let meta = json!({"z": 1, "$dead_letter_from": "q", "$dead_letter_src_seq": "1", "$dead_letter_deliveries": "2"});
    assert_eq!(pick(dead, "data $tag meta"), json!(["poison", "t", meta]));
}

#[test]
fn acks_survive_sigkill_and_leases_do_only_if_asked_to() {
    for leases_durable in [false, true] {
        let mut engine =
            with_queue(json!({"durability": "fsync", "leases_durable": leases_durable}));
        engine.append("q", 1..=2);
        let lease =
            post(&engine, "claim", json!({"node": "a", "max": 2}))["claimed"][1]["lease_id"]
                .clone();
        assert!(
            post(&engine, "ack", json!({"node": "a", "seqs": [1]}))["performance"]["fsync_ms"]
                .as_f64()
                > Some(0.0)
        );
        engine.crash();
        let again = post(&engine, "claim", json!({"node": "a", "max": 2}));
        assert_eq!(
            each(&again["claimed"], "deliveries"),
            if leases_durable { json!([]) } else { json!([2]) }
        );
        let old_lease =
            post(&engine, "ack", json!({"node": "a", "seqs": [2], "lease_ids": [lease]}));
        assert_eq!(old_lease["acked"], u8::from(leases_durable));
    }
}

#[test]
fn each_loss_of_unfinished_jobs_is_told_to_one_claim() {
    let mut engine = with_queue(json!({"cap_records": 2}));
    engine.append("q", 1..=5);
    engine.put("q", json!({"type": "queue"}));
    engine.crash();
    let told = || post(&engine, "claim", json!({"node": "a"}))["tombstone"].clone();
    assert_eq!(pick(&told(), GAP), json!([1, 3, "cap", 3]));
    assert_eq!(pick(&told(), "gap_from reason"), json!([6, "crash"]));
    assert_eq!(told(), Value::Null);
}

#[test]
fn claims_in_one_window_share_the_jobs() {
    let engine = with_queue(json!({"claim_jitter_ms": 1500}));
    engine.append("q", 1..=9);
    thread::scope(|scope| {
        let engine = &engine;
        let claims = ["a", "b", "c"].map(|node| {
            scope.spawn(move || post(engine, "claim", json!({"node": node, "max": 9})))
        });
        assert_eq!(claims.map(|claim| claim.join().unwrap()["count"].clone()), [3, 3, 3]);
    });
}

#[test]
fn a_claim_of_large_jobs_is_cut_short_and_costs_the_rest_nothing() {
    let engine = with_queue(json!({}));
    engine.append("q", vec!["x".repeat(1_000_000); 10]);
    let claim = || post(&engine, "claim", json!({"node": "a", "max": 1000}));
    assert_eq!(pick(&claim(), "count ready"), json!([8, 2]));
    assert_eq!(each(&claim()["claimed"], "deliveries"), json!([1, 1]));
}

#[test]
fn bad_queue_requests_settle_nothing() {
    let engine = with_queue(json!({}));
    engine.append("log", [1]);
    engine.append("q", [1]);
    post(&engine, "claim", json!({"node": "a"}));
    for verb in ["claim", "ack", "nack", "extend"] {
        engine.call(&format!("POST /v0/topics/log/{verb}")).bytes("?").fails(409, "not_a_queue");
        engine
            .call(&format!("POST /v0/topics/absent/{verb}"))
            .bytes("?")
            .fails(404, "topic_not_found");
    }
    let call =
        |verb: &str, body: Value| engine.call(&format!("POST /v0/topics/q/{verb}")).json(body);
    for (verb, body, cause) in [
        ("claim", json!({}), "missing field `node`"),
        ("claim", json!({"node": ""}), "must name the worker"),
        ("ack", json!({"node": "a"}), "missing field `seqs`"),
        ("ack", json!({"node": "a", "seqs": [1], "lease_ids": []}), "pair with seqs"),
        ("ack", json!({"node": "a", "seqs": [1], "delay_ms": 5}), "neither"),
        ("extend", json!({"node": "a", "seqs": [1]}), "needs lease_ms"),
    ] {
        assert!(call(verb, body).fails(400, "invalid_request").contains(cause), "{cause}");
    }
    call("ack", json!({"node": "a", "seqs": vec![1; 1001]})).fails(400, "batch_too_large");
    assert_eq!(call("ack", json!({"node": "a", "seqs": vec![1; 1000]})).ok()["acked"], 1);

    engine.put("ram", json!({"durability": "ephemeral"}));
    engine
        .call("PUT /v0/topics/q")
        .json(json!({"type": "queue", "dead_letter": "ram"}))
        .fails(400, "invalid_request");
}

#[test]
fn lost_jobs_are_counted_with_no_claim_and_the_count_outlives_a_restart() {
    let mut engine = Engine::start();
    engine.put(
        "q",
        json!({"type": "queue", "durability": "fsync", "cap_records": 4, "ttl_ms": 3_600_000}),
    );
    let loss =
        |engine: &Engine| pick(&engine.state("q")["queue"], "lost_records gaps retention_used");
    assert_eq!(loss(&engine), json!([0, 0, null]));
    engine.append("q", 1..=2);
    assert_eq!(loss(&engine), json!([0, 0, 0.5]));
    assert!(engine.metric(r#"topics_queue_seconds_to_loss{topic="q"}"#).unwrap() < 3600.0);
    engine.append("q", 3..=7);
    assert_eq!(loss(&engine), json!([3, 1, 1.0]));
    engine.append("q", [8]);
    assert_eq!(loss(&engine), json!([4, 1, 1.0]));
    engine.restart();
    let metric =
        |name: &str| engine.metric(&format!(r#"topics_queue_{name}{{topic="q"}}"#)).unwrap();
    assert_eq!((metric("lost_records_total"), metric("gaps_total")), (4.0, 1.0));
    assert!(metric("last_loss_timestamp_seconds") > 0.0);
}
