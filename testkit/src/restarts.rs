//! Apps of every kind, which must not notice that their engine restarts.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Call, Events, Socket, until};

const END: &str = "end";
const PACE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Load {
    port: u16,
    is_over: AtomicBool,
    /// The writes that each producer has had answered.
    progress: [AtomicU64; 4],
}

/// Also when the test fails, which would otherwise wait for the producers.
struct Ends<'a>(&'a Load);

impl Drop for Ends<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

/// Runs producers, watchers and a worker through the sidecar on `port` while `restart` is called
/// `rounds` times. It needs the empty `fsync` topics `log` and `jobs`, a queue.
pub fn ride_out(port: u16, rounds: u32, mut restart: impl FnMut(u32)) {
    let load = &Load { port, ..Load::default() };
    let session = load.post("watch", json!({"topics": {"log": {}}}));
    let watches = [session["stream_url"].as_str().unwrap(), "/v0/topics/log/watch"];
    thread::scope(|scope| {
        let ends = Ends(load);
        let watchers = watches.map(|path| {
            scope.spawn(move || read(Events::open(port, path).map(|it| (it.name, it.data))))
        });
        let subscriber = scope.spawn(|| load.subscribe());
        let worker = scope.spawn(|| load.work());
        let writers = [0, 1].map(|number| scope.spawn(move || load.append(number, "log")));
        let publisher = scope.spawn(|| load.publish(2));
        let jobs = scope.spawn(|| load.append(3, "jobs"));
        for round in 0..=rounds {
            let before = load.progress.each_ref().map(|it| it.load(Relaxed));
            until("more writes", || {
                let all = writers.iter().chain([&publisher, &jobs]);
                assert!(!all.into_iter().any(|it| it.is_finished()), "a producer has failed");
                load.progress
                    .iter()
                    .zip(before)
                    .all(|(now, before)| now.load(Relaxed) > before + 20)
            });
            if round < rounds {
                restart(round);
            }
        }
        drop(ends);

        let mut written = Vec::from_iter(
            writers.into_iter().chain([publisher]).flat_map(|it| it.join().unwrap()),
        );
        written.sort_by_key(|(seq, _)| *seq);
        let jobs = jobs.join().unwrap();
        for (topic, count) in [("log", written.len()), ("jobs", jobs.len())] {
            let end = load.post(&format!("topics/{topic}"), json!({"records": [{"data": END}]}));
            assert_eq!(end["first_seq"], count + 1, "{topic} holds an append twice");
        }
        for reader in watchers.into_iter().chain([subscriber]) {
            assert!(reader.join().unwrap() == written, "a reader missed or repeated a record");
        }
        assert!(worker.join().unwrap() == BTreeSet::from_iter(jobs), "a job was lost");
    });
    // The last append, and the socket's last three.
    let metrics = Call::new(port, "GET /v0/metrics").send().text;
    let receipts =
        metrics.lines().find_map(|line| line.strip_prefix("topics_receipts ")?.parse().ok());
    assert!(matches!(receipts, Some(1..=4)), "it remembers more than was in flight: {receipts:?}");
}

type Record = (u64, String);

fn record(fields: &Value) -> Record {
    (fields["$seq"].as_u64().unwrap(), fields["data"].as_str().unwrap().to_owned())
}

/// The records before the last. Anything but records and reaching the head is a failure.
fn read(events: impl Iterator<Item = (String, Value)>) -> Vec<Record> {
    let mut records = Vec::new();
    for (name, data) in events.filter(|(name, _)| !name.starts_with("caught")) {
        assert_eq!(name, "record", "{data}");
        records.extend(data["records"].as_array().unwrap().iter().map(record));
        if records.pop_if(|(_, data)| data == END).is_some() {
            return records;
        }
    }
    panic!("the stream broke");
}

impl Load {
    fn post(&self, path: &str, body: Value) -> Value {
        Call::new(self.port, &format!("POST /v0/{path}")).json(body).ok()
    }

    fn numbers(&self, producer: usize) -> impl Iterator<Item = String> {
        let next = move || {
            // So that the load leaves a small machine room to restart things.
            thread::sleep(PACE);
            format!("{producer}-{}", self.progress[producer].fetch_add(1, Relaxed))
        };
        std::iter::repeat_with(next).take_while(|_| !self.is_over.load(Relaxed))
    }

    fn append(&self, producer: usize, topic: &str) -> Vec<Record> {
        let append = |data: String| {
            let call = Call::new(self.port, &format!("POST /v0/topics/{topic}"))
                .json(json!({"records": [{"data": data}]}));
            let reply = if producer == 1 { call.http2() } else { call }.ok();
            assert_eq!(reply["deduped"], false);
            (reply["first_seq"].as_u64().unwrap(), data)
        };
        self.numbers(producer).map(append).collect()
    }

    /// Several at a time, which must land in order.
    fn publish(&self, producer: usize) -> Vec<Record> {
        let mut socket = Socket::open(self.port, "/v0/ws", &[]).unwrap();
        let mut written = Vec::new();
        for round in self.numbers(producer) {
            let all = [0, 1, 2].map(|part| format!("{round}-{part}"));
            for data in &all {
                socket.send(json!({"op": "publish", "request_id": data, "topic": "log", "records": [{"data": data}]}));
            }
            for data in all {
                let ack = socket.next().unwrap();
                assert_eq!(
                    (&ack["op"], &ack["request_id"]),
                    (&json!("ack"), &json!(data)),
                    "{ack}"
                );
                written.push((ack["first_seq"].as_u64().unwrap(), data));
            }
        }
        assert!(written.is_sorted_by_key(|(seq, _)| *seq));
        written
    }

    fn subscribe(&self) -> Vec<Record> {
        let mut socket = Socket::open(self.port, "/v0/ws", &[]).unwrap();
        assert_eq!(socket.ask(json!({"op": "subscribe", "topic": "log"}))["op"], "subscribed");
        read(socket.map(|it| (it["op"].as_str().unwrap().to_owned(), it)))
    }

    /// The jobs that it was given before the last.
    fn work(&self) -> BTreeSet<Record> {
        let mut done = BTreeSet::new();
        for event in Events::open(self.port, "/v0/topics/jobs/work?node=w&max=8") {
            assert_eq!(event.name, "job", "{}", event.data);
            let (seq, data) = record(&event.data);
            if data == END {
                return done;
            }
            self.post("topics/jobs/ack", json!({"node": "w", "seqs": [seq]}));
            done.insert((seq, data));
        }
        panic!("the work stream broke");
    }
}
