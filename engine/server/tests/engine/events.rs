//! Topics of type `events`.

use std::thread;

use serde_json::{Value, json};
use topics_testkit::{Events, Socket, eventually, until};

use crate::harness::{Engine, each, pick};
use crate::watch::expect;

fn with_events() -> Engine {
    let engine = Engine::start();
    engine.put("e", json!({"type": "events"}));
    engine
}

#[test]
fn a_write_reaches_those_present_and_nobody_else() {
    let engine = with_events();
    assert_eq!(engine.append("e", ["early"])["delivered"], 0);
    assert_eq!(
        pick(&engine.diff("e", json!({})), "records tombstone next_from_seq caught_up"),
        json!([[], null, 1, true])
    );
    let mut events = Events::open(engine.port(), "/v0/topics/e/watch?from_seq=0");
    expect(&mut events, "caught-up");
    let mut socket = Socket::open(engine.port(), "/v0/ws", &[]).unwrap();
    assert_eq!(socket.ask(json!({"op": "subscribe", "topic": "e"}))["topics"]["e"]["from_seq"], 1);
    assert_eq!(socket.next().unwrap()["op"], "caught_up");

    assert_eq!(engine.append("e", ["live"])["delivered"], 2);
    let event = expect(&mut events, "record");
    assert_eq!(each(&event.data["records"], "data"), json!(["live"]));
    assert_eq!(socket.next().unwrap()["records"][0]["data"], "live");
    assert_eq!(pick(&engine.state("e"), "count bytes earliest_seq head_seq"), json!([0, 0, 3, 2]));
    assert_eq!(engine.data("e"), json!([]));

    drop((events, socket));
    until("both to leave", || engine.append("e", ["away"])["delivered"] == 0);
    let mut back = Events::resume(engine.port(), "/v0/topics/e/watch", &event.id.unwrap());
    expect(&mut back, "caught-up");
    assert_eq!(engine.call("GET /v0/topics/e/gaps").ok()["gaps"], json!([]));
}

#[test]
fn a_long_poll_gets_all_of_a_write_that_it_was_present_for() {
    let engine = with_events();
    let first = thread::scope(|scope| {
        let poll = scope.spawn(|| engine.diff("e", json!({"wait_ms": 30_000, "limit": 2})));
        engine.until_read("e");
        assert_eq!(engine.append("e", 1..=3)["delivered"], 1);
        poll.join().unwrap()
    });
    assert_eq!(
        (each(&first["records"], "data"), &first["caught_up"]),
        (json!([1, 2]), &json!(false))
    );
    let rest = engine.diff("e", json!({"from_seq": first["next_from_seq"]}));
    assert_eq!(each(&rest["records"], "data"), json!([3]));
    assert_eq!(engine.diff("e", json!({"from_seq": first["next_from_seq"]}))["records"], json!([]));
}

#[test]
fn no_file_changes_whatever_is_published_and_a_stalled_watcher_gets_a_cap_tombstone() {
    let mut engine = with_events();
    engine.restart();
    let mut stalled = Events::open(engine.port(), "/v0/topics/e/watch");
    expect(&mut stalled, "caught-up");
    // The start's own sync is vouched for within a second.
    let before = eventually("the files to settle", || {
        let files = engine.files();
        thread::sleep(std::time::Duration::from_millis(1500));
        (files == engine.files()).then_some(files)
    });
    let large = "x".repeat(500_000);
    for key in 0..80 {
        engine
            .write("e", json!({"records": [{"data": large}], "idempotency_key": key.to_string()}));
    }
    for _ in 0..20 {
        engine.append("e", 0..10_000);
    }
    assert_eq!(engine.post("e/delete", json!({"before_seq": 999_999})).ok()["deleted"], 0);
    assert!(engine.metric("topics_event_bytes").unwrap() < f64::from(5 << 20));

    let (mut cursor, mut lost) = (0, 0);
    while cursor < 200_080 {
        let event = stalled.next().unwrap();
        let (from, to) = match &*event.name {
            "tombstone" => (event.data["gap_from"].as_u64().unwrap() - 1, &event.data["gap_to"]),
            _ => (event.data["from_seq"].as_u64().unwrap(), &event.data["to_seq"]),
        };
        assert_eq!(from, cursor);
        lost += u64::from(event.data["reason"] == "cap");
        cursor = to.as_u64().unwrap();
    }
    assert!(lost > 0);
    until("the buffer to go", || engine.metric("topics_event_bytes") == Some(0.0));
    assert!(
        engine.files() == before
            && engine.metric(r#"topics_tombstones_total{topic="e",reason="cap"}"#) == Some(0.0)
    );

    engine.crash();
    assert!(engine.append("e", [1])["first_seq"].as_u64().unwrap() > cursor);
    assert_eq!(engine.diff("e", json!({"from_seq": cursor}))["tombstone"], Value::Null);
}

#[test]
fn whatever_would_keep_events_is_refused_with_advice() {
    let engine = with_events();
    let put = |mut config: Value| {
        config["type"] = json!("events");
        engine.call("PUT /v0/topics/e").json(config)
    };
    for call in [
        put(json!({"ttl_ms": 1})),
        put(json!({"cap_records": 1})),
        put(json!({"durable": true})),
        engine.post(
            "new",
            json!({"records": [{"data": 1}], "config": {"type": "events", "cap_bytes": 1}}),
        ),
        engine.call("PUT /v0/topics/e/groups/g"),
        engine.post("e/diff", json!({"group": "g"})),
        engine.post("e/claim", json!({"group": "g", "node": "w"})),
        engine.call("GET /v0/topics/e/watch?group=g"),
        engine.call("PUT /v0/routers/r").json(json!({"source": "e", "dest": "t"})),
    ] {
        assert!(call.fails(400, "invalid_request").contains("must catch up needs a log"));
    }
    engine.call("PUT /v0/topics/q").json(json!({"dead_letter": "e"})).fails(400, "invalid_request");

    engine.route("log", "e", json!({}));
    let mut events = Events::open(engine.port(), "/v0/topics/e/watch");
    expect(&mut events, "caught-up");
    engine.append("log", ["copied"]);
    assert_eq!(expect(&mut events, "record").data["records"][0]["data"], "copied");
}
