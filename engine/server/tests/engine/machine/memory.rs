//! The engine in a real cgroup, under loads that would take it past its limit.

use std::thread;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::{Backlog, Cgroup, Process, Stalled};

use crate::harness::records;

fn engine_in(group: &Cgroup, directory: &TempDir) -> Process {
    let mut command = group.command(env!("CARGO_BIN_EXE_topics-engine"));
    Process::spawn(command.env("TOPICS_PORT", "0").env("TOPICS_DATA_DIR", directory.path())).ready()
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn under_the_charts_limit_thousands_of_readers_that_do_not_read_kill_nothing_and_lose_nothing() {
    let (small, large) = (
        Backlog { records: 8000, record_bytes: 1000 },
        Backlog { records: 12, record_bytes: 1_040_000 },
    );
    let [watch, subscribe]: [fn(Backlog, u16) -> Stalled; 2] = [Backlog::watch, Backlog::subscribe];
    for (backlog, count, open) in
        [(small, 8000, watch), (large, 1000, watch), (large, 1000, subscribe)]
    {
        let (group, directory) = (Cgroup::of_mib(1024), TempDir::new().unwrap());
        let mut engine = engine_in(&group, &directory);
        let port = engine.port();
        backlog.write(port);
        let mut stalled = Vec::from_iter((0..count).map(|_| open(backlog, port)));
        thread::sleep(Duration::from_secs(5));
        [count - 1, count / 2, 0].into_iter().for_each(|at| stalled.remove(at).read_all());
        println!(
            "{count} readers of records of {} bytes: {} MiB",
            backlog.record_bytes,
            engine.peak_mib()
        );
        drop(stalled);
        engine.stop();
    }
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn under_256_mib_full_ram_topics_and_a_flood_of_large_requests_are_refused_and_kill_nothing() {
    let (group, directory) = (Cgroup::of_mib(256), TempDir::new().unwrap());
    let mut engine = engine_in(&group, &directory);
    engine.call("PUT /v0/topics/ram").json(json!({"durability": "ephemeral"})).ok();
    engine.call("PUT /v0/topics/disk").json(json!({"cap_bytes": 100 << 20})).ok();
    let body = |count| records(vec!["x".repeat(200_000); count]).to_string();
    let write =
        |topic: &str, body: &str| engine.call(&format!("POST /v0/topics/{topic}")).json(body);

    let small = body(1);
    while write("ram", &small).send().status == 200 {}
    assert!(write("ram", &small).fails(429, "throttled").contains("max_ephemeral_bytes"));
    write("disk", &body(150)).fails(413, "payload_too_large");

    let (large, medium) = (body(60), body(10));
    let statuses = thread::scope(|scope| {
        let client = |n: usize| {
            let body = [&large, &medium, &medium, &medium, &small][n % 5];
            let read = || {
                engine.call("POST /v0/topics/ram/diff").json(json!({"max_batch_bytes": 8 << 20}))
            };
            scope.spawn(move || {
                [write("disk", body), read(), write("disk", body), write("disk", body)]
                    .map(|it| it.try_send())
            })
        };
        let clients = Vec::from_iter((0..200).map(client));
        let replies = clients.into_iter().flat_map(|client| client.join().unwrap());
        Vec::from_iter(replies.map(|reply| reply.map(|it| it.status)))
    });
    let count = |status| statuses.iter().filter(|it| **it == Some(status)).count();
    assert!(
        count(200) > 0 && count(429) > 0 && count(200) + count(429) == statuses.len(),
        "{statuses:?}"
    );
    write("disk", &large).ok();
    engine.stop();
}
