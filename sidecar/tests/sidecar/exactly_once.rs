//! What `expect`, steps and scheduled jobs promise, while workers, the sidecar and the engine are killed at random.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde_json::{Value, json};
use topics_testkit::Call;

use crate::harness::{Engine, sidecar};

const WORKERS: usize = 8;
const MIN_KILLS: u64 = 6;
const PATIENCE: Duration = Duration::from_secs(180);

/// What an app has of a sidecar that keeps dying.
#[derive(Default)]
struct App {
    port: AtomicU16,
    kills: AtomicU64,
}

impl App {
    /// `None` if it cannot be known what became of the request.
    fn post(&self, path: &str, body: Value) -> Option<(u16, Value)> {
        let reply = Call::new(self.port.load(Relaxed), &format!("POST /v0/topics/{path}"))
            .json(body)
            .try_send();
        let reply = reply.filter(|reply| reply.status != 503);
        assert!(
            reply.as_ref().is_none_or(|it| [200, 409].contains(&it.status)),
            "{}",
            reply.unwrap().text
        );
        reply.is_none().then(|| sleep(Duration::from_millis(10)));
        reply.map(|reply| (reply.status, reply.json))
    }

    fn has_seen_enough(&self) -> bool {
        self.kills.load(Relaxed) >= MIN_KILLS
    }
}

/// Runs each worker's rounds until it says that it is done, and kills the sidecar or the engine every so often.
fn despite_kills(engine: &mut Engine, round: impl Fn(&App, usize) -> bool + Sync) {
    let flags = ["--engine", &engine.url()];
    let (mut relay, app, began) = (sidecar(&flags), App::default(), Instant::now());
    app.port.store(relay.port(), Relaxed);
    scope(|scope| {
        let (app, round) = (&app, &round);
        let work = move |worker| {
            while !round(app, worker) {
                assert!(began.elapsed() < PATIENCE, "worker {worker} never finished");
            }
        };
        let workers = Vec::from_iter((0..WORKERS).map(|worker| scope.spawn(move || work(worker))));
        while !workers.iter().all(|worker| worker.is_finished()) {
            sleep(Duration::from_millis(fastrand::u64(50..600)));
            if app.kills.fetch_add(1, Relaxed) % 2 == 0 {
                engine.crash();
                engine.start_again();
            } else {
                relay.kill();
                relay = sidecar(&flags);
                app.port.store(relay.port(), Relaxed);
            }
        }
    });
}

/// Every record, and the range of every tombstone.
fn read_all(engine: &Engine, topic: &str) -> (Vec<Value>, Vec<Value>) {
    let (mut records, mut gaps, mut cursor) = (Vec::new(), Vec::new(), json!(0));
    loop {
        let body = json!({"from_seq": cursor, "limit": 1000, "include_tags": true});
        let mut page = engine.call(&format!("POST /v0/topics/{topic}/diff")).json(body).ok();
        records.append(page["records"].as_array_mut().unwrap());
        gaps.extend(Some(page["tombstone"].take()).filter(|gap| !gap.is_null()));
        if page["caught_up"] == true {
            return (records, gaps);
        }
        cursor = page["next_from_seq"].take();
    }
}

#[test]
fn eight_writers_that_race_on_each_of_a_hundred_tags_leave_no_fork_and_no_double() {
    let mut engine = Engine::holding(&["orders"]);
    let (tries, answers) = (<[AtomicU64; WORKERS]>::default(), Mutex::new(Vec::new()));
    despite_kills(&mut engine, |app, writer| {
        // All go through the tags in one order, and whoever is behind skips ahead, so that they do meet.
        let number = tries.iter().map(|it| it.load(Relaxed)).max().unwrap();
        let tag = format!("order-{}", number % 100);
        let Some((_, page)) = app.post("orders/diff", json!({"match": tag, "last": 1})) else {
            return false;
        };
        let last_seq = page["records"][0]["$seq"].as_u64().unwrap_or(0);
        let id = fastrand::u64(..1 << 50);
        let record = json!({"tag": tag, "data": {"after": last_seq, "id": id}});
        let answer = app.post(
            "orders",
            json!({"records": [record], "expect": {"tag": tag, "last_seq": last_seq}}),
        );
        answers.lock().extend(answer.map(|(status, _)| (id, status)));
        tries[writer].store(number + 1, Relaxed);
        number >= 300 && app.has_seen_enough()
    });

    let (records, gaps) = read_all(&engine, "orders");
    let mut newest = BTreeMap::new();
    for record in &records {
        let before = newest.insert(record["$tag"].to_string(), record["$seq"].clone());
        assert_eq!(
            record["data"]["after"],
            before.unwrap_or(json!(0)),
            "a fork or a double at {record}"
        );
    }
    assert_eq!((newest.len(), gaps), (100, Vec::new()));
    let written = BTreeSet::from_iter(records.iter().map(|it| it["data"]["id"].as_u64().unwrap()));
    let answers = answers.into_inner();
    assert!(
        answers.iter().all(|(id, status)| written.contains(id) == (*status == 200)),
        "an answer was not true"
    );
    assert!(answers.iter().filter(|(_, status)| *status == 409).count() > 100, "they hardly raced");
}

#[test]
fn workers_that_come_and_go_on_an_ordered_group_write_each_output_once_and_in_order() {
    const INPUTS: u64 = 1500;
    let mut engine = Engine::holding(&["in"]);
    engine.put("out", json!({"durability": "disk"}));
    engine
        .call("PUT /v0/topics/in/groups/g")
        .json(json!({"ordered": true, "lease_ms": 200, "backoff_ms": 5}))
        .ok();
    for first in (0..INPUTS).step_by(500) {
        let records = (first..first + 500)
            .map(|it| json!({"data": it, "tag": fastrand::u8(..30).to_string()}));
        engine.call("POST /v0/topics/in").json(json!({"records": Vec::from_iter(records)})).ok();
    }
    despite_kills(&mut engine, |app, _| {
        // To the engine, a worker that is killed is one that is never heard of again.
        let node = fastrand::u32(..).to_string();
        let claim = json!({"node": node, "group": "g", "max": 3, "wait_ms": 50});
        let Some((_, reply)) = app.post("in/claim", claim) else { return false };
        for job in reply["claimed"].as_array().unwrap() {
            let mut body = json!({"node": node, "group": "g", "seqs": [job["$seq"]]});
            match fastrand::u8(..25) {
                0 => return false,
                1 => _ = app.post("in/nack", body),
                roll => {
                    // A slow one outlasts its lease, and races with the job's next holder.
                    sleep(Duration::from_millis(if roll == 2 && fastrand::bool() {
                        230
                    } else {
                        2
                    }));
                    body["append"] = json!([{"topic": "out", "records": [{"data": job["data"], "tag": job["$tag"]}]}]);
                    app.post("in/ack", body);
                }
            }
        }
        let state = app.post("in/groups/g/commit", json!({"seq": 0}));
        state.is_some_and(|(_, state)| state["lag"] == 0) && app.has_seen_enough()
    });

    let by_tag = |topic| {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        read_all(&engine, topic)
            .0
            .into_iter()
            .for_each(|it| all.entry(it["$tag"].to_string()).or_default().push(it["data"].clone()));
        all
    };
    assert_eq!(by_tag("out"), by_tag("in"));
}

#[test]
fn no_scheduled_job_is_early_and_each_is_delivered_deleted_or_in_a_tombstone() {
    let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let mut engine = Engine::start(&[]);
    engine.put(
        "q",
        json!({"type": "queue", "durability": "fsync", "cap_records": 250, "lease_ms": 200}),
    );
    let [delivered, doomed, told] = <[Mutex<BTreeSet<u64>>; 3]>::default();
    let head = AtomicU64::new(0);
    despite_kills(&mut engine, |app, worker| {
        let has_written_all = head.load(Relaxed) >= 1000 && app.has_seen_enough();
        if worker == 0 {
            let record = |due_ms| json!({"data": due_ms, "deliver_at": due_ms, "tag": if due_ms % 20 == 0 { "cancelled" } else { "" }});
            let records = Vec::from_iter((0..20).map(|_| record(now_ms() + fastrand::u64(..1500))));
            let body =
                json!({"records": records, "idempotency_key": fastrand::u64(..).to_string()});
            let (_, reply) =
                std::iter::repeat_with(|| app.post("q", body.clone())).flatten().next().unwrap();
            let seqs = (reply["first_seq"].as_u64().unwrap()..).zip(&records);
            doomed
                .lock()
                .extend(seqs.filter(|(_, it)| it["tag"] == "cancelled").map(|(seq, _)| seq));
            app.post("q/delete", json!({"match": "cancelled"}));
            sleep(Duration::from_millis(30));
            return head.swap(reply["last_seq"].as_u64().unwrap(), Relaxed) >= 1000
                && has_written_all;
        }
        let node = worker.to_string();
        let Some((_, reply)) = app.post("q/claim", json!({"node": node, "max": 5, "wait_ms": 100}))
        else {
            return false;
        };
        for job in reply["claimed"].as_array().unwrap() {
            assert!(job["data"].as_u64().unwrap() <= now_ms(), "{job} is early");
            delivered.lock().insert(job["$seq"].as_u64().unwrap());
            app.post("q/ack", json!({"node": node, "seqs": [job["$seq"]]}));
        }
        let state = app.post("q/diff", json!({"last": 1, "quiet": true}));
        has_written_all && state.is_some_and(|(_, page)| page["records"] == json!([]))
    });

    let (left, gaps) = read_all(&engine, "q");
    gaps.iter().for_each(|gap| {
        told.lock().extend(gap["gap_from"].as_u64().unwrap()..=gap["gap_to"].as_u64().unwrap())
    });
    let lost = engine.call("GET /v0/topics/q").ok()["queue"]["lost_records"].as_u64().unwrap();
    let [delivered, doomed, told] = [delivered, doomed, told].map(Mutex::into_inner);
    let is_left = |seq: &u64| left.iter().any(|it| it["$seq"] == *seq);
    let missing = Vec::from_iter(
        (1..=head.into_inner())
            .filter(|seq| !delivered.contains(seq) && !doomed.contains(seq) && !is_left(seq)),
    );
    assert!(
        missing.iter().all(|seq| told.contains(seq)) && missing.len() as u64 <= lost,
        "{missing:?} went silently"
    );
    assert!(delivered.len() > 200, "only {} were delivered", delivered.len());
}
