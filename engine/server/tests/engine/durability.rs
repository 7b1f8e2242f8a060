//! What each class keeps through a clean stop and through SIGKILL.

use std::collections::BTreeMap;
use std::thread;

use serde_json::{Value, json};
use topics_testkit::{Call, until};

use crate::harness::{Engine, GAP, each, pick, records};

pub const CLASSES: [&str; 4] = ["ephemeral", "memory", "disk", "fsync"];

fn one_topic_per_class() -> Engine {
    with_a_topic_per_class(Engine::start())
}

pub fn with_a_topic_per_class(engine: Engine) -> Engine {
    for class in CLASSES {
        engine.put(class, json!({"durability": class, "ttl_ms": 3_600_000}));
    }
    engine
}

#[test]
fn a_clean_stop_keeps_every_record_but_the_ephemeral_ones() {
    let mut engine = one_topic_per_class();
    for class in CLASSES {
        let reply = engine.append(class, [1, 2, 3].map(|n| format!("{class}-payload-{n}")));
        assert_eq!(reply["performance"]["fsync_ms"] != 0.0, class == "fsync", "{class}");
    }
    engine.restart();
    for class in CLASSES {
        let (stored, tombstones) = engine.read_all(class);
        let told = (stored.len(), Vec::from_iter(tombstones.iter().map(|it| pick(it, GAP))));
        let kept = class != "ephemeral";
        assert_eq!(told, if kept { (3, vec![]) } else { (0, vec![json!([1, 3, "restart", 3])]) });
        let payload = format!("{class}-payload");
        assert_eq!(
            engine.files().iter().any(|file| String::from_utf8_lossy(file).contains(&payload)),
            kept
        );
        assert_eq!(engine.append(class, [4])["first_seq"], 4);
    }
}

/// Writes until the engine stops answering, and returns what it acknowledged.
fn write_until_killed(port: u16, topic: &str, label: &str) -> Vec<(u64, Value)> {
    let mut acknowledged = Vec::new();
    for n in 0..100_000 {
        let data = [0, 1, 2].map(|part| format!("{label}-{n}-{part:0200}"));
        let write =
            Call::new(port, &format!("POST /v0/topics/{topic}")).json(records(data.clone()));
        let Some(reply) = write.try_send().filter(|reply| reply.status == 200) else { break };
        acknowledged
            .extend((reply.json["first_seq"].as_u64().unwrap()..).zip(data.map(Value::from)));
    }
    acknowledged
}

#[test]
fn sigkill_under_load_loses_nothing_silently_and_nothing_at_all_from_fsync() {
    interrupt_writers(one_topic_per_class(), 4, |engine| engine.kill(), |_| {});
}

/// Has `stop` end the engine under load, and `prepare` make ready for its next start.
pub fn interrupt_writers(
    mut engine: Engine,
    rounds: u64,
    stop: impl Fn(&Engine),
    prepare: impl Fn(&Engine),
) {
    let mut acknowledged = CLASSES.map(|_| BTreeMap::new());
    for round in 0..rounds {
        let head = |class| engine.state(class)["head_seq"].as_u64().unwrap();
        let (port, heads) = (engine.port(), CLASSES.map(head));
        thread::scope(|scope| {
            let writer = |n: usize| {
                scope.spawn(move || {
                    write_until_killed(port, CLASSES[n % 4], &format!("{round}-{n}"))
                })
            };
            let writers = Vec::from_iter((0..8).map(writer));
            let more = fastrand::u64(30..300);
            until("writes", || {
                CLASSES.iter().zip(heads).all(|(class, before)| head(class) > before + more)
            });
            stop(&engine);
            for (n, writer) in writers.into_iter().enumerate() {
                for (seq, data) in writer.join().unwrap() {
                    assert_eq!(
                        acknowledged[n % 4].insert(seq, data),
                        None,
                        "seq {seq} was issued twice"
                    );
                }
            }
        });
        engine.process.wait();
        prepare(&engine);
        engine.start_again();
        CLASSES
            .iter()
            .zip(&acknowledged)
            .for_each(|(class, written)| audit(&engine, class, written));
    }
}

fn audit(engine: &Engine, class: &str, acknowledged: &BTreeMap<u64, Value>) {
    assert_eq!(
        pick(&engine.state(class)["config"], "durability ttl_ms"),
        json!([class, 3_600_000])
    );
    let (stored, tombstones) = engine.read_all(class);
    assert_eq!(stored.len() % 3, 0, "a batch was torn");
    assert_eq!(engine.state(class)["count"], stored.len());
    let stored =
        BTreeMap::from_iter(stored.iter().map(|it| (it["$seq"].as_u64().unwrap(), &it["data"])));
    for (seq, data) in acknowledged {
        let covers =
            |gap: &Value| (gap["gap_from"].as_u64()..=gap["gap_to"].as_u64()).contains(&Some(*seq));
        match stored.get(seq) {
            Some(read) => assert_eq!(*read, data),
            None => assert!(tombstones.iter().any(covers), "{class}: seq {seq} was lost silently"),
        }
    }
    let mut reasons = Vec::from_iter(tombstones.iter().map(|gap| gap["reason"].as_str().unwrap()));
    reasons.dedup();
    match class {
        "fsync" => assert!(reasons.is_empty(), "{tombstones:?}"),
        "ephemeral" => assert_eq!((reasons, stored.len()), (vec!["restart"], 0)),
        _ => assert_eq!(reasons, ["crash"]),
    }
}

#[test]
fn disk_syncs_by_itself_and_a_page_stops_before_the_crash_gap() {
    let mut engine = Engine::start();
    engine.put("t", json!({"cap_records": 4}));
    let syncs = engine.metric("topics_wal_fsyncs_total");
    engine.append("t", 1..=3);
    until("a sync", || engine.metric("topics_wal_fsyncs_total") > syncs);
    engine.crash();

    let resumed = engine.append("t", ["after"])["first_seq"].as_u64().unwrap();
    let first = engine.diff("t", json!({}));
    assert_eq!(each(&first["records"], "data"), json!([1, 2, 3]));
    assert_eq!(pick(&first, "tombstone next_from_seq caught_up lag"), json!([null, 3, false, 1]));
    let second = engine.diff("t", json!({"from_seq": 3}));
    assert_eq!(pick(&second["tombstone"], GAP), json!([4, resumed - 1, "crash", 0]));
    assert_eq!(each(&second["records"], "data"), json!(["after"]));
}

#[test]
fn memory_reaches_the_log_without_asking_for_a_sync() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "memory"}));
    let syncs = engine.metric("topics_wal_fsyncs_total");
    engine.append("t", ["written-lazily"]);
    let logged = |file: &Vec<u8>| String::from_utf8_lossy(file).contains("written-lazily");
    until("the write", || engine.files().iter().any(logged));
    // Three times as long as `disk` may leave a write unsynced.
    engine.diff("t", json!({"from_seq": 1, "wait_ms": 300}));
    assert_eq!(engine.metric("topics_wal_fsyncs_total"), syncs);
    engine.crash();
    assert_eq!(engine.read_all("t").0.len(), 1);
}

#[test]
fn leaving_ephemeral_makes_the_records_already_there_durable() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "ephemeral"}));
    engine.append("t", 1..=3);
    engine.put("t", json!({"durability": "fsync"}));
    engine.crash();
    let (stored, tombstones) = engine.read_all("t");
    assert_eq!((stored.len(), tombstones), (3, vec![]));
}
