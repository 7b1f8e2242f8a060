//! Every way to read against every reason for a gap, directly and through the sidecar.

use std::fs;

use clap::{FromArgMatches, Subcommand};
use serde_json::{Value, json};
use tempfile::TempDir;
use topics_engine::Command;
use topics_testkit::{Call, Events, Socket};

use crate::harness::{Engine, append, sidecar};

const WAYS: [&str; 2] = ["direct", "relayed"];
/// The log, and a queue for each way and each kind of worker.
const TOPICS: [&str; 5] = ["log", "claim-direct", "claim-relayed", "work-direct", "work-relayed"];

/// Each topic starts with a record that was deleted, and then has seqs 2 to 4. Readers are at 1.
struct Loss {
    reason: &'static str,
    class: &'static str,
    cause: fn(&mut Engine, &Loss),
    from: u64,
    /// The head, if there is none.
    to: Option<u64>,
}

const LOSSES: [Loss; 9] = [
    Loss {
        reason: "cap",
        class: "fsync",
        from: 2,
        to: Some(3),
        cause: |engine, loss| loss.put_all(engine, &json!({"cap_records": 1})),
    },
    Loss { reason: "ttl", class: "fsync", from: 2, to: Some(4), cause: expire },
    Loss {
        reason: "mixed",
        class: "fsync",
        from: 2,
        to: Some(4),
        cause: |engine, loss| {
            loss.put_all(engine, &json!({"cap_records": 2}));
            expire(engine, loss);
        },
    },
    Loss {
        reason: "crash",
        class: "disk",
        from: 6,
        to: None,
        cause: |engine, _| {
            // An idle topic would be known to have lost nothing. The PUT syncs these.
            TOPICS.iter().for_each(|topic| _ = append(engine, topic, 5));
            engine.put("other", json!({}));
            engine.crash();
            engine.start_again();
        },
    },
    Loss {
        reason: "restart",
        class: "ephemeral",
        from: 2,
        to: None,
        cause: |engine, _| while_stopped(engine, |_| {}),
    },
    Loss { reason: "source_trim", class: "fsync", from: 5, to: Some(5), cause: trim },
    Loss {
        reason: "restored",
        class: "fsync",
        from: 5,
        to: None,
        cause: |engine, _| while_stopped(engine, restore),
    },
    Loss {
        reason: "corrupt",
        class: "fsync",
        from: 3,
        to: Some(3),
        cause: |engine, _| while_stopped(engine, damage_and_repair),
    },
    Loss {
        reason: "recreated",
        class: "fsync",
        from: 2,
        to: Some(5),
        cause: |engine, loss| {
            TOPICS
                .iter()
                .for_each(|topic| _ = engine.call(&format!("DELETE /v0/topics/{topic}")).ok());
            loss.put_all(engine, &json!({}));
        },
    },
];

impl Loss {
    fn put_all(&self, engine: &Engine, limits: &Value) {
        for topic in TOPICS {
            let mut config = limits.clone();
            config["type"] = json!(if topic == "log" { "log" } else { "queue" });
            config["durability"] = json!(self.class);
            engine.put(topic, config);
        }
    }

    fn prepare(&self) -> Engine {
        let engine = Engine::start(&[]);
        self.put_all(&engine, &json!({}));
        for topic in TOPICS {
            append(&engine, topic, 1);
            engine
                .call(&format!("POST /v0/topics/{topic}/delete"))
                .json(json!({"before_seq": 2}))
                .ok();
            // Each fills a block.
            (2..=4).for_each(|seq| {
                _ = append(&engine, topic, format!("record {seq} {}", "x".repeat(70_000)))
            });
        }
        for group in WAYS
            .iter()
            .flat_map(|way| ["diff", "claim", "work"].map(|kind| format!("{kind}-{way}")))
        {
            engine.call(&format!("PUT /v0/topics/log/groups/{group}")).json("{}").ok();
        }
        // Its destination is full, so this router stays at 1 too.
        engine.put("copy", json!({"durability": "fsync", "cap_records": 1, "discard": "reject"}));
        append(&engine, "copy", 0);
        engine
            .call("PUT /v0/routers/r")
            .json(json!({"source": "log", "dest": "copy", "from_seq": 1}))
            .ok();
        engine
    }
}

fn expire(engine: &mut Engine, loss: &Loss) {
    loss.put_all(engine, &json!({"ttl_ms": 1}));
}

fn trim(engine: &mut Engine, _: &Loss) {
    engine.put("source", json!({"cap_records": 1}));
    for topic in TOPICS {
        engine
            .call(&format!("PUT /v0/routers/to-{topic}"))
            .json(json!({"source": "source", "dest": topic}))
            .ok();
    }
    engine.call("POST /v0/topics/source").json(json!({"records": [{"data": 1}, {"data": 2}]})).ok();
}

fn while_stopped(engine: &mut Engine, work: fn(&TempDir)) {
    engine.stop();
    work(&engine.directory);
    engine.start_again();
}

fn run_on(directory: &TempDir, words: &[&str]) {
    let words =
        [&["topics-engine"], words, &["--data-dir", directory.path().to_str().unwrap()]].concat();
    let matches = Command::augment_subcommands(clap::Command::default()).get_matches_from(words);
    let running = Command::from_arg_matches(&matches).unwrap().run();
    tokio::runtime::Runtime::new().unwrap().block_on(running).unwrap();
}

fn restore(directory: &TempDir) {
    let backups = TempDir::new().unwrap();
    let url = backups.path().to_str().unwrap();
    run_on(directory, &["backup", "--url", url]);
    fs::remove_dir_all(directory).unwrap();
    run_on(directory, &["restore", "--url", url]);
}

fn damage_and_repair(directory: &TempDir) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, "record 3")) {
            bytes[at] ^= 1;
        }
        fs::write(path, bytes).unwrap();
    }
    run_on(directory, &["repair"]);
}

fn post(port: u16, path: &str, body: Value) -> Value {
    Call::new(port, &format!("POST /v0/topics/{path}")).json(body).ok()
}

fn by_diff(port: u16, topic: &str, group: Option<String>) -> Value {
    let mut cursor = json!(1);
    loop {
        let mut page =
            post(port, &format!("{topic}/diff"), json!({"from_seq": cursor, "group": group}));
        if !page["tombstone"].is_null() || page["caught_up"] == true {
            return page["tombstone"].take();
        }
        cursor = page["next_from_seq"].take();
    }
}

fn by_stream(port: u16, path: &str) -> Value {
    let mut events = Events::open(port, &format!("/v0/topics/{path}"));
    events
        .find(|it| it.name != "record")
        .filter(|it| it.name == "tombstone")
        .map_or(Value::Null, |it| it.data)
}

/// Its name, whether it has a cursor of its own, and how it gets its first tombstone on a port and way.
type Reader = (&'static str, bool, fn(u16, &str) -> Value);

const READERS: [Reader; 9] = [
    ("diff", true, |port, _| by_diff(port, "log", None)),
    ("a group's diff", true, |port, way| by_diff(port, "log", Some(format!("diff-{way}")))),
    ("watch", true, |port, _| by_stream(port, "log/watch?from_seq=1")),
    ("a watch session", true, |port, _| {
        let session = Call::new(port, "POST /v0/watch")
            .json(json!({"topics": {"log": {"from_seq": 1}}}))
            .ok();
        Events::open(port, session["stream_url"].as_str().unwrap())
            .find(|it| it.name != "record")
            .unwrap()
            .data
    }),
    ("WebSocket", true, |port, _| {
        let mut socket = Socket::open(port, "/v0/ws", &[]).unwrap();
        socket.ask(json!({"op": "subscribe", "topic": "log", "from_seq": 1}));
        socket.find(|it| it["op"] != "record").unwrap()
    }),
    ("a group's claim", false, |port, way| {
        post(port, "log/claim", json!({"node": "w", "group": format!("claim-{way}")}))["tombstone"]
            .take()
    }),
    ("a queue's claim", false, |port, way| {
        post(port, &format!("claim-{way}/claim"), json!({"node": "w"}))["tombstone"].take()
    }),
    ("a group's work stream", false, |port, way| {
        by_stream(port, &format!("log/work?node=w&group=work-{way}"))
    }),
    ("a queue's work stream", false, |port, way| {
        by_stream(port, &format!("work-{way}/work?node=w"))
    }),
];

#[test]
fn every_kind_of_reader_is_told_of_every_kind_of_gap() {
    for loss in &LOSSES {
        let mut engine = loss.prepare();
        (loss.cause)(&mut engine, loss);
        let sidecar = sidecar(&["--engine", &engine.url()]);
        // A topic is deleted on purpose, and takes its jobs, groups and routers along.
        let is_on_purpose = loss.reason == "recreated";
        if is_on_purpose {
            TOPICS.iter().for_each(|topic| _ = append(&engine, topic, "of its successor"));
        }
        for (way, port) in WAYS.into_iter().zip([engine.port(), sidecar.port()]) {
            for (reader, has_cursor, read) in READERS {
                let told = read(port, way);
                let expected = if is_on_purpose && !has_cursor {
                    json!([null, null, null])
                } else {
                    json!([
                        loss.reason,
                        loss.from,
                        loss.to.map_or(told["head_seq"].clone(), Value::from)
                    ])
                };
                assert_eq!(
                    json!([told["reason"], told["gap_from"], told["gap_to"]]),
                    expected,
                    "{reader}, {way}"
                );
            }
        }

        engine.put("copy", json!({"durability": "fsync"}));
        if is_on_purpose {
            engine.call("GET /v0/routers/r").fails(404, "router_not_found");
        } else {
            // After a restore, the destination has a gap of its own before this one.
            let mut copies = Events::open(sidecar.port(), "/v0/topics/copy/watch?from_seq=1");
            assert!(copies.any(|event| event.data["reason"] == "source_trim"), "{}", loss.reason);
        }
    }
}
