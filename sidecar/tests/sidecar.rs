//! The real `topics-sidecar` binary, in front of a real engine.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use clap::{Args, FromArgMatches};
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use topics_engine::{Engine, Settings};
use topics_testkit::{Call, Events, Process, Socket, until};

/// An engine in this process, with topic `t`. It takes the keys `admin` and `app`.
fn engine(directory: &Path) -> (Runtime, u16) {
    let flags = [
        "engine",
        "--port=0",
        "--api-keys=admin,app:rw",
        "--data-dir",
        directory.to_str().unwrap(),
    ];
    let matches = Settings::augment_args(clap::Command::default()).get_matches_from(flags);
    let runtime = Runtime::new().unwrap();
    let engine =
        runtime.block_on(Engine::bind(Settings::from_arg_matches(&matches).unwrap())).unwrap();
    let port = engine.address().port();
    runtime.spawn(engine.run(|_| Ok(())));
    until("the engine", || Call::new(port, "PUT /v0/topics/t").key("admin").send().status == 201);
    (runtime, port)
}

fn sidecar(engine_url: &str, key_file: Option<&Path>) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_topics-sidecar"));
    command.args(["--port=0", "--engine", engine_url]);
    command.args(key_file.map(|path| format!("--key-file={}", path.display())));
    Process::spawn(&mut command)
}

#[test]
fn an_app_with_no_key_gets_the_api_and_only_the_sidecars_rights() {
    let scratch = TempDir::new().unwrap();
    let (_engine, port) = engine(&scratch.path().join("data"));
    let key_file = scratch.path().join("key");
    fs::write(&key_file, "outdated").unwrap();
    let mut sidecar = sidecar(&format!("http://127.0.0.1:{port}"), Some(&key_file));
    sidecar.call("GET /v0/topics/t").fails(401, "unauthorized");
    fs::write(&key_file, "\u{feff}app\r\n").unwrap();
    until("the new key", || sidecar.call("GET /v0/topics/t").send().status == 200);

    let large = "x".repeat(900_000);
    let write = || {
        sidecar
            .call("POST /v0/topics/t?return_seqs=false")
            .json(json!({"records": [{"data": large}]}))
    };
    assert!(write().header("idempotency-key", "k").ok().get("seqs").is_none());
    assert_eq!(write().header("idempotency-key", "k").http2().ok()["deduped"], true);
    assert_eq!(sidecar.call("POST /v0/topics/t/diff").http2().ok()["records"][0]["data"], large);
    sidecar.call("DELETE /v0/topics/t").key("admin").fails(403, "forbidden");
    sidecar.call("GET /elsewhere").fails(404, "not_found");
    sidecar.stop();
}

#[test]
fn a_stop_lets_a_request_in_flight_finish() {
    let scratch = TempDir::new().unwrap();
    let (_engine, port) = engine(scratch.path());
    let mut sidecar = sidecar(&format!("http://127.0.0.1:{port}/"), None);
    let poll = sidecar.call("POST /v0/topics/t/diff").key("app").json(json!({"wait_ms": 30_000}));
    let poll = thread::spawn(|| poll.ok());
    until("the poll", || {
        Call::new(port, "GET /v0/topics/t").key("app").ok()["last_read_ts"].is_u64()
    });
    sidecar.terminate();
    Call::new(port, "POST /v0/topics/t").key("app").json(json!({"records": [{"data": 7}]})).ok();
    assert_eq!(poll.join().unwrap()["records"][0]["data"], 7);
    assert!(sidecar.wait().success);
}

#[test]
fn a_stream_flows_through_as_it_is_written_and_a_hang_up_reaches_the_engine() {
    let scratch = TempDir::new().unwrap();
    let (_engine, port) = engine(scratch.path());
    let admin = |line| Call::new(port, line).key("admin");
    admin("PUT /v0/topics/q").json(json!({"type": "queue", "lease_ms": 600_000})).ok();
    let sidecar = sidecar(&format!("http://127.0.0.1:{port}"), None);
    let mut events = Events::open(sidecar.port(), "/v0/topics/q/work?node=w&token=app");
    admin("POST /v0/topics/q").json(json!({"records": [{"data": 7}]})).ok();
    assert_eq!(events.next().unwrap().data["data"], 7);
    drop(events);
    until("the release", || admin("GET /v0/topics/q").ok()["queue"]["ready"] == 1);
}

#[test]
fn a_web_socket_flows_through_with_the_sidecars_key() {
    let scratch = TempDir::new().unwrap();
    let (_engine, port) = engine(&scratch.path().join("data"));
    fs::write(scratch.path().join("key"), "app").unwrap();
    let sidecar = sidecar(&format!("http://127.0.0.1:{port}"), Some(&scratch.path().join("key")));
    let open = |origin: &str| Socket::open(sidecar.port(), "/v0/ws", &[("origin", origin)]);
    assert_eq!(open("https://elsewhere.example").err(), Some(403));
    let mut socket = open(&format!("http://127.0.0.1:{}", sidecar.port())).unwrap();
    assert_eq!(
        socket.ask(json!({"op": "publish", "topic": "t", "records": [{"data": 7}]}))["op"],
        "ack"
    );
    assert_eq!(socket.ask(json!({"op": "subscribe", "topic": "t"}))["op"], "subscribed");
    assert_eq!(socket.next().unwrap()["records"][0]["data"], 7);
}

#[test]
fn an_engine_that_is_down_is_a_503_that_says_whether_a_write_may_have_landed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sidecar = sidecar(&format!("http://{}", listener.local_addr().unwrap()), None);
    let write = || sidecar.call("POST /v0/topics/t").json("{}").fails(503, "engine_unavailable");
    let dies_mid_request =
        thread::spawn(move || listener.accept().unwrap().0.peek(&mut [0]).unwrap());
    assert!(write().contains("same idempotency key"));
    dies_mid_request.join().unwrap();
    assert!(write().contains("was not sent"));
    let reconnect = sidecar.call("GET /v0/topics/t/watch").header("accept", "text/event-stream");
    let reply = reconnect.header("last-event-id", "e30").send();
    assert!(reply.status == 200 && reply.text.contains(r#""code":503"#), "{reply:?}");
}

#[test]
fn bad_flags_are_refused_at_once() {
    assert!(sidecar("https://127.0.0.1:1", None).refusal().contains("http://host:port"));
    assert!(
        sidecar("http://127.0.0.1:1", Some(Path::new("absent"))).refusal().contains("\"absent\"")
    );
}
