use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::Process;

use crate::harness::records;

const LIMIT_BYTES: u64 = 256 << 20;

struct Cgroup(PathBuf);

impl Cgroup {
    fn limited() -> Self {
        let (mount, limit, swap) = match Path::new("/sys/fs/cgroup/memory").exists() {
            true => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.swappiness"),
            false => ("/sys/fs/cgroup", "memory.max", "memory.swap.max"),
        };
        let group = Cgroup(format!("{mount}/topics-test-{}", std::process::id()).into());
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(limit), LIMIT_BYTES.to_string()).unwrap();
        // There is no such file on a machine without swap.
        let _ = fs::write(group.0.join(swap), "0");
        group
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn under_256_mib_full_ram_topics_and_a_flood_of_large_requests_are_refused_and_kill_nothing() {
    let (group, directory) = (Cgroup::limited(), TempDir::new().unwrap());
    let mut command = Command::new("sh");
    command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(&group.0);
    command
        .arg(env!("CARGO_BIN_EXE_topics-engine"))
        .env("TOPICS_PORT", "0")
        .env("TOPICS_DATA_DIR", directory.path());
    let mut engine = Process::spawn(&mut command).ready();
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
