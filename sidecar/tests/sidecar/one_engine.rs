//! The whole API through a sidecar with one engine, outside a cluster.

use std::{fs, thread};

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::{Call, Events, Process, Socket, until};

use crate::harness::{Engine, record, sidecar};

/// With topic `t`. It takes the keys `admin` and `app`.
fn engine() -> (Engine, u16) {
    let engine = Engine::start(&["--api-keys=admin,app:rw"]);
    engine.call("PUT /v0/topics/t").key("admin").ok();
    let port = engine.port();
    (engine, port)
}

fn with_key(engine: &Engine, key_file: &std::path::Path) -> Process {
    sidecar(&["--engine", &engine.url(), "--key-file", key_file.to_str().unwrap()])
}

#[test]
fn an_app_with_no_key_gets_the_api_and_only_the_sidecars_rights() {
    let scratch = TempDir::new().unwrap();
    let (engine, _) = engine();
    let key_file = scratch.path().join("key");
    fs::write(&key_file, "outdated").unwrap();
    let mut sidecar = with_key(&engine, &key_file);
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
    let (engine, port) = engine();
    let mut sidecar = sidecar(&["--engine", &(engine.url() + "/")]);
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
    let (engine, port) = engine();
    let admin = |line| Call::new(port, line).key("admin");
    admin("PUT /v0/topics/q").json(json!({"type": "queue", "lease_ms": 600_000})).ok();
    let sidecar = sidecar(&["--engine", &engine.url()]);
    let mut events = Events::open(sidecar.port(), "/v0/topics/q/work?node=w&token=app");
    admin("POST /v0/topics/q").json(json!({"records": [{"data": 7}]})).ok();
    assert_eq!(events.next().unwrap().data["data"], 7);
    drop(events);
    until("the release", || admin("GET /v0/topics/q").ok()["queue"]["ready"] == 1);
}

#[test]
fn a_web_socket_flows_through_with_the_sidecars_key() {
    let scratch = TempDir::new().unwrap();
    let (engine, _) = engine();
    fs::write(scratch.path().join("key"), "app").unwrap();
    let sidecar = with_key(&engine, &scratch.path().join("key"));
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
fn a_socket_that_the_engine_closes_for_its_apps_fault_is_closed_and_not_tried_again() {
    let engine = Engine::start(&["--max-body-bytes=1000"]);
    let sidecar = sidecar(&["--engine", &engine.url()]);
    let mut socket = Socket::open(sidecar.port(), "/v0/ws", &[]).unwrap();
    for (message, cause) in [
        ("{", "JSON"),
        (r#"{"op":"publish","topic":"-"}"#, "valid name"),
        (r#"{"op":"ping","x":1}"#, "x"),
    ] {
        assert!(socket.ask(message)["message"].as_str().unwrap().contains(cause), "{message}");
    }
    assert_eq!(
        socket.ask("\u{feff}{\"op\":\"ping\",\"request_id\":1.50}").to_string(),
        r#"{"op":"pong","request_id":1.5}"#
    );
    socket.send(json!({"op": "publish", "topic": "t", "records": [{"data": "x".repeat(1000)}]}));
    assert_eq!((socket.next(), socket.close_code), (None, Some(1008)));
}

#[test]
fn bad_flags_are_refused_at_once() {
    for (flags, cause) in [
        ("--engine=https://127.0.0.1:1", "needs --ca-file"),
        ("--engine=127.0.0.1:1", "http://host:port"),
        ("--engine=http://127.0.0.1:1 --key-file=absent", "\"absent\""),
        ("--engine=https://127.0.0.1:1 --ca-file=Cargo.toml", "PEM certificate is missing"),
        ("--namespace=https://127.0.0.1:1", "URL=TOKEN_FILE"),
        ("--wait-ms=1", "--engine"),
    ] {
        assert!(sidecar(&Vec::from_iter(flags.split(' '))).refusal().contains(cause), "{flags}");
    }
}

#[test]
fn large_appends_on_one_http2_connection_take_turns_in_the_buffer() {
    let engine = Engine::holding(&["t"]);
    let sidecar = sidecar(&["--engine", &engine.url(), "--buffer-bytes=2097152"]);
    let url = format!("http://127.0.0.1:{}/v0/topics/t", sidecar.port());
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let body = record("x".repeat(900_000)).to_string();
    let append = |_| {
        let request = hyper::Request::post(&url).header("content-type", "application/json");
        client.request(request.body(body.clone()).unwrap())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for reply in runtime.block_on(async { futures::future::join_all((0..40).map(append)).await }) {
        assert_eq!(reply.unwrap().status(), 200);
    }
}

#[test]
fn it_serves_both_loopback_addresses_and_its_probe_passes_only_while_it_listens() {
    let engine = Engine::holding(&["t"]);
    let mut app = sidecar(&["--engine", &engine.url()]);
    let port = app.port();
    let probe = || {
        Command::new(env!("CARGO_BIN_EXE_topics-sidecar"))
            .arg(format!("--probe={port}"))
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(probe());
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let get = Command::new("curl")
        .args(["-sf", "--noproxy", "*", &format!("http://[::1]:{port}/v0/topics/t")])
        .output()
        .unwrap();
    assert_eq!(get.status.success(), has_ipv6, "{get:?}");
    app.stop();
    assert!(!probe());
}
