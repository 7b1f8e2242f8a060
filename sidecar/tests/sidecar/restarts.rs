//! What an app sees while its engine stops, crashes or loses a reply.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use topics_testkit::{Call, Events, Process, Socket, ride_out, until};

use crate::harness::{Engine, append, data, record, sidecar};

#[test]
fn apps_see_nothing_of_stops_and_kills() {
    let mut engine = Engine::holding(&["log"]);
    engine.put("jobs", json!({"type": "queue", "durability": "fsync"}));
    let sidecar = sidecar(&["--engine", &engine.url()]);
    ride_out(sidecar.port(), 10, |round| {
        if round % 3 == 0 {
            engine.terminate()
        } else {
            engine.kill()
        }
        engine.start_again();
    });
}

/// A sidecar whose engine's reply to the first request holding `marker` is cut short, after
/// `meanwhile` has run.
pub fn losing_a_reply(
    port: u16,
    marker: &'static str,
    meanwhile: impl FnOnce() + Send + 'static,
) -> Process {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sidecar = sidecar(&["--engine", &format!("http://{}", listener.local_addr().unwrap())]);
    let meanwhile = Arc::new(Mutex::new(Some(meanwhile)));
    let pump = |mut from: TcpStream,
                mut to: TcpStream,
                mut passes: Box<dyn FnMut(&str) -> bool + Send>| {
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let whole = passes(&String::from_utf8_lossy(&buffer[..length]));
                if to.write_all(&buffer[..length - usize::from(!whole)]).is_err() || !whole {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        })
    };
    thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            let (meanwhile, (arm, armed)) = (meanwhile.clone(), std::sync::mpsc::channel());
            let note = move |text: &str| {
                let action = meanwhile.lock().unwrap().take_if(|_| text.contains(marker));
                action.is_none_or(|action| arm.send(action).is_ok())
            };
            pump(near.try_clone().unwrap(), far.try_clone().unwrap(), Box::new(note));
            pump(far, near, Box::new(move |_| armed.try_recv().map(|action| action()).is_err()));
        }
    });
    sidecar
}

#[test]
fn an_append_whose_reply_was_lost_in_a_crash_is_answered_as_it_would_have_been() {
    let mut engine = Engine::start(&[]);
    let (port, (keep, _kept)) = (engine.port(), std::sync::mpsc::channel());
    let sidecar = losing_a_reply(port, "topics-attempt", move || {
        engine.crash();
        engine.start_again();
        keep.send(engine).unwrap();
    });
    let write = json!({"records": [{"data": 1}, {"data": 2}], "config": {"durability": "fsync"}});
    let reply = sidecar.call("POST /v0/topics/t").json(write).send();
    assert_eq!(
        (reply.status, &reply.json["seqs"], &reply.json["deduped"]),
        (201, &json!([1, 2]), &json!(false))
    );
    assert_eq!(data(&sidecar, "t"), json!([1, 2]));
}

#[test]
fn a_step_or_a_conditional_append_whose_reply_was_lost_in_a_crash_is_no_conflict() {
    let outputs = json!([{"topic": "out", "records": [{"data": 1}]}, {"topic": "out", "records": [{"data": 2}]}]);
    for (path, body, field) in [
        (
            "in/ack",
            json!({"node": "w", "group": "g", "seqs": [1], "append": outputs}),
            "/appended/1/last_seq",
        ),
        (
            "in/groups/g/commit",
            json!({"seq": 1, "expect_cursor": 0, "append": outputs}),
            "/appended/1/last_seq",
        ),
        (
            "out",
            json!({"records": [{"data": 1}, {"data": 2}], "expect": {"head_seq": 0}}),
            "/last_seq",
        ),
    ] {
        let mut engine = Engine::holding(&["in", "out"]);
        append(&engine, "in", 0);
        engine.call("POST /v0/topics/in/claim").json(json!({"node": "w", "group": "g"})).ok();
        let (port, (keep, _kept)) = (engine.port(), std::sync::mpsc::channel());
        let sidecar = losing_a_reply(port, "topics-attempt", move || {
            engine.crash();
            engine.start_again();
            keep.send(engine).unwrap();
        });
        let reply = sidecar.call(&format!("POST /v0/topics/{path}")).json(body).ok();
        assert_eq!((reply.pointer(field), data(&sidecar, "out")), (Some(&json!(2)), json!([1, 2])));
    }
}

#[test]
fn events_that_may_have_been_delivered_are_not_sent_again_and_watchers_are_told_of_the_hole() {
    let mut engine = Engine::start(&[]);
    engine.put("e", json!({"type": "events"}));
    let (port, (keep, _kept)) = (engine.port(), std::sync::mpsc::channel());
    let beside = sidecar(&["--engine", &engine.url()]);
    let mut events =
        Events::open(beside.port(), "/v0/topics/e/watch").filter(|it| it.name != "caught-up");
    let mut socket = Socket::open(beside.port(), "/v0/ws", &[]).unwrap();
    socket.ask(json!({"op": "subscribe", "topic": "e"}));
    let sidecar = losing_a_reply(port, "topics-attempt", move || {
        engine.crash();
        engine.start_again();
        keep.send(engine).unwrap();
    });
    let refusal =
        sidecar.call("POST /v0/topics/e").json(record(1)).fails(503, "engine_unavailable");
    assert!(refusal.contains("never sent twice"), "{refusal}");

    let head = sidecar.call("GET /v0/topics/e").ok()["head_seq"].clone();
    let gap = |it: Value| (it["topic"].clone(), it["gap_to"].clone(), it["reason"].clone());
    let expected = (json!("e"), head, json!("restart"));
    assert_eq!(gap(events.find(|it| it.name == "tombstone").unwrap().data), expected);
    assert_eq!(gap(socket.find(|it| it["op"] == "tombstone").unwrap()), expected);
    assert_eq!(append(&sidecar, "e", 2)["delivered"], 2);
}

#[test]
fn a_delete_that_is_sent_again_spares_what_was_written_in_between() {
    let engine = Engine::holding(&["t"]);
    let (port, tagged) = (engine.port(), |data| json!({"records": [{"data": data, "tag": "x"}]}));
    engine.call("POST /v0/topics/t").json(tagged("old")).ok();
    let write = Call::new(port, "POST /v0/topics/t").json(tagged("new"));
    let sidecar = losing_a_reply(port, "topics-through-seq", || _ = write.ok());
    sidecar.call("POST /v0/topics/t/delete?erase=true").json(json!({"match": "x"})).ok();
    assert_eq!(data(&sidecar, "t"), json!(["new"]));
    sidecar.call("POST /v0/topics/t/delete").json("{}").fails(400, "invalid_request");
    sidecar.call("POST /v0/topics/u/delete").json("{}").fails(404, "topic_not_found");
}

#[test]
fn past_the_wait_limit_each_kind_of_caller_is_told_and_until_then_streams_have_heartbeats() {
    let mut engine = Engine::holding(&["t"]);
    let sidecar = sidecar(&["--engine", &engine.url(), "--wait-ms=2500"]);
    let mut events = Events::open(sidecar.port(), "/v0/topics/t/watch");
    let mut socket = Socket::open(sidecar.port(), "/v0/ws", &[]).unwrap();
    socket.ask(json!({"op": "subscribe", "topic": "t"}));
    assert_eq!(
        (events.next().unwrap().name, &socket.next().unwrap()["op"]),
        ("caught-up".into(), &json!("caught_up"))
    );
    engine.crash();

    sidecar.call("GET /v0/ready").fails(503, "engine_unavailable");
    let write = sidecar.call("POST /v0/topics/t").json(record(1));
    assert!(write.fails(503, "engine_unavailable").contains("was not carried out"));
    assert_eq!(events.next().unwrap().data["code"], 503);
    assert!(events.heartbeats >= 1 && events.next().is_none());
    let told = socket.next().unwrap();
    assert_eq!((&told["code"], &told["topic"]), (&json!("engine_unavailable"), &json!("t")));
    socket.send(json!({"op": "publish", "request_id": 7, "topic": "t", "records": [{"data": 1}]}));
    assert_eq!(socket.find(|it| it["request_id"] == 7).unwrap()["code"], "engine_unavailable");
    let reconnect = sidecar.call("GET /v0/topics/t/watch").header("accept", "text/event-stream");
    let reply = reconnect.header("last-event-id", "e30").send();
    assert!(reply.status == 200 && reply.text.contains(r#""code":503"#), "{reply:?}");

    engine.start_again();
    append(&sidecar, "t", "back");
    assert_eq!(socket.find(|it| it["op"] == "record").unwrap()["records"][0]["$seq"], 1);
    assert_eq!(data(&sidecar, "t"), json!(["back"]));
}

#[test]
fn waiting_requests_are_bounded_in_bytes_and_the_probe_does_not_depend_on_an_engine() {
    let mut engine = Engine::holding(&["t"]);
    let health = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let sidecar = sidecar(&[
        "--engine",
        &engine.url(),
        "--buffer-bytes=1048576",
        &format!("--health-port={health}"),
    ]);
    let write = |bytes| sidecar.call("POST /v0/topics/t").json(record("x".repeat(bytes)));
    write(1 << 20).fails(413, "payload_too_large");
    engine.crash();
    let metric = |name: &str| {
        let text = Call::new(health, "GET /metrics").send().text;
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok()).unwrap()
    };
    thread::scope(|scope| {
        let writes = [(); 5].map(|()| scope.spawn(|| write(400_000).ok()));
        until("two to wait", || metric("topics_sidecar_retries_total") >= 2);
        assert_eq!(Call::new(health, "GET /healthz").send().status, 200);
        Call::new(health, "GET /v0/topics").fails(404, "not_found");
        assert_eq!(metric("topics_sidecar_retries_total"), 2, "a third body was read");
        engine.start_again();
        writes.into_iter().for_each(|write| _ = write.join().unwrap());
    });
    assert_eq!(sidecar.call("GET /v0/topics/t").ok()["count"], 5);
    until("the buffer to empty", || metric("topics_sidecar_buffered_bytes") == 0);
}

#[test]
fn a_topic_delete_that_is_sent_again_spares_a_successor_with_records() {
    let engine = Engine::holding(&["t"]);
    let write = engine.call("POST /v0/topics/t").json(record("new"));
    let sidecar = losing_a_reply(engine.port(), "DELETE ", || _ = write.ok());
    assert!(
        sidecar
            .call("DELETE /v0/topics/t")
            .fails(503, "engine_unavailable")
            .contains("may have got")
    );
    assert_eq!(data(&sidecar, "t"), json!(["new"]));
}

#[test]
fn those_who_waited_are_not_throttled_for_coming_back_at_once() {
    let mut engine = Engine::start(&["--api-keys=k", "--max-inflight-per-key=2"]);
    engine.call("PUT /v0/topics/t").key("k").json(json!({"durability": "fsync"})).ok();
    let health = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let sidecar = sidecar(&["--engine", &engine.url(), &format!("--health-port={health}")]);
    engine.crash();
    let write = || sidecar.call("POST /v0/topics/t").key("k").json(record(1));
    thread::scope(|scope| {
        let writes = [(); 30].map(|()| write()).map(|write| scope.spawn(|| write.ok()));
        until("all to wait", || {
            Call::new(health, "GET /metrics").send().text.contains("retries_total 30")
        });
        engine.start_again();
        writes.into_iter().for_each(|write| _ = write.join().unwrap());
    });
    assert_eq!(sidecar.call("GET /v0/topics/t").key("k").ok()["count"], 30);
}

#[test]
fn a_socket_that_leaves_its_answers_unread_does_not_make_the_engine_remember_other_appends() {
    let engine = Engine::holding(&["t", "backlog"]);
    let sidecar = sidecar(&["--engine", &engine.url()]);
    (0..40).for_each(|_| _ = append(&engine, "backlog", "x".repeat(900_000)));
    let mut socket = Socket::open(sidecar.port(), "/v0/ws", &[]).unwrap();
    socket.ask(json!({"op": "subscribe", "topic": "backlog"}));
    (0..100).for_each(|data| {
        if data == 30 {
            socket.send(json!({"op": "publish", "topic": "t", "records": [{"data": 1}]}));
        }
        append(&sidecar, "t", data);
    });
    let metrics = engine.call("GET /v0/metrics").send().text;
    assert!(["1", "2"].iter().any(|it| metrics.contains(&format!("\ntopics_receipts {it}\n"))));
}
