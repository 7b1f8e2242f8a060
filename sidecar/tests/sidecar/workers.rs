//! What the sidecar does for workers: tombstones that are lost on their way, and drains.

use std::thread;

use serde_json::{Value, json};
use topics_testkit::{Events, Process};

use crate::harness::{Engine, append, sidecar};
use crate::restarts::losing_a_reply;

fn queue_that_lost_two_jobs() -> Engine {
    let engine = Engine::start(&[]);
    engine.put("q", json!({"type": "queue", "durability": "fsync", "cap_records": 1}));
    (1..=3).for_each(|data| _ = append(&engine, "q", data));
    engine
}

fn claimed_tombstone(through: &Process, node: &str) -> Value {
    through.call("POST /v0/topics/q/claim").json(json!({"node": node})).ok()["tombstone"].take()
}

#[test]
fn a_tombstone_that_is_lost_on_its_way_to_the_sidecar_is_given_again_and_then_no_more() {
    for by_stream in [false, true] {
        let mut engine = queue_that_lost_two_jobs();
        let sidecar = losing_a_reply(engine.port(), "topics-tombstone", || {});
        let told = if by_stream {
            let mut events = Events::open(sidecar.port(), "/v0/topics/q/work?node=w");
            events.find(|event| event.name == "tombstone").unwrap().data
        } else {
            claimed_tombstone(&sidecar, "w")
        };
        assert_eq!([&told["gap_from"], &told["gap_to"]], [1, 2]);
        engine.terminate();
        engine.start_again();
        assert_eq!(claimed_tombstone(&sidecar, "w"), Value::Null);
    }
}

#[test]
fn a_tombstone_that_no_sidecar_confirms_goes_to_another_worker() {
    let engine = queue_that_lost_two_jobs();
    let claim = |node| {
        engine.call("POST /v0/topics/q/claim").json(json!({"node": node, "wait_ms": 30_000}))
    };
    assert_eq!(claim("died").header("topics-tombstone", "1").ok()["tombstone"]["gap_to"], 2);
    assert_eq!(claim("other").ok()["tombstone"]["gap_to"], 2);
}

#[test]
fn a_drain_ends_a_work_stream_even_while_its_engine_is_away() {
    for is_away in [false, true] {
        let mut engine = Engine::start(&[]);
        engine.put("q", json!({"type": "queue", "durability": "fsync", "leases_durable": true}));
        (1..=2).for_each(|data| _ = append(&engine, "q", data));
        let sidecar = sidecar(&["--engine", &engine.url()]);
        let mut events = Events::open(sidecar.port(), "/v0/topics/q/work?node=w");
        assert_eq!(events.next().unwrap().data["$seq"], 1);
        let post = |route, body| sidecar.call(&format!("POST /v0/topics/q/{route}")).json(body);
        if is_away {
            engine.crash();
        }
        thread::scope(|scope| {
            let drain = scope.spawn(|| post("drain", json!({"node": "w"})).ok());
            if is_away {
                // The stream's first heartbeat shows that it has noticed, a second after the drain came.
                events.paragraph();
                engine.start_again();
            }
            drain.join().unwrap();
        });
        assert_eq!(Vec::from_iter(events.map(|event| event.name)), ["drained"]);
        let acked = post("ack", json!({"node": "w", "seqs": [1]})).ok();
        assert_eq!([&acked["acked"], &acked["ready"]], [1, 1]);
    }
}
