//! Random work by several groups on one capped log, held to a plain model through reopenings.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use topics_protocol::{Durability, Seq, Start};
use topics_store::{Clock, Configure, Pool, Remove, Settle};

use crate::against_model::seeded;
use crate::groups::join;
use crate::queues::claim;
use crate::rig::{Rig, config};

/// The last one never reads.
const GROUPS: [&str; 4] = ["a", "b", "c", "absent"];
const CAP: usize = 20;
const LEASE_MS: u64 = 100;

#[derive(Clone, Debug)]
enum Step {
    Append(usize),
    Claim(usize, u64),
    Settle(usize, Settle, Vec<Index>),
    Commit(usize, Index),
    Seek(usize, Index),
    Delete(Index),
    /// Looking settles what is owed, so it is a step of its own.
    Look,
    Price(u64),
    Wait(i64),
    Flush,
    Crash,
}

fn steps() -> impl Strategy<Value = Step> {
    let how = select(&[Settle::Ack, Settle::Ack, Settle::Ack, Settle::Nack { delay_ms: 0 }][..]);
    prop_oneof![
        12 => (1..9usize).prop_map(Step::Append),
        6 => (0..3usize, 1..9u64).prop_map(|(group, max)| Step::Claim(group, max)),
        6 => (0..3usize, how, collection::vec(any::<Index>(), 1..9)).prop_map(|(a, b, c)| Step::Settle(a, b, c)),
        2 => (1..3usize, any::<Index>()).prop_map(|(group, seq)| Step::Commit(group, seq)),
        1 => (1..3usize, any::<Index>()).prop_map(|(group, seq)| Step::Seek(group, seq)),
        2 => any::<Index>().prop_map(Step::Delete),
        3 => Just(Step::Look),
        1 => (1..CAP as u64).prop_map(Step::Price),
        2 => (1..150i64).prop_map(Step::Wait),
        2 => Just(Step::Flush),
        1 => Just(Step::Crash),
    ]
}

/// A tombstone's first and last seq, and its estimate.
pub type Told = (u64, u64, u64);

#[derive(Default)]
struct Group {
    /// The live records that it has not settled. A pending one has the time when it falls due.
    open: BTreeMap<u64, Option<u64>>,
    held: BTreeSet<u64>,
    untold: BTreeSet<u64>,
    lost: u64,
    /// The last tombstone, until the worker's next request; and whether a crash has come in between.
    unconfirmed: Option<(Told, bool)>,
    /// After a seek or commit into lost history, a tombstone is as any reader's: safe, but not exact.
    inexact: bool,
}

struct Pair {
    rig: Rig,
    live: BTreeSet<u64>,
    evicted: BTreeSet<u64>,
    head: u64,
    groups: [Group; 4],
}

fn pool(group: usize) -> Pool<'static> {
    Pool { topic: "t", group: Some(GROUPS[group]) }
}

impl Pair {
    fn run(&mut self, step: Step) {
        let (store, head) = (&self.rig.store, self.head);
        let seq = |index: Index| head.saturating_sub(index.index(2 * CAP) as u64);
        match step {
            Step::Append(count) => self.append(count),
            Step::Claim(group, max) => self.claim(group, max),
            Step::Settle(group, how, picks) => self.settle(group, how, &picks),
            Step::Commit(group, index) => {
                let _due = store.use_group("t", GROUPS[group], Seq(seq(index)), true).unwrap();
                let group = &mut self.groups[group];
                group.inexact |= group.untold.first().is_some_and(|first| *first <= seq(index));
                group.open.retain(|open, _| *open > seq(index));
                group.untold.retain(|lost| *lost > seq(index));
                group.unconfirmed.take_if(|(told, _)| told.1 <= seq(index));
            }
            Step::Seek(group, index) => {
                let _due =
                    store.seek_group("t", GROUPS[group], Start::Above(Seq(seq(index)))).unwrap();
                let group = &mut self.groups[group];
                group.open = self.live.range(seq(index) + 1..).map(|seq| (*seq, None)).collect();
                group.untold = self.evicted.range(seq(index) + 1..).copied().collect();
                (group.held, group.inexact, group.unconfirmed) = (BTreeSet::new(), true, None);
            }
            Step::Delete(index) => {
                let (mut remove, above) = (Remove::default(), seq(index));
                (remove.above, remove.below) = (Seq(above), Some(Seq(above + 3)));
                let _removed = store.remove("t", &remove).unwrap();
                self.live.retain(|seq| !(above + 1..above + 3).contains(seq));
                self.groups
                    .iter_mut()
                    .for_each(|it| it.open.retain(|seq, _| self.live.contains(seq)));
            }
            Step::Look => self.look(),
            Step::Price(cap) => self.price(cap),
            Step::Wait(ms) => self.rig.clock.advance(ms),
            Step::Flush => store.flush().unwrap(),
            Step::Crash => {
                self.rig.cut_power();
                for group in &mut self.groups {
                    group.held.clear();
                    group.unconfirmed.iter_mut().for_each(|(_, has_crashed)| *has_crashed = true);
                    group.open.values_mut().flatten().for_each(|due_ms| *due_ms = 0);
                }
            }
        }
        self.rig.store.topic("t");
        self.rig.store.commit().unwrap();
    }

    fn append(&mut self, count: usize) {
        self.rig.append("t", count);
        for seq in (self.head + 1..).take(count) {
            self.live.insert(seq);
            self.groups.iter_mut().for_each(|group| _ = group.open.insert(seq, None));
        }
        self.head += count as u64;
        while self.live.len() > CAP {
            let seq = self.live.pop_first().unwrap();
            self.evicted.insert(seq);
            for group in self.groups.iter_mut().filter(|group| group.open.contains_key(&seq)) {
                group.open.remove(&seq);
                group.untold.insert(seq);
                group.lost += 1;
            }
        }
    }

    fn claim(&mut self, number: usize, max: u64) {
        let (now, (got, claimed)) =
            (self.rig.clock.now_ms(), claim(&self.rig, pool(number), "w", max));
        let group = &mut self.groups[number];
        let due =
            group.open.iter().filter(|(_, due_ms)| **due_ms <= Some(now)).map(|(seq, _)| *seq);
        let expected = Vec::from_iter(due.take(max as usize));
        assert_eq!(Vec::from_iter(got.iter().map(|it| it.seq.0)), expected);
        group.open.extend(expected.iter().map(|seq| (*seq, Some(now + LEASE_MS))));
        group.held.extend(expected);

        let told = claimed.tombstone.map(|it| (it.gap_from.0, it.gap_to.0, it.missed_estimate));
        let earlier = std::mem::replace(&mut group.unconfirmed, told.map(|told| (told, false)));
        if let Some((again, true)) = earlier {
            return assert_eq!(told, Some(again));
        }
        let lost = std::mem::take(&mut group.untold);
        let exact = lost.first().zip(lost.last()).map(|(from, to)| (*from, *to, lost.len() as u64));
        match (told, exact) {
            (Some(told), Some(exact)) if group.inexact => {
                assert!(told.0 <= exact.0 && told.1 == exact.1)
            }
            _ => assert_eq!(told, exact),
        }
        group.inexact = false;
    }

    fn settle(&mut self, number: usize, how: Settle, picks: &[Index]) {
        let group = &mut self.groups[number];
        let held = Vec::from_iter(group.held.iter().copied());
        let picked =
            BTreeSet::from_iter(picks.iter().filter(|_| !held.is_empty()).map(|it| *it.get(&held)));
        let seqs = Vec::from_iter(picked.iter().map(|seq| (Seq(*seq), None)));
        let done = self.rig.store.settle(pool(number), "w", &seqs, how).unwrap().done;
        assert!(
            done.iter()
                .map(|seq| seq.0)
                .eq(picked.iter().copied().filter(|it| group.open.contains_key(it)))
        );
        group.held.retain(|seq| !picked.contains(seq));
        group.unconfirmed.take_if(|(_, has_crashed)| !*has_crashed);
        for Seq(seq) in done {
            match how {
                Settle::Ack => group.open.remove(&seq),
                _ => group.open.insert(seq, Some(0)),
            };
        }
    }

    fn look(&self) {
        for (name, group) in GROUPS.iter().zip(&self.groups) {
            let state = self.rig.store.group("t", name).unwrap();
            let pending = group.open.values().flatten().count() as u64;
            assert_eq!(
                (state.lag, state.pending, state.lost_records),
                (group.open.len() as u64, pending, group.lost)
            );
            // The cursor is below all that is open or untold, and only dead seqs lie between.
            let first =
                group.open.keys().chain(&group.untold).min().map_or(self.head + 1, |it| *it);
            assert!(state.cursor.0 < first, "{name} is at {}, past {first}", state.cursor);
            assert_eq!(self.live.range(state.cursor.0 + 1..first).next(), None);
        }
        let absent = &self.groups[3];
        assert_eq!(self.rig.store.group("t", "absent").unwrap().gaps, absent.lost.min(1));
    }

    fn price(&self, cap: u64) {
        let mut change = Configure::to(config(Durability::Fsync, |it| it.cap_records = cap));
        change.dry_run = true;
        let dropped = BTreeSet::from_iter(self.live.iter().rev().skip(cap as usize));
        let unread = GROUPS.iter().zip(&self.groups).map(|(name, group)| {
            (name.to_string(), group.open.keys().filter(|seq| dropped.contains(seq)).count() as u64)
        });
        let priced = self.rig.store.configure("t", change).unwrap().would_drop.unread;
        assert_eq!(priced, unread.filter(|(_, count)| *count > 0).collect());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn groups_answer_as_the_model_does(steps in collection::vec(steps(), 1..200)) {
        let rig = Rig::new();
        rig.put("t", config(Durability::Fsync, |it| (it.cap_records, it.lease_ms) = (CAP as u64, LEASE_MS)));
        GROUPS.iter().for_each(|group| _ = join(&rig, "t", group));
        let (live, evicted, groups) = Default::default();
        let mut pair = Pair { rig, live, evicted, head: 0, groups };
        steps.into_iter().chain([Step::Look, Step::Claim(3, 1)]).for_each(|step| pair.run(step));
    }
}
