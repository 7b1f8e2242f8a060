//! Starting, probing and stopping the engine.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{fs, thread};

use clap::{Args, FromArgMatches};
use serde_json::json;
use tempfile::TempDir;
use topics_engine::Settings;
use topics_testkit::{Call, until};

use crate::harness::{Engine, pick, records, spawn};

#[test]
fn probes_answer_under_both_names() {
    let engine = Engine::start();
    engine.put("t", json!({}));
    for (health, ready) in [("/v0/health", "/v0/ready"), ("/healthz", "/readyz")] {
        let health = engine.call(&format!("GET {health}")).ok();
        assert_eq!(pick(&health, "status version"), json!(["ok", env!("CARGO_PKG_VERSION")]));
        assert!(health["uptime_ms"].is_u64());
        let ready = engine.call(&format!("GET {ready}")).http2().ok();
        assert_eq!(pick(&ready, "status wal_replay_complete topics"), json!(["ready", true, 1]));
    }
}

#[test]
fn a_stop_finishes_requests_in_flight_ends_long_polls_and_turns_new_ones_away() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    let body = records(["slow"]).to_string();
    let mut slow = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();
    let head = "POST /v0/topics/t HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nExpect: 100-continue";
    write!(slow, "{head}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    let mut go_ahead = [0; 25];
    slow.read_exact(&mut go_ahead).unwrap();
    let _silent = TcpStream::connect(("127.0.0.1", engine.port())).unwrap();

    thread::scope(|scope| {
        let poll = scope.spawn(|| engine.diff("t", json!({"wait_ms": 30_000})));
        engine.until_read("t");
        engine.terminate();
        assert_eq!(pick(&poll.join().unwrap(), "records caught_up"), json!([[], true]));
    });
    until("the drain", || engine.call("GET /readyz").try_send().is_some_and(|it| it.status == 503));
    engine.call("POST /v0/topics/t").json(records(["late"])).fails(503, "shutting_down");
    engine.call("GET /healthz").ok();

    let mut reply = String::new();
    slow.write_all(body.as_bytes()).unwrap();
    slow.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    let ended = engine.process.wait();
    assert!(ended.success && !ended.output.contains("still open"), "{}", ended.output);
    engine.start_again();
    assert_eq!(engine.state("t")["count"], 1);
}

/// In this process, since `prepare` is the one way to hold an engine short of ready.
#[tokio::test(flavor = "multi_thread")]
async fn the_port_answers_before_the_store_is_ready() {
    let directory = TempDir::new().unwrap();
    let flags = ["engine", "--port=0", "--data-dir", directory.path().to_str().unwrap()];
    let matches = Settings::augment_args(clap::Command::default()).get_matches_from(flags);
    let engine =
        topics_engine::Engine::bind(Settings::from_arg_matches(&matches).unwrap()).await.unwrap();
    let port = engine.address().port();
    let probe = move || {
        Call::new(port, "GET /healthz").ok();
        Call::new(port, "GET /readyz").fails(503, "not_ready");
        Call::new(port, "PUT /v0/topics/t").fails(503, "not_ready");
    };
    let ran = engine.run(|_| {
        thread::spawn(probe).join().unwrap();
        anyhow::bail!("probed")
    });
    assert_eq!(ran.await.unwrap_err().to_string(), "probed");
}

#[test]
fn a_second_engine_cannot_use_the_directory() {
    let engine = Engine::start();
    assert!(spawn(&engine.directory, &[]).refusal().contains("another engine is using it"));
    engine.append("t", [1]);
}

#[test]
fn a_damaged_directory_is_refused_by_file_name() {
    let mut engine = Engine::start();
    engine.process.stop();
    fs::write(engine.directory.path().join("MANIFEST"), "overwritten").unwrap();
    assert!(spawn(&engine.directory, &[]).refusal().contains("MANIFEST is corrupt"));
}

#[test]
fn bad_settings_refuse_to_start_without_showing_a_secret() {
    for (name, value, cause) in [
        ("TOPICS_HOST", "0.0.0.0", "no authentication"),
        ("TOPICS_API_KEYS", "fine,hunter2:root", "key 2: unknown scope"),
        ("TOPICS_API_KEYS", " , ", "holds no key"),
        ("TOPICS_MAX_BODY_BYTES", "0", "--max-body-bytes"),
        ("TOPICS_PORT", "http", "--port"),
    ] {
        let said = spawn(&TempDir::new().unwrap(), &[(name, value)]).refusal();
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}

/// The file says that the machine started a year before its clock says, as after a step forward.
#[test]
#[cfg(target_os = "linux")]
fn an_engine_that_restarts_during_a_step_of_the_clock_goes_on_from_its_own_time() {
    const YEAR_MS: u64 = 365 * 86_400_000;
    let mut engine = Engine::start();
    let file = engine.directory.path().join("CLOCK");
    let text = topics_testkit::eventually("the file", || fs::read_to_string(&file).ok());
    let (boot_id, boot_ms) = text.trim().split_once('\n').unwrap();
    let earlier_ms = boot_ms.parse::<u64>().unwrap() - YEAR_MS;
    let mut step_with = |boot_id| {
        engine.process.stop();
        fs::write(&file, format!("{boot_id}\n{earlier_ms}\n")).unwrap();
        engine.start_again();
        (engine.metric("topics_clock_step_seconds").unwrap() / 86_400.0).round()
    };
    assert_eq!([step_with(boot_id), step_with("another boot")], [365.0, 0.0]);
}
