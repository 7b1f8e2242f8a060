//! Random work on a queue with a dead letter, held to a plain model through reopenings.

use std::collections::BTreeMap;

use proptest::collection;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use topics_protocol::{Discard, Durability, LeaseId, QueueState, Seq};
use topics_store::{Clock, Delivery, Remove, Settle};

use crate::against_model::seeded;
use crate::group_model::Told;
use crate::queues::{claim, queue};
use crate::rig::{Rig, config};

const NODES: &[&str] = &["a", "b"];
const CAP: usize = 25;
const DEAD_CAP: usize = 6;
const MAX_DELIVERIES: u64 = 2;
const LEASE_MS: u64 = 100;

#[derive(Clone, Debug)]
enum Step {
    Append(usize),
    Claim(&'static str, u64),
    /// On some earlier deliveries, naming their leases or not.
    Settle(Settle, Vec<Index>, &'static str, bool),
    Delete(Index),
    EmptyDeadLetter,
    Wait(i64),
    Flush,
    Rewrite,
    Crash,
}

fn steps() -> impl Strategy<Value = Step> {
    let how = select(
        &[
            Settle::Ack,
            Settle::Ack,
            Settle::Nack { delay_ms: 0 },
            Settle::Nack { delay_ms: 70 },
            Settle::Release { delay_ms: 0 },
            Settle::Abandon,
            Settle::Extend { lease_ms: 300 },
        ][..],
    );
    prop_oneof![
        6 => (1..9usize).prop_map(Step::Append),
        9 => (select(NODES), 1..7u64).prop_map(|(node, max)| Step::Claim(node, max)),
        9 => (how, collection::vec(any::<Index>(), 1..6), select(NODES), any::<bool>())
            .prop_map(|(how, picks, node, fenced)| Step::Settle(how, picks, node, fenced)),
        1 => any::<Index>().prop_map(Step::Delete),
        1 => Just(Step::EmptyDeadLetter),
        5 => prop_oneof![9 => 1..120i64, 1 => Just(1000)].prop_map(Step::Wait),
        3 => Just(Step::Flush),
        1 => Just(Step::Rewrite),
        2 => Just(Step::Crash),
    ]
}

#[derive(Default)]
struct Job {
    deliveries: u64,
    due_ms: u64,
    holder: Option<(&'static str, LeaseId)>,
    /// Seen by a claim while the dead letter was full.
    parked: bool,
}

struct Pair {
    rig: Rig,
    leases_durable: bool,
    jobs: BTreeMap<u64, Job>,
    head: u64,
    /// Evicted, and not yet reported by a claim.
    lost: Vec<u64>,
    /// Tombstones whose node has made no request since. A crash forgets who that was.
    unconfirmed: Vec<(Option<&'static str>, Told)>,
    dead: Vec<(u64, u64)>,
    dead_lettered: u64,
    issued: Vec<Delivery>,
}

impl Pair {
    fn run(&mut self, step: Step) {
        let store = &self.rig.store;
        match step {
            Step::Append(count) => {
                self.rig.append("q", count);
                self.jobs.extend((self.head + 1..).take(count).map(|seq| (seq, Job::default())));
                self.head += count as u64;
                while self.jobs.len() > CAP {
                    self.lost.extend(self.jobs.pop_first().map(|(seq, _)| seq));
                }
            }
            Step::Claim(node, max) => self.claim(node, max),
            Step::Settle(how, picks, node, fenced) => self.settle(how, &picks, node, fenced),
            Step::Delete(index) => {
                let (mut remove, above) =
                    (Remove::default(), index.index(self.head as usize + 1) as u64);
                (remove.above, remove.below) = (Seq(above), Some(Seq(above + 3)));
                let _removed = store.remove("q", &remove).unwrap();
                self.jobs.retain(|seq, _| !(above + 1..above + 3).contains(seq));
            }
            Step::EmptyDeadLetter => {
                self.check_dead_letters();
                let _removed = store.remove("dead", &Remove::default()).unwrap();
                self.dead.clear();
            }
            Step::Wait(ms) => self.rig.clock.advance(ms),
            Step::Flush => store.flush().unwrap(),
            Step::Rewrite => _ = store.rewrite().unwrap(),
            Step::Crash => {
                self.rig.cut_power();
                self.jobs.values_mut().for_each(|job| job.parked = false);
                self.unconfirmed.iter_mut().for_each(|(node, _)| *node = None);
                let revoked = self
                    .jobs
                    .values_mut()
                    .filter(|job| job.holder.is_some() && !self.leases_durable);
                revoked.for_each(|job| (job.holder, job.due_ms) = (None, 0));
            }
        }
        let now = self.rig.clock.now_ms();
        self.rig.store.topic("q");
        self.rig.store.commit().unwrap();
        let count = |wanted: &dyn Fn(&Job) -> bool| {
            self.jobs.values().filter(|job| wanted(job)).count() as u64
        };
        let (ready, in_flight) = (
            count(&|job| job.due_ms <= now && !job.parked),
            count(&|job| job.due_ms > now && job.holder.is_some()),
        );
        let state = self.rig.store.topic("q").unwrap();
        assert_eq!(
            state.queue,
            Some(QueueState { ready, in_flight, dead_lettered: self.dead_lettered })
        );
        assert_eq!((state.count, state.bytes), (count(&|_| true), 100 * count(&|_| true)));
    }

    fn claim(&mut self, node: &'static str, max: u64) {
        let (now, (got, claimed)) = (self.rig.clock.now_ms(), claim(&self.rig, "q", node, max));
        // Jobs are first handed out in order, so lapsed ones are always below fresh ones.
        let mut due = Vec::from_iter(
            self.jobs.iter().filter(|(_, job)| job.due_ms <= now).map(|(seq, _)| *seq),
        );
        due.sort_by_key(|seq| !self.jobs[seq].parked);
        let (mut expected, dead_before) = (Vec::new(), self.dead.len());
        let mut is_full = false;
        for seq in due {
            let job = self.jobs.get_mut(&seq).unwrap();
            let is_alone =
                job.deliveries + 1 == MAX_DELIVERIES && (job.holder.is_some() || job.due_ms == 0);
            if is_full || is_alone && !expected.is_empty() {
                break;
            } else if job.deliveries < MAX_DELIVERIES {
                let lease =
                    got.get(expected.len()).map_or(LeaseId(0), |delivery| delivery.lease_id);
                assert!(self.issued.iter().all(|earlier| earlier.lease_id != lease));
                *job = Job {
                    deliveries: job.deliveries + 1,
                    due_ms: now + LEASE_MS,
                    holder: Some((node, lease)),
                    parked: false,
                };
                expected.push((seq, job.deliveries, job.due_ms));
                is_full = is_alone || expected.len() as u64 == max;
            } else if self.dead.len() < DEAD_CAP {
                self.dead.push((seq, job.deliveries));
                self.dead_lettered += 1;
                self.jobs.remove(&seq);
            } else {
                job.parked = true;
            }
        }
        self.dead[dead_before..].sort_unstable();
        assert_eq!(
            Vec::from_iter(got.iter().map(|it| (it.seq.0, it.deliveries, it.deadline_ms))),
            expected
        );
        let told = claimed.tombstone.map(|it| (it.gap_from.0, it.gap_to.0, it.missed_estimate));
        assert_eq!(told, self.tombstone_for(node));
        self.issued.extend(got);
    }

    fn tombstone_for(&mut self, node: &'static str) -> Option<Told> {
        self.unconfirmed.retain(|(told, _)| *told != Some(node));
        if let Some((told, gap)) = self.unconfirmed.iter_mut().find(|(told, _)| told.is_none()) {
            *told = Some(node);
            return Some(*gap);
        }
        let lost = std::mem::take(&mut self.lost);
        let gap = (*lost.first()?, *lost.last()?, lost.len() as u64);
        self.unconfirmed.push((Some(node), gap));
        Some(gap)
    }

    fn settle(&mut self, how: Settle, picks: &[Index], node: &str, fenced: bool) {
        let (now, recent) =
            (self.rig.clock.now_ms(), &self.issued[self.issued.len().saturating_sub(12)..]);
        let picked = picks.iter().filter(|_| !recent.is_empty()).map(|pick| pick.get(recent));
        let seqs = Vec::from_iter(picked.map(|it| (it.seq, fenced.then_some(it.lease_id))));
        let settled = self.rig.store.settle("q", node, &seqs, how).unwrap();
        self.unconfirmed.retain(|(told, _)| *told != Some(node));

        let holds = |(seq, lease): &&(Seq, Option<LeaseId>)| {
            let holder = self.jobs.get(&seq.0).and_then(|job| job.holder);
            holder
                .is_some_and(|(holder, id)| holder == node && lease.is_none_or(|lease| lease == id))
        };
        let mut done = Vec::from_iter(seqs.iter().filter(holds).map(|(seq, _)| *seq));
        done.sort();
        done.dedup();
        assert_eq!((&settled.done, settled.skipped.len()), (&done, seqs.len() - done.len()));
        for seq in done {
            let job = self.jobs.get_mut(&seq.0).unwrap();
            job.parked = false;
            match how {
                Settle::Nack { delay_ms } => (job.due_ms, job.holder) = (now + delay_ms, None),
                Settle::Extend { lease_ms } => job.due_ms = now + lease_ms,
                Settle::Abandon => (job.due_ms, job.holder) = (0, None),
                Settle::Release { .. } => {
                    *job = Job { deliveries: job.deliveries - 1, ..Job::default() }
                }
                _ => _ = self.jobs.remove(&seq.0),
            }
        }
    }

    fn check_dead_letters(&self) {
        let meta = |(seq, deliveries): &(u64, u64)| {
            format!(
                r#"{{"$dead_letter_deliveries":"{deliveries}","$dead_letter_from":"q","$dead_letter_src_seq":"{seq}"}}"#
            )
        };
        let stored = self.rig.read_all("dead", 0).records.into_iter().map(|it| it.content.meta);
        assert_eq!(Vec::from_iter(stored), Vec::from_iter(self.dead.iter().map(meta)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_queue_answers_as_the_model_does(leases_durable: bool, steps in collection::vec(steps(), 1..200)) {
        let rig = Rig::new();
        rig.put("dead", config(Durability::Fsync, |it| (it.cap_records, it.discard) = (DEAD_CAP as u64, Discard::Reject)));
        rig.put("q", queue(Durability::Fsync, |it| {
            (it.cap_records, it.lease_ms, it.leases_durable) = (CAP as u64, LEASE_MS, leases_durable);
            (it.max_deliveries, it.dead_letter) = (MAX_DELIVERIES, Some("dead".into()));
        }));
        let (jobs, lost, unconfirmed, dead, issued) = Default::default();
        let mut pair = Pair { rig, leases_durable, jobs, head: 0, lost, unconfirmed, dead, dead_lettered: 0, issued };
        steps.into_iter().for_each(|step| pair.run(step));
        pair.check_dead_letters();
        let readable = pair.rig.read_all("q", 0).records.into_iter().map(|record| record.seq);
        assert_eq!(Vec::from_iter(readable), Vec::from_iter(pair.jobs.into_keys()));
    }
}
