//! Random work on queues and groups that are `ordered` or `fair`, with scheduled jobs and backoffs, held to a
//! plain model through reopenings. The model says which jobs a claim may get, and that it gets one if it may.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use topics_protocol::{Durability, Seq, TopicType};
use topics_store::{Append, Batch, Claim, Clock, Due, Pool, Record, Settle, Settlement};

use crate::groups::join;
use crate::rig::{Rig, config, tagged};

const CAP: usize = 60;
const LEASE_MS: u64 = 200;
const BACKOFF_MS: u64 = 80;
const TAGS: [Option<&str>; 7] =
    [Some("a:1"), Some("a:1"), Some("a:2"), Some("a"), Some("b:1"), Some("c"), None];

#[derive(Debug, Default)]
struct Job {
    tag: Option<&'static str>,
    deliveries: u64,
    /// It may not go out before the first of these, and must be able to from the second on.
    due_ms: (u64, u64),
    is_held: bool,
    deadline_ms: u64,
    reason: Option<String>,
}

impl Job {
    fn tenant(&self) -> Option<&'static str> {
        self.tag.and_then(|tag| tag.split(':').next())
    }

    fn back_off(&mut self, from_ms: u64) {
        let delay_ms = BACKOFF_MS << (self.deliveries - 1).min(2);
        self.due_ms = (from_ms + delay_ms, from_ms + delay_ms * 5 / 4);
    }
}

struct Pair {
    rig: Rig,
    rng: Rng,
    pool: Pool<'static>,
    ordered: bool,
    fair: bool,
    /// Whether it has too little memory to look at every job, and so promises only safety.
    is_cramped: bool,
    /// The tag of each live record. A queue's go when they are acked.
    live: BTreeMap<u64, Option<&'static str>>,
    jobs: BTreeMap<u64, Job>,
    lost: u64,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let [ordered, fair, is_group, is_cramped] = [1, 2, 4, 8].map(|bit| seed & bit > 0);
        let rig =
            Rig::with(|options| options.lookahead_bytes = if is_cramped { 0 } else { 1 << 20 });
        rig.put(
            "t",
            config(Durability::Fsync, |it| {
                it.kind = if is_group { TopicType::Log } else { TopicType::Queue };
                (it.ordered, it.fair, it.cap_records, it.lease_ms) =
                    (ordered, fair, CAP as u64, LEASE_MS);
                (it.backoff_ms, it.max_backoff_ms) = (BACKOFF_MS, 5 * BACKOFF_MS);
            }),
        );
        let pool = if is_group { join(&rig, "t", "g") } else { "t".into() };
        let (live, jobs) = Default::default();
        Pair {
            rig,
            rng: Rng::with_seed(seed),
            pool,
            ordered,
            fair,
            is_cramped,
            live,
            jobs,
            lost: 0,
        }
    }

    fn step(&mut self) {
        match self.rng.u32(..40) {
            ..8 => self.append(),
            8..18 => self.claim(),
            18..28 => self.settle(),
            28 => {
                let _removed = self.rig.store.remove("t", &tagged("a:2")).unwrap();
                self.live.retain(|_, tag| *tag != Some("a:2"));
                self.jobs.retain(|_, job| job.tag != Some("a:2"));
            }
            29..34 => self.rig.clock.advance(self.rng.i64(1..150)),
            34..36 => self.rig.store.flush().unwrap(),
            36 => _ = self.rig.store.rewrite().unwrap(),
            37 => self.rig.store.sweep(),
            38 => self.rig.check_against_log(),
            _ => {
                self.rig.cut_power();
                let now_ms = self.rig.clock.now_ms();
                for job in
                    self.jobs.values_mut().filter(|job| job.is_held && job.deadline_ms > now_ms)
                {
                    (job.is_held, job.due_ms) = (false, (0, 0));
                }
            }
        }
        let open = self.rig.store.unfinished_jobs(self.pool).unwrap();
        assert_eq!(open, Vec::from_iter(self.jobs.keys().map(|seq| Seq(*seq))));
        self.rig.store.commit().unwrap();
        if let Some(group) = self.pool.group {
            let state = self.rig.store.group("t", group).unwrap();
            assert_eq!((state.lag, state.lost_records), (open.len() as u64, self.lost));
        }
    }

    fn append(&mut self) {
        let now_ms = self.rig.clock.now_ms();
        let (mut batch, mut jobs) = (Batch::default(), Vec::new());
        for _ in 0..self.rng.usize(1..12) {
            let tag = TAGS[self.rng.usize(..TAGS.len())];
            let record = Record {
                data: b"12345678901234567890",
                tag: tag.map(str::as_bytes),
                ..Record::default()
            };
            let delay_ms = if self.pool.group.is_none() && self.rng.bool() {
                self.rng.u64(..8) * 90
            } else {
                0
            };
            match delay_ms {
                0 => batch.push(record),
                _ if self.rng.bool() => batch.push_scheduled(record, Due::After(delay_ms)),
                _ => batch.push_scheduled(record, Due::At(now_ms + delay_ms)),
            }
            jobs.push(Job {
                tag,
                due_ms: (now_ms + delay_ms, now_ms + delay_ms),
                ..Job::default()
            });
        }
        let first = self.rig.store.append("t", Append::of(&batch)).unwrap().first_seq;
        self.rig.store.commit().unwrap();
        for (seq, job) in (first.0..).zip(jobs) {
            self.live.insert(seq, job.tag);
            self.jobs.insert(seq, job);
        }
        while self.live.len() > CAP {
            let (seq, _) = self.live.pop_first().unwrap();
            self.lost += u64::from(self.jobs.remove(&seq).is_some());
        }
    }

    /// The jobs that one claim could get, by the earliest or by the latest that a retry may be due.
    fn claimable(&self, due_ms: fn(&Job) -> u64) -> BTreeSet<u64> {
        let now_ms = self.rig.clock.now_ms();
        let mut closed = BTreeSet::from_iter(
            self.jobs.values().filter(|job| job.deliveries > 0).filter_map(|job| job.tag),
        );
        let due = self.jobs.iter().filter(|(_, job)| due_ms(job) <= now_ms);
        let open = due.filter(|(_, job)| {
            !self.ordered || job.deliveries > 0 || job.tag.is_none_or(|tag| closed.insert(tag))
        });
        open.map(|(seq, _)| *seq).collect()
    }

    fn claim(&mut self) {
        let now_ms = self.rig.clock.now_ms();
        let (allowed, owed) =
            (self.claimable(|job| job.due_ms.0), self.claimable(|job| job.due_ms.1));
        let (mut claim, mut got) = (Claim::by("w"), BTreeSet::new());
        claim.max = self.rng.u64(1..7);
        let is_cut_short = self.rng.u32(..6) == 0;
        claim.max_bytes = if is_cut_short { 40 } else { u64::MAX };
        let claimed = self.rig.store.claim_with_errors(self.pool, claim, |delivery, _, reason| {
            let job = &self.jobs[&delivery.seq.0];
            assert_eq!((delivery.deliveries, reason), (job.deliveries + 1, job.reason.as_deref()));
            got.insert(delivery.seq.0);
        });
        let claimed = claimed.unwrap();
        assert!(got.is_subset(&allowed), "{got:?} are not all among {allowed:?}");
        let may_be_blind =
            self.is_cramped && self.ordered && self.jobs.values().any(|job| job.deliveries > 0);
        assert!(!got.is_empty() || owed.is_empty() || may_be_blind, "it got none of {owed:?}");
        // A worker that waits must neither spin nor oversleep.
        assert!(!got.is_empty() || !claimed.may_get_more);
        let next_ms =
            self.jobs.values().map(|job| job.due_ms.1).filter(|due_ms| *due_ms > now_ms).min();
        assert!(!got.is_empty() || next_ms.is_none_or(|ms| claimed.next_due_in.unwrap().as_millis() as u64 <= ms - now_ms));
        if !self.is_cramped && !is_cut_short {
            self.check_choice(&got, &owed);
        }
        for seq in got {
            let job = self.jobs.get_mut(&seq).unwrap();
            (job.deliveries, job.is_held) = (job.deliveries + 1, true);
            job.deadline_ms = now_ms + LEASE_MS;
            job.back_off(job.deadline_ms);
        }
        if self.pool.group.is_none() {
            let scheduled =
                self.jobs.iter().filter(|(_, job)| job.deliveries == 0 && job.due_ms.0 > now_ms);
            let scheduled = Vec::from_iter(scheduled.map(|(seq, job)| (*seq, job.due_ms.0)));
            assert_eq!(self.rig.store.topic("t").unwrap().scheduled, scheduled.len() as u64);
            let listed =
                self.rig.store.pending_in_queue("t", Seq::ZERO, usize::MAX).unwrap().into_iter();
            assert_eq!(
                Vec::from_iter(
                    listed.filter(|it| it.deliveries == 0).map(|it| (it.seq.0, it.deadline))
                ),
                scheduled
            );
        }
    }

    /// No new job that was left is older than one of its tenant that went, or has a tenant that is two turns behind.
    fn check_choice(&self, got: &BTreeSet<u64>, owed: &BTreeSet<u64>) {
        let is_new = |seq: &&u64| self.jobs[*seq].deliveries == 0;
        let tenant = |seq: &u64| self.jobs[seq].tenant().filter(|_| self.fair);
        let turns = |seq| got.iter().filter(is_new).filter(|it| tenant(it) == tenant(seq)).count();
        for left in owed.difference(got).filter(is_new) {
            for went in got.iter().filter(is_new) {
                assert!(tenant(went) != tenant(left) || went < left, "{went} overtook {left}");
                assert!(turns(went) <= turns(left) + 1, "{left} had no turn in {got:?}");
            }
        }
    }

    fn settle(&mut self) {
        let now_ms = self.rig.clock.now_ms();
        let held = self.jobs.iter().filter(|(_, job)| job.is_held && self.rng.bool());
        let seqs = Vec::from_iter(held.map(|(seq, _)| (Seq(*seq), None)));
        let how = [Settle::Ack, Settle::Ack, Settle::Retry, Settle::Nack { delay_ms: 30 }]
            [self.rng.usize(..4)];
        let reason =
            (!matches!(how, Settle::Ack) && self.rng.bool()).then(|| format!("failed at {now_ms}"));
        let mut settlement = Settlement::new("w", &seqs, how);
        settlement.reason = reason.as_deref();
        assert_eq!(self.rig.store.settle_with(self.pool, settlement).unwrap().skipped, []);
        for (Seq(seq), _) in seqs {
            let job = self.jobs.get_mut(&seq).unwrap();
            (job.is_held, job.reason) = (false, reason.clone());
            match how {
                Settle::Retry => job.back_off(now_ms),
                Settle::Nack { delay_ms } => job.due_ms = (now_ms + delay_ms, now_ms + delay_ms),
                _ => {
                    self.jobs.remove(&seq);
                    self.live.retain(|live, _| *live != seq || self.pool.group.is_some());
                }
            }
        }
    }
}

#[test]
fn claims_keep_order_take_turns_and_are_never_early() {
    let seeds = std::env::var("ORDER_SEEDS").map_or(320, |text| text.parse().unwrap());
    for seed in 0..seeds {
        let run = || {
            let mut pair = Pair::new(seed);
            (0..200).for_each(|_| pair.step());
        };
        std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("it failed with seed {seed}"));
    }
}
