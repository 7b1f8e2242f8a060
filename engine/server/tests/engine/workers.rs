//! Workers that freeze, die or stop, and the good jobs that must not pay for it.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use topics_testkit::{Events, until};

use crate::harness::{Engine, GAP, each, pick};

/// The jobs of the queue `q`, or those of a group on the log `q`.
struct Jobs {
    engine: Engine,
    group: Option<&'static str>,
}

/// Both kinds, each with three deliveries to a job.
fn queue_and_group(config: &Value) -> [Jobs; 2] {
    [None, Some("g")].map(|group| {
        let (engine, mut config) = (Engine::start(), config.clone());
        config["type"] = json!(if group.is_some() { "log" } else { "queue" });
        (config["max_deliveries"], config["dead_letter"]) = (json!(3), json!("dead"));
        config["durability"] = json!("fsync");
        engine.put("dead", json!({}));
        engine.put("q", config);
        if group.is_some() {
            engine.call("PUT /v0/topics/q/groups/g").json("{}").ok();
        }
        Jobs { engine, group }
    })
}

impl Jobs {
    fn post(&self, route: &str, node: &str, mut body: Value) -> Value {
        (body["node"], body["group"]) = (json!(node), json!(self.group));
        self.engine.post(&format!("q/{route}"), body).ok()
    }

    fn stream(&self, query: &str) -> Events {
        let group = self.group.map(|group| format!("&group={group}")).unwrap_or_default();
        Events::open(self.engine.port(), &format!("/v0/topics/q/work?{query}{group}"))
    }

    fn dead(&self) -> Value {
        self.engine.data("dead")
    }
}

#[test]
fn a_lapsed_job_goes_to_another_worker_that_is_waiting() {
    for jobs in queue_and_group(&json!({"lease_ms": 100})) {
        for round in 1..=10 {
            // It answers for other jobs, so it is never slowed down, but it sits on this one.
            let mut stuck = jobs.stream("node=stuck");
            jobs.engine.append("q", [round]);
            assert_eq!(stuck.next().unwrap().data["$seq"], round);
            jobs.post("extend", "stuck", json!({"seqs": [round], "lease_ms": 600_000}));
            let mut healthy = jobs.stream("node=healthy&lease_ms=600000");
            sleep(Duration::from_millis(100));
            jobs.post("extend", "stuck", json!({"seqs": [round], "lease_ms": 100}));
            assert_eq!(pick(&healthy.next().unwrap().data, "$seq deliveries"), json!([round, 2]));
            jobs.post("ack", "healthy", json!({"seqs": [round]}));
            ["stuck", "healthy"].iter().for_each(|node| _ = jobs.post("drain", node, json!({})));
        }
    }
}

#[test]
fn a_frozen_stream_is_given_work_ever_more_slowly_until_it_answers() {
    for jobs in queue_and_group(&json!({"lease_ms": 100})) {
        jobs.engine.append("q", 1..=50);
        let mut frozen = jobs.stream("node=w&max=10");
        // Ten jobs at once, and then one after each pause.
        let deadlines = Vec::from_iter(
            frozen.by_ref().take(14).skip(9).map(|job| job.data["deadline"].as_u64().unwrap()),
        );
        for (pair, pause_ms) in deadlines.windows(2).zip([100, 200, 400, 800]) {
            assert!(pair[1] - pair[0] >= 70 + pause_ms, "{deadlines:?}");
        }
        assert!(jobs.dead().as_array().unwrap().len() <= 2);

        jobs.post("extend", "w", json!({"seqs": [], "lease_ms": 100}));
        let burst = frozen.take(5).map(|job| job.data["deadline"].to_string());
        assert!(BTreeSet::from_iter(burst).len() < 5, "it still gets one job at a time");
    }
}

#[test]
fn a_job_that_kills_its_worker_takes_no_other_to_the_dead_letter() {
    for by_stream in [false, true] {
        for jobs in queue_and_group(&json!({"lease_ms": 100})) {
            jobs.engine.append("q", 0..10);
            let mut done = BTreeSet::new();
            let mut handle = |job: &Value| {
                let survives = job["data"] != 0;
                if survives && jobs.post("ack", "w", json!({"seqs": [job["$seq"]]}))["acked"] == 1 {
                    done.insert(job["data"].as_u64().unwrap());
                }
                survives && done.len() < 9
            };
            while jobs.dead() == json!([])
                || jobs.post("ack", "w", json!({"seqs": []}))["ready"] != 0
            {
                if by_stream {
                    _ = jobs.stream("node=w&max=10&lease_ms=600000").all(|job| handle(&job.data));
                    until("the release", || {
                        jobs.post("ack", "other", json!({"seqs": []}))["in_flight"] == 0
                    });
                } else {
                    let claimed = jobs.post("claim", "w", json!({"max": 10, "wait_ms": 200}));
                    _ = claimed["claimed"].as_array().unwrap().iter().all(&mut handle);
                }
            }
            assert_eq!((jobs.dead(), Vec::from_iter(done)), (json!([0]), Vec::from_iter(1..10)));
        }
    }
}

#[test]
fn a_drain_ends_the_streams_of_one_node_and_leaves_it_its_leases() {
    for jobs in queue_and_group(&json!({"lease_ms": 600_000})) {
        jobs.engine.append("q", 1..=5);
        let [first, second, mut other] = ["node=w", "node=w", "node=other"].map(|query| {
            let mut stream = jobs.stream(query);
            stream.next().unwrap();
            stream
        });
        jobs.post("drain", "w", json!({}));
        for stream in [first, second] {
            let rest = Vec::from_iter(stream.map(|event| (event.name, event.data)));
            assert_eq!(rest, [("drained".into(), json!({"topic": "q", "node": "w"}))]);
        }
        let acked = jobs.post("ack", "w", json!({"seqs": [1, 2]}));
        assert_eq!(pick(&acked, "acked ready in_flight"), json!([2, 2, 1]));
        jobs.post("ack", "other", json!({"seqs": [3]}));
        assert_eq!(other.next().unwrap().data["$seq"], 4);
        assert_eq!(jobs.stream("node=w").next().unwrap().data["$seq"], 5);
        jobs.engine.post("absent/drain", json!({"node": "w"})).fails(404, "topic_not_found");
    }
}

#[test]
fn a_release_gives_a_job_back_without_using_a_delivery() {
    for mut jobs in queue_and_group(&json!({})) {
        jobs.engine.append("q", [1]);
        let deliveries =
            |jobs: &Jobs| each(&jobs.post("claim", "w", json!({}))["claimed"], "deliveries");
        for _ in 0..5 {
            assert_eq!(deliveries(&jobs), json!([1]));
            assert_eq!(jobs.post("nack", "w", json!({"seqs": [1], "release": true}))["nacked"], 1);
        }
        jobs.engine.restart();
        assert_eq!(deliveries(&jobs), json!([1]));
        jobs.post("nack", "w", json!({"seqs": [1], "release": false}));
        assert_eq!(deliveries(&jobs), json!([2]));
        let ack = json!({"node": "w", "group": jobs.group, "seqs": [1], "release": true});
        assert!(jobs.engine.post("q/ack", ack).fails(400, "invalid_request").contains("nack"));
    }
}

#[test]
fn a_tombstone_whose_reply_may_have_been_lost_in_a_crash_is_given_again() {
    for mut jobs in queue_and_group(&json!({"cap_records": 1})) {
        jobs.engine.append("q", 1..=3);
        let told = |jobs: &Jobs, node| jobs.post("claim", node, json!({}))["tombstone"].clone();
        assert_eq!(pick(&told(&jobs, "a"), GAP), json!([1, 2, "cap", 2]));
        assert_eq!(told(&jobs, "b"), Value::Null);
        // This syncs the log, so that the crash does not simply undo the telling.
        jobs.engine.put("other", json!({}));
        jobs.engine.crash();
        assert_eq!(pick(&jobs.stream("node=b").next().unwrap().data, GAP), json!([1, 2, "cap", 2]));
        jobs.post("ack", "b", json!({"seqs": []}));
        jobs.engine.restart();
        assert_eq!(told(&jobs, "a"), Value::Null);
    }
}
