//! One caller or topic beside others, and readers that stop reading.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use topics_testkit::{Backlog, Events, until};

use crate::harness::{Engine, pick};

const LARGE: Backlog = Backlog { records: 10, record_bytes: 1_000_000 };

/// Sends a request, and reads nothing.
fn leave_open(engine: &Engine, key: &str, path: &str, body: &str) -> TcpStream {
    let mut connection = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
    let head = format!(
        "Authorization: Bearer {key}\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    write!(connection, "POST /v0/topics/{path} HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
    connection
}

fn used(engine: &Engine, limit: &str) -> f64 {
    engine.metric(&format!("topics_limit_used{{limit=\"{limit}\"}}")).unwrap()
}

#[test]
fn a_refusal_names_who_holds_the_limit_and_others_are_still_served() {
    let engine = Engine::with(&[
        ("TOPICS_API_KEYS", "hog::hog,other::other,root"),
        ("TOPICS_MAX_TOPICS", "18"),
        ("TOPICS_MAX_GROUPS", "18"),
        ("TOPICS_MAX_ROUTERS", "18"),
        ("TOPICS_MAX_WATCH_SESSIONS", "18"),
    ]);
    for limit in ["max_topics", "max_groups", "max_routers", "max_watch_sessions"] {
        let make = |key: &str, number| {
            let (line, body) = match limit {
                "max_topics" => (format!("PUT /v0/topics/{key}{number}"), json!({})),
                "max_groups" => {
                    (format!("POST /v0/topics/{key}0/diff"), json!({"group": format!("g{number}")}))
                }
                "max_routers" => (
                    format!("PUT /v0/routers/{key}{number}"),
                    json!({"source": format!("{key}0"), "dest": format!("{key}1")}),
                ),
                _ => ("POST /v0/watch".into(), json!({"topics": {format!("{key}0"): {}}})),
            };
            engine.call(&line).key(key).json(body)
        };
        (0..18).for_each(|number| _ = make("hog", number).ok());
        let refusal = make("hog", 18).send().json["error"].take();
        assert_eq!(
            pick(&refusal["detail"], "limit max holder held"),
            json!([limit, 18, "key 1", 18])
        );
        (0..2).for_each(|number| _ = make("other", number).ok());
        assert!(
            make("other", 2).fails(429, "throttled").ends_with("key 1 holds 18 of the 20 in use")
        );
        let metrics = engine.call("GET /v0/metrics").key("root").send().text;
        for (figure, value) in [("used", 20), ("max", 18)] {
            assert!(
                metrics.contains(&format!("topics_limit_{figure}{{limit=\"{limit}\"}} {value}\n"))
            );
        }
    }
}

#[test]
fn a_refusal_names_no_topic_that_the_caller_may_not_know() {
    let engine =
        Engine::with(&[("TOPICS_API_KEYS", "a::a,b::b"), ("TOPICS_MAX_TOTAL_BYTES", "900")]);
    let write = |key, bytes: usize| {
        let record = json!({"records": [{"data": "x".repeat(bytes - 2)}]});
        engine.call(&format!("POST /v0/topics/{key}")).key(key).json(record)
    };
    write("a", 900).ok();
    assert!(write("a", 3).fails(429, "throttled").contains("topic \"a\" holds 900"));
    write("b", 100).ok();
    assert!(write("b", 3).fails(429, "throttled").contains("a topic that is not yours holds 900"));
}

#[test]
fn a_callers_idle_long_polls_and_streams_leave_room_for_its_writes_and_for_others() {
    let engine = Engine::with(&[
        ("TOPICS_API_KEYS", "a,b"),
        ("TOPICS_MAX_INFLIGHT_PER_KEY", "20"),
        ("TOPICS_MAX_SSE_CONNECTIONS", "20"),
    ]);
    engine.call("PUT /v0/topics/q").key("a").json(json!({"type": "queue"})).ok();
    let watch = |key| Events::open(engine.port(), &format!("/v0/topics/q/watch?token={key}"));
    let _streams = [(); 20].map(|()| watch("a"));
    assert!(
        engine
            .call("GET /v0/topics/q/watch?token=a")
            .fails(429, "throttled")
            .contains("key 1 holds 20")
    );
    watch("b");

    let mut polls = Vec::new();
    until("the long-polls to use up the limit", || {
        let (path, body) =
            [("q/diff", r#"{"wait_ms":30000}"#), ("q/claim", r#"{"wait_ms":30000,"node":"w"}"#)]
                [polls.len() % 2];
        polls.push(leave_open(&engine, "a", path, body));
        engine
            .post("q/diff", json!({"wait_ms": 1}))
            .key("a")
            .send()
            .text
            .contains("long-polls hold 20")
    });
    engine.post("other", json!({"records": [{"data": 1}]})).key("a").ok();
}

/// An engine whose budget for streams is taken by readers that do not read.
fn with_stalled_readers() -> (Engine, Vec<topics_testkit::Stalled>) {
    let engine = Engine::with(&[("TOPICS_MEMORY_BYTES", "134217728")]);
    LARGE.write(engine.port());
    let stalled = Vec::from_iter((0..30).map(|_| LARGE.watch(engine.port())));
    until("the budget to fill", || used(&engine, "max_stream_bytes") > 15.8e6);
    (engine, stalled)
}

#[test]
fn readers_that_do_not_read_take_no_more_than_the_budget_and_hold_up_no_other() {
    let (engine, stalled) = with_stalled_readers();
    LARGE.watch(engine.port()).read_all();
    LARGE.subscribe(engine.port()).read_all();
    let mut jobs = Events::open(engine.port(), "/v0/topics/backlog/work?node=w&group=g&max=2");
    for seq in 1..=2 {
        let job = jobs.next().unwrap().data;
        assert_eq!((&job["$seq"], job["data"].as_str().unwrap().len()), (&json!(seq), 1_000_000));
    }
    engine.put("events", json!({"type": "events"}));
    let mut listener = Events::open(engine.port(), "/v0/topics/events/watch");
    engine.append("events", ["x".repeat(900_000)]);
    let page = listener.find(|event| event.name == "record").unwrap().data;
    assert_eq!(page["records"][0]["data"].as_str().unwrap().len(), 900_000);

    assert!(used(&engine, "max_stream_bytes") < 19e6);
    stalled.into_iter().step_by(10).for_each(topics_testkit::Stalled::read_all);
}

#[test]
fn a_record_that_is_deleted_while_it_goes_out_in_parts_cuts_its_stream_off() {
    let (engine, _stalled) = with_stalled_readers();
    let mut events = Events::open(engine.port(), "/v0/topics/backlog/watch?from_seq=0");
    events.paragraph();
    events.until_more();
    engine.post("backlog/delete", json!({"before_seq": 11})).ok();
    let rest = events.paragraph().concat();
    assert!(
        rest.contains("\"$seq\":1,") && !rest.contains("to_seq") && events.paragraph().is_empty()
    );
}

#[test]
fn a_claim_whose_reply_has_no_room_is_refused_and_uses_no_delivery() {
    let engine = Engine::with(&[("TOPICS_MEMORY_BYTES", "134217728")]);
    engine.put("backlog", json!({"type": "queue", "lease_ms": 600_000}));
    Backlog { records: 40, ..LARGE }.write(engine.port());
    let unread = Vec::from_iter(
        (0..30).map(|_| leave_open(&engine, "", "backlog/claim", r#"{"node":"w"}"#)),
    );
    until("the budget to fill", || used(&engine, "max_inflight_body_bytes") > 15.8e6);
    let claim = || engine.post("backlog/claim", json!({"node": "other"}));
    assert!(claim().fails(429, "throttled").contains("large bodies"));
    assert!(used(&engine, "max_inflight_body_bytes") < 19e6);
    drop(unread);
    until("the budget to empty", || used(&engine, "max_inflight_body_bytes") == 0.0);
    assert_eq!(claim().ok()["claimed"][0]["deliveries"], 1);
}
