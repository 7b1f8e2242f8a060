//! The requests of the simulated takeovers, what their answers have promised, and the audit of that.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use futures::executor::block_on;
use topics_protocol::{Durability, Reason, Seq, TopicType};
use topics_store::archive::Moment;
use topics_store::{
    Append, Claim, Clock, Configure, Read, ReadError, Settle, StorageError, Ticket,
};

use super::engine::{Engine, Node, awaited};
use crate::rig::{Content, Told, batch, config, tagged};

const CAP: u64 = 30;
/// The first two await the archive, and the third does so now and then.
const TOPICS: [&str; 6] = ["paid", "jobs", "shifting", "fsync", "disk", "memory"];

#[derive(Default)]
struct Promised {
    /// Every record that was acknowledged, or shown to a reader.
    records: BTreeMap<u64, String>,
    /// Seqs that a delete or an ack named. They may be gone, and must be once it has been answered.
    chosen: BTreeSet<u64>,
    removed: BTreeSet<u64>,
    /// The highest commit of its group that was answered.
    committed: u64,
}

impl Promised {
    fn learn(&mut self, seq: u64, data: &str) {
        let first = self.records.entry(seq).or_insert_with(|| data.to_owned());
        assert_eq!(first, data, "seq {seq} was issued twice");
    }
}

enum Answer {
    Appended(u64, Vec<Content>),
    Removed(Vec<u64>),
    Committed(u64),
}

pub struct Promises {
    topics: BTreeMap<&'static str, Promised>,
    awaited: Vec<(Ticket, &'static str, Answer)>,
    written: u64,
    declared_ms: u64,
}

fn read_all(engine: &Engine, topic: &str) -> Result<Told, ReadError> {
    let mut read = Read::above(Seq::ZERO);
    let mut told = Told::default();
    loop {
        let (page, records) = engine.page(topic, read)?;
        told.gaps.extend(page.tombstone.map(|gap| (gap.gap_from.0, gap.gap_to.0, gap.reason)));
        told.records.extend(records);
        if page.caught_up() {
            return Ok(told);
        }
        read.cursor = page.next_cursor;
    }
}

impl Promises {
    pub fn declare(engine: &Engine) -> Self {
        engine.declare("paid", awaited(|it| it.cap_records = CAP));
        engine.declare("jobs", awaited(|it| it.kind = TopicType::Queue));
        for (topic, class) in TOPICS[2..].iter().zip([
            Durability::Fsync,
            Durability::Fsync,
            Durability::Disk,
            Durability::Memory,
        ]) {
            engine.declare(topic, config(class, |it| it.cap_records = CAP));
        }
        let topics = TOPICS.map(|topic| (topic, Promised::default())).into();
        Promises { topics, awaited: Vec::new(), written: 0, declared_ms: engine.clock.now_ms() }
    }

    fn of(&mut self, topic: &'static str) -> &mut Promised {
        self.topics.entry(topic).or_default()
    }

    /// Any request may fail, and then promises nothing.
    pub fn request(&mut self, engine: &Engine, rng: &mut Rng) {
        let topic = TOPICS[rng.usize(..TOPICS.len())];
        match rng.u32(..20) {
            ..7 => self.append(engine, topic, rng.usize(1..6)),
            7..11 => self.append(engine, "paid", rng.usize(1..6)),
            11..14 => _ = self.read(engine, topic),
            14 => {
                let shifted = awaited(|it| {
                    it.await_archive = rng.bool();
                    it.cap_records = CAP;
                });
                let _ = engine.store.configure("shifting", Configure::to(shifted));
            }
            15 => self.remove(engine, &rng.u32(..5).to_string()),
            16 => self.commit(engine),
            _ => self.work(engine),
        }
    }

    fn append(&mut self, engine: &Engine, topic: &'static str, count: usize) {
        let unique = |_| {
            self.written += 1;
            Content {
                data: format!("{:040}", self.written),
                tag: Some((self.written % 5).to_string()),
                ..Content::default()
            }
        };
        let contents = Vec::from_iter((0..count).map(unique));
        if let Ok(done) = engine.store.append(topic, Append::of(&batch(&contents))) {
            self.awaited.push((done.ticket, topic, Answer::Appended(done.first_seq.0, contents)));
        }
    }

    fn read(&mut self, engine: &Engine, topic: &'static str) -> Option<Told> {
        match read_all(engine, topic) {
            Ok(told) => {
                told.records.iter().for_each(|it| self.of(topic).learn(it.seq, &it.content.data));
                Some(told)
            }
            Err(ReadError::Storage(StorageError::ArchiveUnavailable(_))) => None,
            // The engine that owns the archive may have cleaned up files that only this one still lists.
            Err(_) if engine.node.bucket.server().owner() != Some(engine.node.bucket.volume) => {
                None
            }
            Err(error) => panic!("{topic}: {error}"),
        }
    }

    fn remove(&mut self, engine: &Engine, tag: &str) {
        let Some(told) = self.read(engine, "paid") else { return };
        let seqs = Vec::from_iter(
            told.records
                .iter()
                .filter(|it| it.content.tag.as_deref() == Some(tag))
                .map(|it| it.seq),
        );
        let mut remove = tagged(tag);
        remove.below = told.records.last().map(|last| Seq(last.seq + 1));
        if !seqs.is_empty()
            && let Ok(done) = engine.store.remove("paid", &remove)
        {
            self.of("paid").chosen.extend(&seqs);
            self.awaited.push((done.ticket, "paid", Answer::Removed(seqs)));
        }
    }

    fn commit(&mut self, engine: &Engine) {
        if let Some(last) = self.read(engine, "paid").and_then(|mut told| told.records.pop())
            && let Ok((_, ticket)) = engine.store.use_group("paid", "g", Seq(last.seq), true)
        {
            self.awaited.push((ticket, "paid", Answer::Committed(last.seq)));
        }
    }

    fn work(&mut self, engine: &Engine) {
        let mut claim = Claim::by("w");
        claim.max = 3;
        claim.lease_ms = Some(100);
        let mut leases = Vec::new();
        let _ = engine.store.claim("jobs", claim, |job, record| {
            self.of("jobs").learn(job.seq.0, str::from_utf8(record.data).unwrap());
            leases.push((job.seq, Some(job.lease_id)));
        });
        if let Ok(acked) = engine.store.settle("jobs", "w", &leases, Settle::Ack) {
            let seqs = Vec::from_iter(acked.done.iter().map(|seq| seq.0));
            self.of("jobs").chosen.extend(&seqs);
            self.awaited.push((acked.ticket, "jobs", Answer::Removed(seqs)));
        }
    }

    pub fn collect_answers(&mut self) {
        let ended =
            Vec::from_iter(self.awaited.extract_if(.., |(ticket, ..)| ticket.outcome().is_some()));
        for (_, topic, answer) in
            ended.into_iter().filter(|(ticket, ..)| matches!(ticket.outcome(), Some(Ok(()))))
        {
            let promised = self.of(topic);
            match answer {
                Answer::Appended(first, contents) => {
                    (first..).zip(contents).for_each(|(seq, it)| promised.learn(seq, &it.data))
                }
                Answer::Removed(seqs) => promised.removed.extend(seqs),
                Answer::Committed(seq) => promised.committed = promised.committed.max(seq),
            }
        }
    }

    /// Every record that any engine has told of is delivered unchanged, is in a tombstone, or was removed on
    /// purpose. On an awaited topic, only its cap makes a gap, and nothing that was answered comes undone.
    pub fn audit(&mut self, engine: &Engine) {
        for topic in TOPICS {
            let told = self.read(engine, topic).unwrap();
            let promised = self.of(topic);
            let delivered = BTreeSet::from_iter(told.records.iter().map(|it| it.seq));
            for seq in promised.records.keys() {
                let is_told = told.gaps.iter().any(|(from, to, _)| (from..=to).contains(&seq));
                assert!(
                    delivered.contains(seq) || is_told || promised.chosen.contains(seq),
                    "{topic} has lost {seq} silently"
                );
            }
            assert!(delivered.is_disjoint(&promised.removed), "{topic}: a removal came undone");
            if TOPICS[..2].contains(&topic) {
                assert!(
                    told.gaps.iter().all(|gap| gap.2 == Reason::Cap),
                    "{topic} has {:?}",
                    told.gaps
                );
            }
        }
        let cursor = engine.store.group("paid", "g").map_or(0, |group| group.cursor.0);
        assert!(cursor >= self.of("paid").committed, "a commit came undone");
        engine.check_against_log();
    }

    /// Any moment within the history can be restored whole.
    pub fn audit_a_restore(&self, blank: &Node, ago_ms: u64) {
        let ts = self.declared_ms.max(blank.clock.now_ms() - ago_ms);
        let directory = blank.directory();
        directory.begin_restore().unwrap();
        let moment =
            block_on(directory.fetch_from_archive(&blank.bucket, Some(ts), &mut |_, _| {}))
                .unwrap();
        assert!(matches!(moment, Moment::Fetched { .. }), "{moment:?} for {ts}");
        blank.clock.advance(2);
        assert!(directory.finish_restore(false, &mut |_, _| {}).unwrap().findings.is_empty());
    }
}
