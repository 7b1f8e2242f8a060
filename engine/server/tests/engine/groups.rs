//! Groups: their cursors, their workers and their losses.

use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};
use topics_testkit::{Call, Events, Socket, until};

use crate::harness::{Engine, GAP, each, pick};
use crate::watch::expect;

fn group(engine: &Engine, name: &str) -> Value {
    engine.call(&format!("GET /v0/topics/t/groups/{name}")).ok()
}

fn put(engine: &Engine, name: &str, body: Value) -> Call {
    engine.call(&format!("PUT /v0/topics/t/groups/{name}")).json(body)
}

fn read(engine: &Engine, name: &str) -> Value {
    each(&engine.diff("t", json!({"group": name}))["records"], "$seq")
}

#[test]
fn a_cursor_moves_only_when_committed_and_outlives_a_crash() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    engine.append("t", 1..=4);
    assert_eq!(
        [read(&engine, "a"), read(&engine, "a")],
        [json!([1, 2, 3, 4]), json!([1, 2, 3, 4])]
    );
    let committed = engine.post("t/groups/a/commit", json!({"seq": 2})).ok();
    assert!(committed["performance"]["fsync_ms"].as_f64() > Some(0.0));
    assert_eq!(engine.post("t/groups/a/commit", json!({"seq": 1})).ok()["cursor"], 2);
    let page = engine.diff("t", json!({"group": "b", "from_seq": 3, "commit": true}));
    assert_eq!(each(&page["records"], "$seq"), json!([4]));
    // Reading ahead commits nothing.
    engine.diff("t", json!({"group": "a", "from_seq": 4}));
    assert!(group(&engine, "a")["last_seen_ts"].is_u64());

    engine.crash();
    assert_eq!([read(&engine, "a"), read(&engine, "b")], [json!([3, 4]), json!([4])]);
    assert_eq!(
        pick(&group(&engine, "a"), "group cursor lag pending lost_records seconds_to_loss"),
        json!(["a", 2, 2, 0, 0, null])
    );
    assert_eq!(engine.state("t")["count"], 4);

    let mut events = Events::open(engine.port(), "/v0/topics/t/watch?group=b");
    assert_eq!(expect(&mut events, "record").data["from_seq"], 3);
    let mut socket = Socket::open(engine.port(), "/v0/ws", &[]).unwrap();
    assert_eq!(
        socket.ask(json!({"op": "subscribe", "topic": "t", "group": "a"}))["topics"]["t"]["from_seq"],
        2
    );
}

#[test]
fn a_group_starts_and_seeks_where_told_and_a_second_put_keeps_its_place() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 4}));
    engine.append("t", 1..=6);
    let ts = engine.diff("t", json!({}))["records"][0]["$ts"].as_u64().unwrap();
    for (name, start, cursor) in [
        ("a", json!("earliest"), 2),
        ("b", json!("latest"), 6),
        ("c", json!({"from_seq": 4}), 4),
        ("d", json!({"from_ts": ts + 1}), 6),
    ] {
        let made = put(&engine, name, json!({"start": start})).send();
        assert_eq!((made.status, &made.json["cursor"]), (201, &json!(cursor)));
    }
    let again = put(&engine, "c", json!({"start": "latest", "lease_ms": 1})).send();
    assert_eq!(
        (again.status, pick(&again.json, "created cursor lease_ms")),
        (200, json!([false, 4, 100]))
    );
    assert_eq!(engine.diff("t", json!({"group": "first-use"}))["tombstone"], Value::Null);
    // This reader says where it was, so what went since is its loss.
    assert_eq!(
        engine.diff("t", json!({"group": "returns", "from_seq": 1, "commit": true}))["tombstone"]["gap_to"],
        2
    );

    assert_eq!(engine.post("t/groups/b/seek", json!({"from_seq": 0})).ok()["lost_records"], 0);
    assert_eq!(
        pick(&engine.diff("t", json!({"group": "b"}))["tombstone"], GAP),
        json!([1, 2, "cap", 2])
    );
    assert_eq!(engine.post("t/groups/b/seek", json!({"start": "latest"})).ok()["lag"], 0);

    let page = engine.call("GET /v0/topics/t/groups?page_size=2&cursor=a").ok();
    assert_eq!(
        (each(&page["groups"], "group"), &page["next_cursor"]),
        (json!(["b", "c"]), &json!("c"))
    );
    for existed in [true, false] {
        assert_eq!(engine.call("DELETE /v0/topics/t/groups/b").ok()["deleted"], existed);
    }
    engine.call("GET /v0/topics/t/groups/b").fails(404, "group_not_found");
}

#[test]
fn loss_is_counted_while_the_reader_is_down_once_only_and_told_when_it_returns() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync", "cap_records": 5}));
    for name in ["absent", "worker", "keen"] {
        put(&engine, name, json!({})).ok();
    }
    let series =
        |name: &str, group: &str| format!("topics_group_{name}{{topic=\"t\",group=\"{group}\"}}");
    assert_eq!(engine.metric(&series("lost_records_total", "absent")), Some(0.0));
    engine.append("t", 1..=5);
    engine.post("t/claim", json!({"group": "worker", "node": "w", "max": 3})).ok();
    engine.post("t/ack", json!({"group": "worker", "node": "w", "seqs": [1, 3]})).ok();
    engine.post("t/groups/keen/commit", json!({"seq": 5})).ok();
    let dry = engine.call("PUT /v0/topics/t?dry_run=true").json(json!({"cap_records": 1})).ok();
    assert_eq!(dry["would_drop"]["unread"], json!({"absent": 4, "worker": 2}));
    assert_eq!(group(&engine, "absent")["seconds_to_loss"], 0.0);
    assert_eq!(group(&engine, "keen")["seconds_to_loss"], Value::Null);

    engine.append("t", 6..=8);
    for restart in [Engine::crash, Engine::restart] {
        let counts = ["absent", "worker", "keen"]
            .map(|name| engine.metric(&series("lost_records_total", name)));
        assert_eq!(counts, [3.0, 1.0, 0.0].map(Some));
        assert_eq!(engine.metric(&series("gaps_total", "absent")), Some(1.0));
        restart(&mut engine);
    }
    assert_eq!(
        pick(&engine.diff("t", json!({"group": "absent"}))["tombstone"], GAP),
        json!([1, 3, "cap", 3])
    );
    assert_eq!(engine.metric(r#"topics_tombstones_total{topic="t",reason="cap"}"#), Some(1.0));
    let claim = || {
        engine.post("t/claim", json!({"group": "worker", "node": "w"})).ok()["tombstone"].clone()
    };
    assert_eq!((pick(&claim(), GAP), claim()), (json!([2, 2, "cap", 1]), Value::Null));
    assert_eq!(group(&engine, "absent")["lost_records"], 3);
}

#[test]
fn a_crash_gap_is_charged_to_every_group_and_a_ttl_gives_the_time_left() {
    let mut engine = Engine::start();
    engine.put("t", json!({"ttl_ms": 3_600_000}));
    engine.append("t", [1]);
    put(&engine, "g", json!({})).ok();
    assert!((3000.0..=3600.0).contains(&group(&engine, "g")["seconds_to_loss"].as_f64().unwrap()));
    engine.crash();
    assert_eq!(pick(&group(&engine, "g"), "gaps lost_records lag"), json!([1, 0, 1]));
    let claimed = engine.post("t/claim", json!({"group": "g", "node": "w"})).ok();
    assert_eq!((&claimed["count"], &claimed["tombstone"]["reason"]), (&json!(1), &json!("crash")));
    engine.post("t/ack", json!({"group": "g", "node": "w", "seqs": [1]})).ok();
    assert_eq!(group(&engine, "g")["cursor"], engine.state("t")["head_seq"]);
}

#[test]
fn workers_settle_for_their_group_alone_and_a_failing_record_becomes_a_dead_letter() {
    let engine = Engine::start();
    engine.append("t", 1..=3);
    put(&engine, "g", json!({"max_deliveries": 1, "dead_letter": "dead", "lease_ms": 600_000}))
        .ok();
    let send = |verb: &str, seqs: Value| {
        engine.post(&format!("t/{verb}"), json!({"group": "g", "node": "w", "seqs": seqs})).ok()
    };
    let mut events = Events::open(engine.port(), "/v0/topics/t/work?group=g&node=w&max=2");
    assert_eq!([(); 2].map(|()| expect(&mut events, "job").data["$seq"].clone()), [1, 2]);
    assert_eq!(send("ack", json!([2, 3]))["skipped"], json!([3]));
    assert_eq!(expect(&mut events, "job").data["$seq"], 3);
    assert_eq!(pick(&group(&engine, "g"), "cursor lag pending"), json!([0, 2, 2]));
    let page = engine.call("GET /v0/topics/t/groups/g/pending?page_size=1").ok();
    assert_eq!(pick(&page["pending"][0], "seq holder deliveries"), json!([1, "w", 1]));
    let path = format!(
        "GET /v0/topics/t/groups/g/pending?cursor={}",
        page["next_cursor"].as_str().unwrap()
    );
    assert_eq!(each(&engine.call(&path).ok()["pending"], "seq"), json!([3]));

    send("nack", json!([1]));
    until("the dead letter", || group(&engine, "g")["cursor"] == 2);
    engine.until_exists("dead");
    let meta = &engine.diff("dead", json!({"wait_ms": 30_000}))["records"][0]["meta"];
    assert_eq!(
        pick(meta, "$dead_letter_from $dead_letter_group $dead_letter_src_seq"),
        json!(["t", "g", "1"])
    );
    assert_eq!(
        engine.post("t/claim", json!({"group": "other", "node": "w", "max": 9})).ok()["count"],
        3
    );
    assert_eq!(engine.data("t"), json!([1, 2, 3]));
}

#[test]
fn competing_workers_get_each_record_once() {
    let engine = Engine::start();
    engine.put("t", json!({}));
    let work = |node: &str| {
        let mut done = Vec::new();
        loop {
            let claimed = engine
                .post("t/claim", json!({"group": "g", "node": node, "max": 7, "wait_ms": 50}))
                .ok();
            let seqs = each(&claimed["claimed"], "$seq");
            engine.post("t/ack", json!({"group": "g", "node": node, "seqs": seqs})).ok();
            done.extend(seqs.as_array().unwrap().iter().map(|seq| seq.as_u64().unwrap()));
            if group(&engine, "g")["cursor"] == 300 {
                return done;
            }
        }
    };
    let done = thread::scope(|scope| {
        let workers = ["a", "b", "c"].map(|node| scope.spawn(move || work(node)));
        (0..30).for_each(|_| _ = engine.append("t", 0..10));
        workers.map(|worker| worker.join().unwrap()).concat()
    });
    assert_eq!((done.len(), BTreeSet::from_iter(done).len()), (300, 300));
}

#[test]
fn bad_group_requests_are_refused_and_make_no_group() {
    let engine = Engine::with(&[("TOPICS_MAX_GROUPS", "1")]);
    engine.append("t", [1]);
    engine.put("q", json!({"type": "queue"}));
    engine.put("ram", json!({"durability": "ephemeral"}));
    for (call, cause) in [
        (put(&engine, "g", json!({"start": "first"})), "\"earliest\""),
        (put(&engine, "g", json!({"start": {"from": 1}})), "from_"),
        (put(&engine, "g", json!({"start": {"from_seq": 2}})), "above the topic's head"),
        (put(&engine, "g", json!({"dead_letter": "t"})), "another topic"),
        (put(&engine, "g", json!({"dead_letter": "ram"})), "ephemeral"),
        (put(&engine, "-g", json!({})), "not a valid name"),
        (engine.post("t/groups/g/commit", json!({"seq": 2})), "above the topic's head"),
        (engine.post("t/groups/g/seek", json!({})), "one of"),
        (engine.post("t/diff", json!({"commit": true})), "needs group"),
        (engine.post("t/diff", json!({"group": "g", "last": 1})), "neither"),
        (engine.post("t/claim", json!({"group": "g", "node": ""})), "node"),
        (engine.post("t/claim", json!({"group": "g", "nod": "w"})), "node"),
    ] {
        let message = call.fails(400, "invalid_request");
        assert!(message.contains(cause), "{message}");
    }
    engine.call("PUT /v0/topics/absent/groups/g").bytes("?").fails(404, "topic_not_found");
    engine.call("PUT /v0/topics/q/groups/g").bytes("?").fails(409, "topic_exists_incompatible");
    engine
        .post("q/claim", json!({"group": "g", "node": "w"}))
        .fails(409, "topic_exists_incompatible");
    engine
        .post("t/ack", json!({"group": "g", "node": "w", "seqs": [1]}))
        .fails(404, "group_not_found");
    engine.post("t/groups/g/seek", json!({"from_seq": 0})).fails(404, "group_not_found");
    assert_eq!(engine.call("GET /v0/topics/t/groups").ok()["groups"], json!([]));

    read(&engine, "g");
    assert!(
        engine
            .post("t/diff", json!({"group": "more"}))
            .fails(429, "throttled")
            .contains("max_groups")
    );
    engine.call("DELETE /v0/topics/t").ok();
    engine.append("t", [1]);
    assert_eq!(read(&engine, "more"), json!([3]));
}

#[test]
fn a_reader_from_a_deleted_topic_is_told_whoever_makes_its_group_anew() {
    let engine = Engine::start();
    engine.append("t", 1..=10);
    engine.call("DELETE /v0/topics/t").ok();
    engine.append("t", [1]);
    put(&engine, "g", json!({})).ok();
    for (held, told) in [(5, json!([6, 11, "recreated"])), (99, json!([100, 100, "recreated"]))] {
        let page = engine.diff("t", json!({"group": "g", "from_seq": held, "commit": true}));
        assert_eq!(
            (pick(&page["tombstone"], "gap_from gap_to reason"), &page["next_from_seq"]),
            (told, &json!(12))
        );
    }
}
