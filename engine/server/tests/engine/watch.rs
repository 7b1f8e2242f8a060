//! Watches over server-sent events.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use topics_testkit::{Event, Events, until};

use crate::harness::{Engine, GAP, each, pick};

fn create(engine: &Engine, body: Value) -> String {
    engine.call("POST /v0/watch").json(body).ok()["stream_url"].as_str().unwrap().to_owned()
}

fn cursors(id: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(id).unwrap()).unwrap()
}

#[track_caller]
pub fn expect(events: &mut Events, name: &str) -> Event {
    let event = events.next().unwrap();
    assert_eq!(event.name, name, "{event:?}");
    event
}

#[test]
fn a_watch_tells_of_losses_then_the_backlog_then_what_is_new() {
    let engine = Engine::start();
    engine.put("a", json!({"cap_records": 3}));
    engine.append("a", 1..=5);
    engine.append("b", ["old"]);
    let request = json!({"topics": {"a": {"from_seq": 1}, "b": {"tail": true}}, "limit": 2});
    let made = engine.call("POST /v0/watch").json(request).ok();
    assert!(made["wid"].as_str().unwrap().starts_with("wid_") && made["session_ttl_ms"] == 300_000);
    assert_eq!(made["topics"]["a"], json!({"from_seq": 1, "head_seq": 5, "earliest_seq": 3}));

    let mut events = Events::open(engine.port(), made["stream_url"].as_str().unwrap());
    assert_eq!(events.paragraph(), ["retry: 2000"]);
    let lost = expect(&mut events, "tombstone");
    assert_eq!(
        (pick(&lost.data, GAP), cursors(&lost.id.unwrap())),
        (json!([2, 2, "cap", 1]), json!({"a": 2, "b": 1}))
    );
    let page = expect(&mut events, "record").data;
    assert_eq!(
        (pick(&page, "topic from_seq to_seq head_seq"), each(&page["records"], "data")),
        (json!(["a", 2, 4, 5]), json!([3, 4]))
    );
    assert_eq!(expect(&mut events, "caught-up").data, json!({"topic": "b", "head_seq": 1}));
    assert_eq!(expect(&mut events, "record").data["to_seq"], 5);
    assert_eq!(expect(&mut events, "caught-up").data["topic"], "a");

    for seq in [2, 3] {
        engine.append("b", ["two\nlines"]);
        let live = expect(&mut events, "record");
        assert_eq!(
            (&live.data["records"][0]["data"], cursors(&live.id.unwrap())),
            (&json!("two\nlines"), json!({"a": 5, "b": seq}))
        );
    }
}

#[test]
fn a_reconnect_continues_from_its_last_id_or_from_what_was_sent_and_across_restarts() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    engine.append("t", [1, 2]);
    let url = create(&engine, json!({"topics": {"t": {}}, "limit": 1}));
    let next_seq =
        |events: &mut Events| expect(events, "record").data["records"][0]["$seq"].clone();
    let mut first = Events::open(engine.port(), &url);
    let id = expect(&mut first, "record").id.unwrap();
    assert_eq!(next_seq(&mut first), 2);

    let mut second = Events::open(engine.port(), &url);
    expect(&mut second, "caught-up");
    assert!(first.last().unwrap().data["error"].as_str().unwrap().contains("taken over"));
    engine.restart();
    engine.append("t", [3]);
    assert_eq!(next_seq(&mut Events::open(engine.port(), &url)), 3);
    engine.crash();
    assert_eq!(next_seq(&mut Events::resume(engine.port(), &url, &id)), 2);
    assert_eq!(
        next_seq(&mut Events::resume(engine.port(), "/v0/topics/t/watch?tail=true", &id)),
        2
    );
    engine.call(&format!("GET {url}")).header("last-event-id", "17").fails(400, "invalid_request");
}

#[test]
fn a_deleted_topic_is_told_at_once_and_the_others_go_on() {
    let engine = Engine::start();
    for topic in ["a", "b"] {
        engine.append(topic, [1]);
    }
    let url = create(&engine, json!({"topics": {"a": {"tail": true}, "b": {"tail": true}}}));
    let mut events = Events::open(engine.port(), &url);
    let before = [(); 2].map(|()| expect(&mut events, "caught-up"))[1].id.clone().unwrap();
    engine.call("DELETE /v0/topics/a").ok();
    let gone = expect(&mut events, "topic-deleted");
    assert_eq!(
        (gone.data, events.heartbeats),
        (json!({"topic": "a", "head_seq": 1, "reason": "deleted"}), 0)
    );
    engine.append("a", ["successor"]);
    engine.append("b", [2]);
    assert_eq!(cursors(&expect(&mut events, "record").id.unwrap()), json!({"b": 2}));

    let missed_it = expect(&mut Events::resume(engine.port(), &url, &before), "tombstone");
    assert_eq!(pick(&missed_it.data, "topic reason"), json!(["a", "recreated"]));
}

#[test]
fn options_shape_the_records_and_skipped_ones_move_the_id_at_the_next_heartbeat() {
    let engine = Engine::start();
    let record =
        |node| json!({"records": [{"data": 1, "meta": {"k": 1}, "tag": "x", "node": node}]});
    engine.write("t", record("you"));
    let query = "node=me&include_data=false&include_meta=false&include_tags=true&heartbeat_ms=1";
    let mut events = Events::open(engine.port(), &format!("/v0/topics/t/watch?{query}"));
    let got = expect(&mut events, "record").data["records"][0].clone();
    assert_eq!(Vec::from_iter(got.as_object().unwrap().keys()), ["$node", "$seq", "$tag", "$ts"]);
    expect(&mut events, "caught-up");
    engine.write("t", record("me"));
    let lines = (0..9).map(|_| events.paragraph()).find(|lines| lines.len() > 1).unwrap();
    assert_eq!(cursors(lines[0].strip_prefix("id: ").unwrap()), json!({"t": 2}));
    assert!(lines[1].starts_with(": hb "));
}

#[test]
fn a_strong_watch_sends_only_what_a_crash_cannot_take() {
    let engine = Engine::start();
    // This class never syncs by itself.
    engine.put("t", json!({"durability": "memory"}));
    let syncs = || engine.metric("topics_wal_fsyncs_total").unwrap();
    for (consistency, synced) in [("eventual", false), ("strong", true)] {
        let mut events = Events::open(
            engine.port(),
            &format!("/v0/topics/t/watch?tail=true&consistency={consistency}"),
        );
        expect(&mut events, "caught-up");
        let before = syncs();
        engine.append("t", [1]);
        expect(&mut events, "record");
        assert_eq!(syncs() > before, synced);
    }
}

#[test]
fn a_bad_watch_is_refused_and_a_session_opens_only_for_its_maker() {
    let engine = Engine::with(&[
        ("TOPICS_API_KEYS", "a,b"),
        ("TOPICS_MAX_WATCH_TOPICS", "2"),
        ("TOPICS_MAX_WATCH_SESSIONS", "1"),
    ]);
    engine.call("PUT /v0/topics/t").key("a").ok();
    let post =
        |query, body: Value| engine.call(&format!("POST /v0/watch{query}")).key("a").json(body);
    for bad in [
        json!({}),
        json!({"topics": {}}),
        json!({"topics": ["t"]}),
        json!({"topics": {"t": {}, "u": {}, "v": {}}}),
        json!({"topics": {"t": {"from": 1}}}),
        json!({"topics": {"t": {"from_seq": 1, "tail": true}}}),
        json!({"topics": {"t": {}}, "consistency": "total"}),
    ] {
        post("", bad).fails(400, "invalid_request");
    }
    let partly = || json!({"topics": {"t": {}, "u": {}}});
    post("", partly()).fails(404, "topic_not_found");
    post("?lenient=true", json!({"topics": {"u": {}}})).fails(404, "topic_not_found");
    let made = post("?lenient=true", partly()).ok();
    assert_eq!(Vec::from_iter(made["topics"].as_object().unwrap().keys()), ["t"]);
    assert!(post("?lenient=true", partly()).fails(429, "throttled").contains("max_watch_sessions"));

    let open = || engine.call(&format!("GET {}", made["stream_url"].as_str().unwrap()));
    open().key("b").fails(401, "unauthorized");
    open().key("a").header("accept", "application/json").fails(406, "not_acceptable");
    engine.call("GET /v0/watch/wid_0").key("a").fails(404, "not_found");
    engine.call("GET /v0/topics/t/watch?consistency=total").key("a").fails(400, "invalid_request");
}

#[test]
fn a_stalled_watcher_lags_in_the_log_and_does_not_hold_up_a_stop() {
    let mut engine = Engine::start();
    engine.put("t", json!({"cap_records": 64}));
    let [mut late, _stalled] = [(); 2].map(|()| Events::open(engine.port(), "/v0/topics/t/watch"));
    let megabyte = vec!["x".repeat(1 << 18); 4];
    (0..64).for_each(|_| _ = engine.append("t", megabyte.clone()));

    // Had the engine kept what it could not send, there would be no gap.
    let lost = late.find(|event| event.name == "tombstone").unwrap();
    assert_eq!(lost.data["gap_to"], 192);
    drop(late);
    until("its slot", || engine.metric("topics_streams") == Some(1.0));
    engine.process.stop();
    assert!(!engine.output().contains("still open"));
}

#[test]
fn a_session_that_was_away_while_its_topic_was_made_anew_is_told() {
    let engine = Engine::start();
    for (topic, successor, told) in [("a", "log", "tombstone"), ("b", "events", "topic-deleted")] {
        engine.put(topic, json!({}));
        let url = create(&engine, json!({"topics": {topic: {"tail": true}}}));
        engine.append(topic, [1]);
        engine.call(&format!("DELETE /v0/topics/{topic}")).ok();
        engine.put(topic, json!({"type": successor}));
        expect(&mut Events::open(engine.port(), &url), told);
    }
}

#[test]
fn a_reconnecting_browser_is_told_in_band_to_try_again_and_a_head_disturbs_nothing() {
    let engine = Engine::with(&[("TOPICS_MAX_SSE_CONNECTIONS", "2")]);
    engine.put("t", json!({}));
    let url = create(&engine, json!({"topics": {"t": {}}}));
    let mut events = Events::open(engine.port(), &url);
    let id = expect(&mut events, "caught-up").id.unwrap();
    engine.call(&format!("HEAD {url}")).ok();
    engine.append("t", [1]);
    expect(&mut events, "record");

    until("the head's place", || engine.metric("topics_streams") == Some(1.0));
    let _second = Events::open(engine.port(), "/v0/topics/t/watch");
    let call = || engine.call(&format!("GET {url}")).header("accept", "text/event-stream");
    call().fails(429, "throttled");
    let reply = call().header("last-event-id", &id).send();
    assert!(reply.status == 200 && reply.text.contains(r#""code":429"#), "{reply:?}");
}
