//! What has left the process: the requests that were made, and the answers that came.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use topics_protocol::relay::Attempt;
use topics_store::Ticket;

use crate::rig::{Content, Rig};

#[derive(Default)]
pub struct Known {
    pub records: BTreeMap<u64, String>,
    pub highest: u64,
    /// Seqs that a delete or an ack named. They may be gone, and must be once it has been answered.
    pub chosen: BTreeSet<u64>,
    pub removed: BTreeSet<u64>,
    /// The same, for what its group has settled.
    pub chosen_by_group: BTreeSet<u64>,
    pub settled: BTreeSet<u64>,
    /// The highest commit that was sent.
    pub committed: u64,
    /// The ranges of the tombstones that reached its group's worker.
    pub told: Vec<(u64, u64)>,
}

impl Known {
    pub fn learn(&mut self, seq: u64, data: &str) {
        let first = self.records.entry(seq).or_insert_with(|| data.to_owned());
        assert_eq!(first, data, "seq {seq} was issued twice");
        self.highest = self.highest.max(seq);
    }
}

pub enum Answer {
    Appended(u64, Vec<String>),
    Removed(Vec<u64>),
    Settled(Vec<u64>),
    /// Of the records that had been removed when it was asked for.
    Erased(Vec<String>),
}

#[derive(Default)]
pub struct Ledger {
    pub topics: BTreeMap<&'static str, Known>,
    pub awaited: Vec<(Ticket, &'static str, Answer)>,
    pub written: u64,
    /// The latest appends, which a sidecar may send again.
    pub tried: VecDeque<(&'static str, Vec<Content>, Attempt)>,
    /// Jobs that have used up their deliveries.
    pub exhausted: BTreeSet<u64>,
    /// The latest that the clock had shown before this step. It can go back, and a job that was due stays so.
    pub latest_ms: u64,
    pub erased: Vec<String>,
    /// Whether a repair or a restore may have given up anything.
    pub is_harmed: bool,
}

impl Ledger {
    pub fn of(&mut self, topic: &'static str) -> &mut Known {
        self.topics.entry(topic).or_default()
    }

    pub fn collect_answers(&mut self, rig: &Rig) {
        let answered =
            self.awaited.extract_if(.., |(ticket, ..)| matches!(ticket.outcome(), Some(Ok(()))));
        for (_, topic, answer) in answered.collect::<Vec<_>>() {
            match answer {
                Answer::Appended(first, data) => {
                    (first..).zip(data).for_each(|(seq, it)| self.of(topic).learn(seq, &it))
                }
                Answer::Removed(seqs) => self.of(topic).removed.extend(seqs),
                Answer::Settled(seqs) => self.of(topic).settled.extend(seqs),
                Answer::Erased(data) => {
                    self.erased = data;
                    self.check_erased(rig);
                }
            }
        }
    }

    pub fn check_erased(&self, rig: &Rig) {
        if !self.is_harmed && !self.erased.is_empty() {
            let all = String::from_utf8_lossy(&Vec::from_iter(
                rig.disk.files("").into_values().flatten(),
            ))
            .into_owned();
            assert!(
                self.erased.iter().all(|data| !all.contains(data)),
                "an erased record is in a file"
            );
        }
    }

    /// After a restore or the repair of a log, answered removals may be undone.
    pub fn forget_removals(&mut self) {
        self.topics
            .values_mut()
            .for_each(|known| (known.removed, known.settled) = Default::default());
    }
}
