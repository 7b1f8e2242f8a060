//! Apps that send much at once, or stop reading.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use serde_json::json;
use topics_testkit::{Backlog, Cgroup, Events, Process, Socket, Stalled};

use crate::harness::{Engine, sidecar};

const SMALL: Backlog = Backlog { records: 5000, record_bytes: 1000 };
const LARGE: Backlog = Backlog { records: 6, record_bytes: 1_000_000 };

#[test]
fn an_event_that_flows_through_arrives_whole_or_cuts_its_app_off() {
    let mut engine = Engine::holding(&["backlog"]);
    let sidecar = sidecar(&["--engine", &engine.url()]);
    LARGE.write(engine.port());
    let _stalled = Vec::from_iter((0..30).map(|_| LARGE.watch(sidecar.port())));
    LARGE.watch(sidecar.port()).read_all();

    let mut events = Events::open(sidecar.port(), "/v0/topics/backlog/watch?from_seq=0");
    events.paragraph();
    events.until_more();
    engine.crash();
    engine.start_again();
    let half = events.paragraph().concat();
    assert!(
        half.contains("\"$seq\":1,") && !half.contains("to_seq") && events.paragraph().is_empty()
    );
}

/// Runs `load` against a sidecar under the chart's limit, which must outlive it.
fn under_the_limit(name: &str, load: impl FnOnce(&Engine, u16)) {
    let (group, engine) = (Cgroup::of_mib(128), Engine::start(&[]));
    let mut command = group.command(env!("CARGO_BIN_EXE_topics-sidecar"));
    let mut sidecar = Process::spawn(command.args(["--port=0", "--engine", &engine.url()]));
    load(&engine, sidecar.port());
    println!("{name}: {} MiB", sidecar.peak_mib());
    sidecar.stop();
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn under_the_charts_limit_readers_that_do_not_read_kill_nothing_and_lose_nothing() {
    let [watch, subscribe]: [fn(Backlog, u16) -> Stalled; 2] = [Backlog::watch, Backlog::subscribe];
    for (backlog, count, open) in
        [(SMALL, 300, watch), (LARGE, 900, watch), (SMALL, 300, subscribe)]
    {
        under_the_limit(
            &format!("{count} readers of records of {} bytes", backlog.record_bytes),
            |engine, port| {
                backlog.write(engine.port());
                let mut stalled = Vec::from_iter((0..count).map(|_| open(backlog, port)));
                thread::sleep(Duration::from_secs(5));
                [count - 1, count / 2].into_iter().for_each(|at| stalled.remove(at).read_all());
            },
        );
    }
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn under_the_charts_limit_many_connections_with_large_writes_kill_nothing() {
    let records = json!({"records": [{"data": "x".repeat(1_000_000)}]});
    under_the_limit("200 connections", |engine, port| {
        engine.put("t", json!({"cap_records": 10}));
        let body = records.to_string();
        let head = format!(
            "POST /v0/topics/t HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let write_thrice = || {
            let mut connection = BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
            for _ in 0..3 {
                write!(connection.get_mut(), "{head}{body}").unwrap();
                let status = (&mut connection)
                    .lines()
                    .map(Result::unwrap)
                    .find(|line| line.contains("HTTP/1.1"));
                assert!(status.unwrap().ends_with("200 OK"));
            }
            connection
        };
        let _kept_alive = thread::scope(|scope| {
            [(); 200].map(|()| scope.spawn(write_thrice)).map(|it| it.join().unwrap())
        });
        assert_eq!(engine.call("GET /v0/topics/t").ok()["head_seq"], 600);
    });
    under_the_limit("200 sockets", |_, port| {
        let publish =
            json!({"op": "publish", "topic": "t", "records": records["records"]}).to_string();
        let sockets = [(); 200].map(|()| {
            let mut socket = Socket::open(port, "/v0/ws", &[]).ok()?;
            socket.try_send(&publish)?;
            socket.next().map(|_| socket)
        });
        assert!(sockets[0].is_some() && sockets[199].is_none());
    });
}
