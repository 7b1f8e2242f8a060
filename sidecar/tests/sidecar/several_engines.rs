//! One sidecar in front of two engines.

use serde_json::{Value, json};
use topics_protocol::{Seq, parse_event_id};
use topics_testkit::{Event, Events, Process, Socket};

use crate::harness::{Engine, append, data, each, record, sidecar};

fn two_engines() -> (Engine, Engine, Process) {
    let (first, second) = (Engine::holding(&["a", "c"]), Engine::holding(&["b", "d", "e"]));
    let sidecar = sidecar(&["--engine", &first.url(), "--engine", &second.url(), "--wait-ms=1000"]);
    (first, second, sidecar)
}

#[test]
fn requests_find_their_engine_and_lists_and_metrics_span_both() {
    let (first, second, sidecar) = two_engines();
    ["a", "b", "new%3A1"].iter().for_each(|topic| _ = append(&sidecar, topic, *topic));
    assert_eq!(
        [data(&first, "a"), data(&second, "b"), data(&first, "new:1")],
        [json!(["a"]), json!(["b"]), json!(["new%3A1"])]
    );
    let page = |query: &str| {
        let page = sidecar.call(&format!("GET /v0/topics?{query}")).ok();
        json!([each(&page["topics"], "topic"), page["next_cursor"]])
    };
    assert_eq!(page("page_size=3"), json!([["a", "b", "c"], "c"]));
    assert_eq!(page("page_size=3&cursor=c"), json!([["d", "e", "new:1"], null]));
    sidecar.call("GET /v0/topics?page_size=x").fails(400, "invalid_request");

    sidecar.call("PUT /v0/routers/b-%3Ed").json(json!({"source": "b", "dest": "d"})).ok();
    append(&sidecar, "b", 2);
    assert_eq!(sidecar.call("GET /v0/routers/b-%3Ed").ok()["forwarded_total"], 1);
    assert_eq!(each(&sidecar.call("GET /v0/routers").ok()["routers"], "router"), json!(["b->d"]));
    assert_eq!(sidecar.call("DELETE /v0/routers/b-%3Ed").ok()["deleted"], true);
    let metrics = sidecar.call("GET /v0/metrics").send().text;
    assert_eq!(metrics.matches("# TYPE topics_topics ").count(), 1);
    let series =
        format!("topics_topic_head_seq{{engine=\"127.0.0.1:{}\",topic=\"b\"}} 2\n", second.port());
    assert!(metrics.contains(&series), "{metrics}");

    let across = |path: &str, body| {
        sidecar.call(&format!("PUT /v0/{path}")).json(body).fails(400, "invalid_request")
    };
    across("routers/r", json!({"source": "a", "dest": "b"}));
    across("topics/d/groups/g", json!({"dead_letter": "a"}));

    // A topic that moves is found again.
    first.call("DELETE /v0/topics/a").ok();
    append(&second, "a", "moved");
    assert_eq!(data(&sidecar, "a"), json!(["moved"]));
}

fn cursors(event: &Event) -> Value {
    json!(parse_event_id(event.id.as_ref().unwrap().as_bytes()).unwrap())
}

fn next_record(events: &mut Events) -> Event {
    events.find(|it| it.name == "record").unwrap()
}

#[test]
fn one_watch_has_one_id_for_both_engines_and_outlives_the_sidecar_and_either_engine() {
    let (first, mut second, gone) = two_engines();
    append(&gone, "b", "before");
    let watch = json!({"topics": {"a": {}, "b": {"tail": true}, "absent": {}}});
    gone.call("POST /v0/watch").json(&watch).fails(404, "topic_not_found");
    let session = gone.call("POST /v0/watch?lenient=true").json(format!("\u{feff}{watch}")).ok();
    assert_eq!(session["topics"]["b"]["from_seq"], json!(Seq(1)));
    let url = session["stream_url"].as_str().unwrap();
    let mut events = Events::open(gone.port(), url);
    assert_eq!(cursors(&events.next().unwrap()), json!({"a": 0, "b": 1}));
    append(&gone, "a", 1);
    let had = next_record(&mut events);
    append(&gone, "b", 2);
    assert_eq!(cursors(&next_record(&mut events)), json!({"a": 1, "b": 2}));
    drop((events, gone));

    second.crash();
    let sidecar = sidecar(&["--engine", &first.url(), "--engine", &second.url(), "--wait-ms=1000"]);
    let mut events = Events::resume(sidecar.port(), url, had.id.as_ref().unwrap());
    assert_eq!(events.find(|it| it.name == "error").unwrap().data["code"], 503);
    append(&sidecar, "a", 3);
    assert_eq!(cursors(&next_record(&mut events)), json!({"a": 2, "b": 1}));
    for line in ["GET /v0/topics/b", "GET /v0/topics/absent", "GET /v0/topics"] {
        sidecar.call(line).fails(503, "engine_unavailable");
    }
    second.start_again();
    let missed = next_record(&mut events);
    assert_eq!(
        (each(&missed.data["records"], "data"), cursors(&missed)),
        (json!([2]), json!({"a": 2, "b": 2}))
    );
    for wid in ["wid_1.7", "wid_x.0", "wid_1.0~1.0", "wid_1.0", "1"] {
        sidecar.call(&format!("GET /v0/watch/{wid}")).fails(404, "not_found");
    }
}

#[test]
fn one_socket_reaches_both_engines_answers_in_order_and_subscribes_to_all_or_nothing() {
    let (_first, _second, sidecar) = two_engines();
    let mut socket = Socket::open(sidecar.port(), "/v0/ws", &[]).unwrap();
    let topics = ["a", "b", "b", "a", "d"];
    for (id, topic) in topics.iter().enumerate() {
        let mut publish = record(id);
        (publish["op"], publish["topic"], publish["request_id"]) =
            ("publish".into(), json!(topic), id.into());
        socket.send(publish);
    }
    socket.send(json!({"op": "ping", "request_id": 5}));
    assert_eq!(each(&socket.by_ref().take(6).collect(), "request_id"), json!([0, 1, 2, 3, 4, 5]));

    let refused = socket.ask(
        json!({"op": "subscribe", "request_id": "r", "topics": {"a": {}, "b": {"group": "-"}}}),
    );
    assert_eq!(
        (&refused["code"], &refused["request_id"]),
        (&json!("invalid_request"), &json!("r"))
    );
    let subscribed = socket.ask(json!({"op": "subscribe", "topics": {"c": {}, "d": {}}}));
    assert_eq!(
        (&subscribed["topics"]["c"]["head_seq"], &subscribed["topics"]["d"]["head_seq"]),
        (&json!(0), &json!(1))
    );
    let mut first_words =
        Vec::from_iter(socket.by_ref().take(3).map(|it| format!("{} {}", it["topic"], it["op"])));
    first_words.sort();
    assert_eq!(first_words, [r#""c" "caught_up""#, r#""d" "caught_up""#, r#""d" "record""#]);
    assert_eq!(socket.ask(json!({"op": "unsubscribe", "topic": "d"}))["op"], "unsubscribed");
    ["a", "d", "c"].iter().for_each(|topic| _ = append(&sidecar, topic, 9));
    assert_eq!(socket.next().unwrap()["topic"], "c");
}

#[test]
fn an_engine_that_is_down_takes_at_most_half_of_the_buffer_and_keeps_its_topics() {
    let (mut first, second) = (Engine::holding(&["a", "twice"]), Engine::holding(&["b", "twice"]));
    let sidecar =
        sidecar(&["--engine", &first.url(), "--engine", &second.url(), "--buffer-bytes=1048576"]);
    append(&sidecar, "twice", 0);
    first.crash();
    let (done, outcomes) = std::sync::mpsc::channel();
    for _ in 0..3 {
        let (write, done) =
            (sidecar.call("POST /v0/topics/twice").json(record("x".repeat(300_000))), done.clone());
        std::thread::spawn(move || done.send(write.send().status));
    }
    assert_eq!([outcomes.recv(), outcomes.recv()], [Ok(503), Ok(503)]);
    append(&sidecar, "b", "x".repeat(300_000));
    first.start_again();
    assert_eq!((outcomes.recv(), data(&second, "twice")), (Ok(200), json!([])));
}
