//! Appends that share an engine's channel. No app may be able to tell, except by their speed.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};
use topics_testkit::{Call, Process, until};

use crate::harness::{Engine, append, data, record, sidecar};
use crate::namespace::{Namespace, rule};
use crate::restarts::losing_a_reply;

/// A sidecar, and the port of its metrics.
struct Pod(Process, u16);

impl Pod {
    fn with(flags: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Pod(sidecar(&[flags, &["--health-port", &port.to_string()]].concat()), port)
    }

    fn channel_appends(&self) -> u64 {
        // The API's port is announced once both are open.
        self.0.port();
        let metrics = Call::new(self.1, "GET /metrics").send().text;
        let line = metrics
            .lines()
            .find_map(|line| line.strip_prefix("topics_sidecar_channel_appends_total "));
        line.unwrap().parse().unwrap()
    }

    /// Appends until one has gone by the channel.
    fn open_channel(&self, write: impl Fn() -> Call) {
        let before = self.channel_appends();
        until("the channel", || write().ok().is_object() && self.channel_appends() > before);
    }

    fn post(&self, target: &str, body: Value) -> Call {
        self.0.call(&format!("POST /v0/topics/{target}")).json(body)
    }
}

fn without_times(call: Call) -> (u16, Value) {
    let mut reply = call.send();
    if let Some(times) = reply.json.get_mut("performance").and_then(Value::as_object_mut) {
        times.values_mut().for_each(|time| *time = Value::Null);
    }
    (reply.status, reply.json)
}

#[test]
fn each_append_gets_the_answer_that_the_engine_itself_gives() {
    let [direct, behind] = [(); 2].map(|()| {
        let engine = Engine::start(&["--api-keys", "all, reader:r"]);
        for (topic, config) in [
            ("warm", json!({})),
            ("t", json!({"durability": "fsync"})),
            ("full", json!({"cap_records": 1, "discard": "reject"})),
            ("events", json!({"type": "events"})),
        ] {
            engine.call(&format!("PUT /v0/topics/{topic}")).key("all").json(config).ok();
        }
        engine
    });
    let pod = Pod::with(&["--engine", &behind.url()]);
    pod.open_channel(|| pod.post("warm", record(0)).key("all"));
    let expecting = |seq| json!({"records": [{"data": 1, "tag": "a"}], "expect": {"tag": "a", "last_seq": seq}});
    // The status, whether the channel carries it out, the caller, the target, the idempotency key and the body.
    let cases = [
        (200, true, "all", "t", None, record(1)),
        (200, true, "all", "t?return_seqs=false", Some("k"), record(2)),
        (200, true, "all", "t", Some("k"), record(3)),
        (403, false, "reader", "t", None, record(4)),
        (401, false, "wrong", "t", None, record(5)),
        (200, true, "all", "t", None, record(6)),
        (200, false, "all", "t", None, expecting(0)),
        (200, true, "all", "t", None, expecting(4)),
        (409, false, "all", "t", None, expecting(4)),
        (400, false, "all", "t", Some(""), record(7)),
        (400, false, "all", "t", None, json!({"records": []})),
        (200, true, "all", "full", None, record(8)),
        (422, false, "all", "full", None, record(9)),
        (200, true, "all", "events", None, record(10)),
        (201, false, "all", "new", None, record(11)),
        (200, false, "all", "t", None, record("x".repeat(40_000))),
    ];
    for (at, (status, is_carried, caller, target, key, body)) in cases.into_iter().enumerate() {
        let call = |to: &Process| {
            let call = to.call(&format!("POST /v0/topics/{target}")).key(caller).json(&body);
            let call = if at % 2 == 0 { call } else { call.http2() };
            without_times(
                key.into_iter().fold(call, |call, key| call.header("idempotency-key", key)),
            )
        };
        let before = pod.channel_appends();
        let answer = call(&pod.0);
        assert_eq!(answer, call(&direct), "case {at}");
        assert_eq!(
            (answer.0, pod.channel_appends() - before),
            (status, is_carried.into()),
            "case {at}"
        );
    }
}

#[test]
fn a_small_repeat_of_a_large_append_gets_all_its_seqs_and_leaves_the_channel_open() {
    let engine = Engine::start(&[]);
    let pod = Pod::with(&["--engine", &engine.url()]);
    pod.open_channel(|| pod.post("t", record(0)));
    let large = |key: u32| json!({"records": vec![json!({"data": 0}); 10_000], "idempotency_key": key.to_string()});
    // The longer its seqs, the larger a reply.
    (0..=100).for_each(|key| _ = pod.post("t?return_seqs=false", large(key)).ok());
    let before = pod.channel_appends();
    let repeat = pod.post("t", record(0)).header("idempotency-key", "100").ok();
    assert_eq!(repeat["seqs"].as_array().unwrap().len(), 10_000);
    pod.post("t", record(0)).ok();
    assert_eq!(pod.channel_appends() - before, 1);
}

#[test]
fn appends_of_many_callers_at_once_each_get_their_own_seq_and_rights() {
    let engine = Engine::start(&["--api-keys", "all, reader:r"]);
    engine.call("PUT /v0/topics/t").key("all").json(json!({"durability": "fsync"})).ok();
    let pod = Pod::with(&["--engine", &engine.url()]);
    pod.open_channel(|| pod.post("warm", record(0)).key("all"));
    let before = pod.channel_appends();
    let write = |writer: u64| {
        Vec::from_iter((0..40).map(|at| {
            pod.post("t", record("refused")).key("reader").fails(403, "forbidden");
            let data = writer * 100 + at;
            (
                pod.post("t", record(data)).key("all").ok()["first_seq"].as_u64().unwrap(),
                json!(data),
            )
        }))
    };
    let mut told = thread::scope(|scope| {
        let writers = Vec::from_iter((0..8).map(|writer| scope.spawn(move || write(writer))));
        Vec::from_iter(writers.into_iter().flat_map(|writer| writer.join().unwrap()))
    });
    told.sort_by_key(|(seq, _)| *seq);
    let page = pod.post("t/diff", json!({"limit": 1000})).key("all").ok();
    let stored = page["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["$seq"].as_u64().unwrap(), it["data"].clone()));
    assert_eq!((Vec::from_iter(stored), pod.channel_appends() - before), (told, 320));
}

#[test]
fn a_grant_that_is_taken_back_holds_on_a_channel_that_is_open() {
    let mut shop =
        Namespace::new("shop", &[json!({"topics": {"t": [rule("shop:app", &["write"])]}})]);
    let pod = Pod::with(&["--ca-file", &shop.path("operator-ca-file"), &shop.place("shop:app")]);
    pod.open_channel(|| pod.post("t", record(0)));
    shop.policy["engines"]["0"]["topics"]["t"] = json!([rule("shop:app", &["read"])]);
    shop.deliver(0);
    pod.post("t", record(1)).fails(403, "forbidden");
}

#[test]
fn an_append_that_waits_for_the_archive_holds_up_no_other() {
    let archive = tempfile::TempDir::new().unwrap();
    let folder = archive.path().join("reachable");
    std::fs::create_dir(&folder).unwrap();
    let engine = Engine::start(&["--archive-url", &format!("file://{}", folder.display())]);
    engine.put("awaited", json!({"durability": "fsync", "await_archive": true}));
    engine.put("other", json!({"durability": "fsync"}));
    let pod = Pod::with(&["--engine", &engine.url()]);
    pod.open_channel(|| pod.post("other", record(0)));
    let (before, away) = (pod.channel_appends(), archive.path().join("away"));
    std::fs::rename(&folder, &away).and_then(|()| std::fs::write(&folder, "no folder")).unwrap();
    thread::scope(|scope| {
        let awaited = scope.spawn(|| append(&pod.0, "awaited", 1));
        (0..20).for_each(|data| _ = append(&pod.0, "other", data));
        assert!(!awaited.is_finished());
        std::fs::remove_file(&folder).and_then(|()| std::fs::rename(&away, &folder)).unwrap();
    });
    assert_eq!((data(&pod.0, "awaited"), pod.channel_appends() - before), (json!([1]), 21));
}

#[test]
fn an_append_whose_answer_is_lost_on_the_channel_lands_once() {
    let engine = Engine::holding(&["t", "warm"]);
    let (lost, was_lost) = std::sync::mpsc::channel();
    // Only on the channel does an append's key come just after its path.
    let sidecar =
        losing_a_reply(engine.port(), "topics/t\u{1}\u{1}", move || lost.send(()).unwrap());
    let mut keys = ('!'..='~').map(String::from);
    let mut written = Vec::new();
    until("a lost answer", || {
        let key = keys.next().unwrap();
        let reply = sidecar
            .call("POST /v0/topics/t")
            .header("idempotency-key", &key)
            .json(record(&*key))
            .ok();
        written.push(key);
        // The receipt answered, and not the key.
        assert_eq!(
            (&reply["first_seq"], &reply["deduped"]),
            (&json!(written.len()), &json!(false))
        );
        was_lost.try_recv().is_ok()
    });
    assert_eq!(data(&engine, "t"), json!(written));
}

#[test]
fn an_engine_that_closes_an_idle_channel_loses_no_event_and_gets_another() {
    let engine = Engine::start(&["--idle-timeout-ms", "1000"]);
    engine.put("events", json!({"type": "events"}));
    let pod = Pod::with(&["--engine", &engine.url()]);
    pod.open_channel(|| pod.post("events", record(0)));
    thread::sleep(std::time::Duration::from_millis(2500));
    pod.open_channel(|| pod.post("events", record(1)));
}

#[test]
fn a_garbled_channel_is_closed_and_the_engine_goes_on() {
    let engine = Engine::holding(&["t"]);
    assert!(
        engine.call("GET /v0/channel").fails(400, "invalid_request").contains("topics-channel/1")
    );
    for frames in [&b"\xff\xff\xff\xff"[..], b"\x01\0\0\0\x09", b"\x03\0\0\0\x01\x01\x7f"] {
        let mut socket = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
        let upgrade: &[u8] =
            b"GET /v0/channel HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: topics-channel/1\r\n\r\n";
        socket.write_all(&[upgrade, frames].concat()).unwrap();
        let mut all = String::new();
        socket.read_to_string(&mut all).unwrap();
        assert!(all.starts_with("HTTP/1.1 101") && all.ends_with("\r\n\r\n"), "{all}");
    }
    assert_eq!(append(&engine, "t", 1)["first_seq"], 1);
}
