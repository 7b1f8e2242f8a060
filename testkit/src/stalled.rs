//! Readers that subscribe to a backlog, and then do not read.

use serde_json::{Value, json};

use crate::{Call, Events, Socket};

/// The topic `backlog`.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub records: u64,
    pub record_bytes: usize,
}

pub struct Stalled {
    backlog: Backlog,
    pages: Box<dyn Iterator<Item = Value>>,
}

impl Backlog {
    /// No two parts of it are alike, so that one sent twice or left out shows.
    fn data(self, seq: u64) -> String {
        let words =
            (0..self.record_bytes as u64 / 10).map(|at| format!("{:03}é{:05x}", seq % 1000, at));
        words.collect()
    }

    pub fn write(self, port: u16) {
        for seqs in Vec::from_iter(1..=self.records).chunks((500_000 / self.record_bytes).max(1)) {
            let records = Vec::from_iter(seqs.iter().map(|seq| json!({"data": self.data(*seq)})));
            Call::new(port, "POST /v0/topics/backlog").json(json!({"records": records})).ok();
        }
    }

    pub fn watch(self, port: u16) -> Stalled {
        let events = Events::open(port, "/v0/topics/backlog/watch?from_seq=0");
        Stalled { backlog: self, pages: Box::new(events.map(|event| event.data)) }
    }

    pub fn subscribe(self, port: u16) -> Stalled {
        let mut socket = Socket::open(port, "/v0/ws", &[]).unwrap();
        assert_eq!(socket.ask(json!({"op": "subscribe", "topic": "backlog"}))["op"], "subscribed");
        Stalled { backlog: self, pages: Box::new(socket) }
    }
}

impl Stalled {
    /// Checks that all of the backlog arrives, whole and in order.
    pub fn read_all(self) {
        let mut records = self.pages.flat_map(|page| page["records"].as_array().unwrap().clone());
        for seq in 1..=self.backlog.records {
            let record = records.next().unwrap();
            assert!(
                record["$seq"] == seq && record["data"] == self.backlog.data(seq),
                "at seq {seq}"
            );
        }
    }
}
