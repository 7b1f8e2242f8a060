//! The power goes at any point of any step, recovery included, and takes a random part of what
//! was not synced. What survives is not exact, so this checks the promises instead of a model.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection;
use proptest::prelude::*;
use proptest::sample::select;
use topics_protocol::{Durability, Reason};
use topics_store::{Append, Appended, Configure, Gap, Ticket};

use crate::against_model::{CLASSES, seeded};
use crate::rig::{Content, Rig, batch, config, tagged};

const CAP: u64 = 40;

#[derive(Clone, Debug)]
enum Step {
    Append(usize, usize),
    SetClass(usize, Durability),
    /// Deletes the records whose number leaves this remainder by five.
    Remove(usize, u64),
    Erase,
    Read(usize),
    Forward,
    Write,
    Commit,
    Flush,
    Rewrite,
    Idle,
    /// The disk takes this many more changes.
    Fail(u64),
    Kill,
    /// The second number lets recovery itself get that far before the power goes again.
    Cut(u64, u64),
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        20 => (0..4usize, 1..12usize).prop_map(|(topic, count)| Step::Append(topic, count)),
        2 => select(CLASSES).prop_map(|class| Step::SetClass(0, class)),
        3 => (0..4usize, 0..5u64).prop_map(|(topic, kind)| Step::Remove(topic, kind)),
        1 => Just(Step::Erase),
        3 => (0..4usize).prop_map(Step::Read),
        5 => Just(Step::Forward),
        5 => Just(Step::Write),
        5 => Just(Step::Commit),
        6 => Just(Step::Flush),
        2 => Just(Step::Rewrite),
        1 => Just(Step::Idle),
        2 => (0..20u64).prop_map(Step::Fail),
        1 => Just(Step::Kill),
        3 => (any::<u64>(), 0..12u64).prop_map(|(seed, changes)| Step::Cut(seed, changes)),
    ]
}

/// What has left the process about one topic.
#[derive(Default)]
struct Known {
    records: BTreeMap<u64, String>,
    highest: u64,
    in_flight: Vec<(Appended, Vec<Content>)>,
    /// Seqs that a delete chose. They may be gone, and must be once it has been answered.
    chosen: BTreeSet<u64>,
    deleting: Vec<(Ticket, Vec<u64>)>,
    deleted: BTreeSet<u64>,
}

impl Known {
    fn learn(&mut self, seq: u64, data: &str) {
        let first = self.records.entry(seq).or_insert_with(|| data.to_owned());
        assert_eq!(first, data, "seq {seq} was issued twice");
        self.highest = self.highest.max(seq);
    }
}

/// Topic n is in class n, except that topic 0 changes class.
struct Run {
    rig: Rig,
    known: [Known; 4],
    written: u64,
}

fn capped(class: Durability) -> Configure {
    Configure::to(config(class, |config| config.cap_records = CAP))
}

impl Run {
    fn step(&mut self, step: Step) {
        let store = &self.rig.store;
        match step {
            Step::Append(topic, count) => self.append(topic, count),
            Step::SetClass(topic, class) => _ = store.configure(&topic.to_string(), capped(class)),
            Step::Remove(topic, kind) => self.remove(topic, &kind.to_string()),
            Step::Erase => _ = store.erase(),
            Step::Read(topic) => self.audit(topic),
            Step::Forward => _ = store.forward(),
            Step::Write => _ = store.write_log(),
            Step::Commit => _ = store.commit(),
            Step::Flush => _ = store.flush(),
            Step::Rewrite => _ = store.rewrite(),
            Step::Idle => {
                self.rig.clock.advance(60_000);
                store.sweep();
            }
            Step::Fail(changes) => self.rig.disk.fail_after(Some(changes)),
            Step::Kill => self.recover(),
            Step::Cut(mut seed, changes) => {
                let mut pick = |choices| {
                    seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    (seed >> 33) as usize % choices
                };
                self.rig.disk.cut_power(&mut pick);
                self.rig.disk.fail_after(Some(changes));
                let _ = self.rig.reopen();
                self.rig.disk.cut_power(&mut pick);
                self.recover();
            }
        }
        for known in &mut self.known {
            let answered = known
                .deleting
                .extract_if(.., |(ticket, _)| matches!(ticket.outcome(), Some(Ok(()))));
            known.deleted.extend(answered.flat_map(|(_, seqs)| seqs));
            let acknowledged =
                |(done, _): &mut (Appended, _)| matches!(done.ticket.outcome(), Some(Ok(())));
            for (done, contents) in known.in_flight.extract_if(.., acknowledged).collect::<Vec<_>>()
            {
                (done.first_seq.0..).zip(contents).for_each(|(seq, it)| known.learn(seq, &it.data));
            }
        }
    }

    fn append(&mut self, topic: usize, count: usize) {
        let unique = |_| {
            self.written += 1;
            let tag = Some((self.written % 5).to_string());
            Content { data: format!("{:040}", self.written), tag, ..Content::default() }
        };
        let contents: Vec<_> = (0..count).map(unique).collect();
        if let Ok(done) = self.rig.store.append(&topic.to_string(), Append::of(&batch(&contents))) {
            assert!(done.first_seq.0 > self.known[topic].highest, "a seq is issued again");
            self.known[topic].in_flight.push((done, contents));
        }
    }

    fn remove(&mut self, topic: usize, tag: &str) {
        let (name, known) = (topic.to_string(), &mut self.known[topic]);
        let records = self.rig.read_all(&name, 0).records.into_iter();
        let seqs = Vec::from_iter(
            records.filter(|it| it.content.tag.as_deref() == Some(tag)).map(|it| it.seq),
        );
        if let Ok(done) = self.rig.store.remove(&name, &tagged(tag)) {
            assert_eq!(done.records, seqs.len() as u64);
            known.chosen.extend(&seqs);
            known.deleting.push((done.ticket, seqs));
        }
    }

    fn recover(&mut self) {
        self.rig.disk.fail_after(None);
        self.rig.reopen().unwrap();
        for topic in 0..4 {
            self.known[topic].in_flight.clear();
            self.known[topic].deleting.clear();
            self.audit(topic);
        }
    }

    /// Every seq that was ever told of is delivered unchanged, tombstoned, or was deleted.
    fn audit(&mut self, topic: usize) {
        let (name, known) = (topic.to_string(), &mut self.known[topic]);
        let (told, state) = (self.rig.read_all(&name, 0), self.rig.store.topic(&name).unwrap());
        let head = state.head_seq.0;
        let mut ranges: Vec<_> = told.gaps.iter().map(|gap| (gap.0, gap.1)).collect();
        ranges.extend(told.records.iter().map(|record| (record.seq, record.seq)));
        ranges.sort_unstable();
        ranges.into_iter().chain([(head + 1, head + 1)]).fold(0, |reached, (from, to)| {
            assert!(from > reached, "topic {topic} tells of seq {from} twice");
            assert!(
                (reached + 1..from).all(|seq| known.chosen.contains(&seq)),
                "a silent hole in {topic}"
            );
            to
        });
        assert!(head >= known.highest, "topic {topic} went back from {} to {head}", known.highest);
        assert!(
            told.records.iter().all(|it| !known.deleted.contains(&it.seq)),
            "a delete came undone"
        );
        let count = told.records.len() as u64;
        assert_eq!((state.count, state.bytes), (count, 40 * count));
        told.records.iter().for_each(|record| known.learn(record.seq, &record.content.data));
        known.highest = head;

        if CLASSES[topic] == Durability::Fsync {
            let gaps = self.rig.store.gaps(&name).unwrap();
            let by_cap = |gap: &Gap| match gap.reason {
                Reason::Cap => gap.gap_to.0 + CAP <= head,
                reason => reason == Reason::SourceTrim,
            };
            assert!(gaps.iter().all(by_cap), "fsync loses only to its cap: {gaps:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_power_cut_loses_anything_silently_or_issues_a_seq_twice(steps in collection::vec(steps(), 1..150)) {
        let mut run = Run { rig: Rig::new(), known: Default::default(), written: 0 };
        for (topic, class) in CLASSES.iter().enumerate() {
            run.rig.put(&topic.to_string(), capped(*class).config);
        }
        for (source, dest) in [("1", "3"), ("2", "0"), ("3", "2")] {
            run.rig.route(source, dest, |_| {});
        }
        steps.into_iter().chain([Step::Cut(0, 0)]).for_each(|step| run.step(step));
    }
}
