//! The lease table of one queue or group.
//!
//! It has an entry for each unfinished job that has been handed out. Jobs that later ones have
//! overtaken are only bits in a set, and all the others lie above one seq. So its cost hardly
//! depends on how many jobs are waiting. Its first four fields are stored, and only an op changes
//! them. The others are indexes and notes that a restart does without.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use topics_protocol::{LeaseId, Seq};

use super::backoff::Backoff;
use super::lanes::Lanes;
use crate::format::SeqSet;

/// A reason counts as one more lease for each so many of its bytes.
const REASON_BYTES_PER_LEASE: u64 = 256;

/// The worker that got a job from its last claim, and the id of that lease.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LeaseHolder {
    pub node: Arc<str>,
    pub lease: u128,
}

impl LeaseHolder {
    pub fn is(&self, node: &str, lease: Option<LeaseId>) -> bool {
        *self.node == *node && lease.is_none_or(|lease| lease.0 == self.lease)
    }
}

/// What a job's last nack said.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub reason: Option<Arc<str>>,
    /// Whether it is to go to the dead letter, however few deliveries it has had.
    pub is_final: bool,
}

/// A job that has been handed out at least once, or that a claim could not read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    pub deliveries: u64,
    /// Known once the job has been read, so that settling it needs no disk.
    pub size_bytes: Option<u64>,
    /// When it may be claimed again.
    pub due_ms: u64,
    /// It stays past the deadline, so that a late ack counts until the next claim.
    pub holder: Option<LeaseHolder>,
    pub failure: Option<Arc<Failure>>,
}

impl Job {
    /// The `due_ms` of a job that was taken from its holder, or given back with no verdict on it.
    /// It is due at once. A delayed release needs the field for its time, so it goes without this mark.
    pub const UNANSWERED: u64 = 0;

    pub fn last_error(&self) -> Option<&str> {
        self.failure.as_ref()?.reason.as_deref()
    }

    fn reason_bytes(&self) -> u64 {
        self.last_error().map_or(0, |reason| reason.len() as u64)
    }

    /// For a job that is due: whether its last delivery ended with no nack, as when it killed its worker.
    pub fn ended_unanswered(&self) -> bool {
        self.deliveries > 0 && (self.holder.is_some() || self.due_ms == Job::UNANSWERED)
    }
}

/// A request that a job's holder should stop. It ends with that lease, and is never stored.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cancel {
    pub seq: Seq,
    pub lease_id: LeaseId,
    pub reason: Option<Arc<str>>,
}

/// A copy takes the same time however many jobs there are, which a checkpoint relies on.
pub(crate) type JobTable = imbl::OrdMap<Seq, Job>;

#[derive(Debug, Default)]
pub(crate) struct Leases {
    jobs: JobTable,
    /// Every live seq up to here is in one of `jobs`, `passed` and `scheduled`, or else a group has finished it.
    pub unclaimed_above: Seq,
    /// Jobs that are due and were never handed out.
    pub passed: SeqSet,
    /// Jobs whose time has not come.
    pub scheduled: SeqSet,

    // Each job is in exactly one of the next four.
    /// The jobs whose lease or delay still runs, by the time at which it ends.
    not_due: BTreeSet<(u64, Seq)>,
    due: BTreeSet<Seq>,
    /// The due jobs that wait for room in the dead letter.
    parked: BTreeSet<Seq>,
    /// The jobs that a claim is reading, each with the lease that it is about to get. No other claim
    /// takes them meanwhile. One that has never been handed out is here without being in `jobs`.
    set_aside: BTreeMap<Seq, u128>,

    /// How many of `set_aside` are not in `jobs`.
    only_set_aside: u64,
    /// How many of `not_due` have a lease that runs. The others wait for a retry.
    running: u64,
    /// The jobs of `not_due` whose lease has lapsed, each with the end of its backoff.
    backing_off: BTreeMap<Seq, u64>,
    reason_bytes: u64,
    /// Only a pool that is `ordered` or `fair` has them.
    pub lanes: Option<Box<Lanes>>,
    cancels: BTreeMap<Seq, Cancel>,
}

impl Leases {
    /// The jobs in the table.
    pub fn count(&self) -> u64 {
        self.jobs.len() as u64
    }

    /// What counts towards the engine's limit on leases.
    pub fn held(&self) -> u64 {
        self.count() + self.only_set_aside + self.reason_bytes / REASON_BYTES_PER_LEASE
    }

    pub fn in_flight(&self) -> u64 {
        self.running + self.set_aside.len() as u64
    }

    /// The jobs that no claim can have now.
    pub fn not_ready(&self) -> u64 {
        (self.not_due.len() + self.parked.len() + self.set_aside.len()) as u64
    }

    pub fn table(&self) -> JobTable {
        self.jobs.clone()
    }

    pub fn get(&self, seq: Seq) -> Option<&Job> {
        self.jobs.get(&seq)
    }

    /// Whether the job has been handed out and not finished, or is about to be handed out.
    pub fn is_out(&self, seq: Seq) -> bool {
        self.jobs.contains_key(&seq) || self.set_aside.contains_key(&seq)
    }

    pub fn out(&self) -> impl Iterator<Item = Seq> {
        self.jobs.keys().chain(self.set_aside.keys()).copied()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn is_due(&self, seq: Seq) -> bool {
        self.due.contains(&seq)
    }

    /// When a lapsed job may be claimed again, if it has to wait for that.
    pub fn backoff_end(&self, seq: Seq) -> Option<u64> {
        self.backing_off.get(&seq).copied()
    }

    /// The jobs above `cursor`, ascending.
    pub fn above(&self, cursor: Seq) -> impl Iterator<Item = (Seq, &Job)> {
        self.jobs.range(cursor.next()..).map(|(seq, job)| (*seq, job))
    }

    /// Says whether the job has a holder whose lease still runs.
    pub fn cancel(&mut self, seq: Seq, reason: Option<Arc<str>>, now_ms: u64) -> bool {
        let running = self.jobs.get(&seq).filter(|job| job.due_ms > now_ms);
        let Some(holder) = running.and_then(|job| job.holder.as_ref()) else { return false };
        self.cancels.insert(seq, Cancel { seq, lease_id: LeaseId(holder.lease), reason });
        true
    }

    pub fn cancel_of(&self, seq: Seq) -> Option<&Cancel> {
        self.cancels.get(&seq)
    }

    pub fn cancels_for(&self, node: &str) -> Vec<Cancel> {
        let holds = |seq| {
            self.get(seq).and_then(|job| job.holder.as_ref()).is_some_and(|it| it.is(node, None))
        };
        self.cancels.values().filter(|cancel| holds(cancel.seq)).cloned().collect()
    }

    pub fn first_due_above(&self, cursor: Seq) -> Option<Seq> {
        self.due.range(cursor.next()..).next().copied()
    }

    pub fn first_parked(&self) -> Option<Seq> {
        self.parked.first().copied()
    }

    pub fn park(&mut self, seq: Seq) {
        if self.due.remove(&seq) {
            self.parked.insert(seq);
        }
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.not_due.first().map(|(due_ms, _)| *due_ms)
    }

    /// Keeps a due or unclaimed job from other claims, until it is logged or put back.
    pub fn set_aside(&mut self, seq: Seq, lease: u128) {
        if self.jobs.contains_key(&seq) {
            assert!(self.due.remove(&seq) || self.parked.remove(&seq), "job {seq} is not due");
        } else {
            self.only_set_aside += 1;
        }
        self.set_aside.insert(seq, lease);
    }

    /// The lease that a claim has set the job aside for, if one has.
    pub fn set_aside_for(&self, seq: Seq) -> Option<u128> {
        self.set_aside.get(&seq).copied()
    }

    pub fn has_set_aside(&self) -> bool {
        !self.set_aside.is_empty()
    }

    /// Undoes [`Self::set_aside`].
    pub fn put_back(&mut self, seq: Seq) {
        if self.end_set_aside(seq)
            && !self.jobs.contains_key(&seq)
            && let Some(lanes) = &mut self.lanes
        {
            lanes.free(seq);
            lanes.unsorted.insert(seq);
        }
    }

    /// Says whether it was set aside.
    fn end_set_aside(&mut self, seq: Seq) -> bool {
        if self.set_aside.remove(&seq).is_none() {
            return false;
        }
        if self.jobs.contains_key(&seq) {
            self.due.insert(seq);
        } else {
            self.only_set_aside -= 1;
        }
        true
    }

    /// Puts a job in the table, in place of all that was known of it but its last failure.
    pub fn set(&mut self, seq: Seq, job: Job) {
        let lease = job.holder.as_ref().map(|holder| LeaseId(holder.lease));
        if self.cancels.get(&seq).is_some_and(|cancel| Some(cancel.lease_id) != lease) {
            self.cancels.remove(&seq);
        }
        let failure = self.take_out(seq).and_then(|before| before.failure);
        self.passed.remove(seq);
        self.scheduled.remove(seq);
        self.not_due.insert((job.due_ms, seq));
        self.running += u64::from(job.holder.is_some());
        self.jobs.insert(seq, Job { failure, ..job });
    }

    pub fn set_failure(&mut self, seq: Seq, failure: Option<Arc<Failure>>) {
        if let Some(job) = self.jobs.get_mut(&seq) {
            self.reason_bytes -= job.reason_bytes();
            job.failure = failure;
            self.reason_bytes += job.reason_bytes();
        }
    }

    /// Takes a job out of the table and the four indexes.
    fn take_out(&mut self, seq: Seq) -> Option<Job> {
        self.end_set_aside(seq);
        let job = self.jobs.remove(&seq)?;
        if let Some(end_ms) = self.backing_off.remove(&seq) {
            self.not_due.remove(&(end_ms, seq));
        } else if !self.due.remove(&seq) && !self.parked.remove(&seq) {
            self.not_due.remove(&(job.due_ms, seq));
            self.running -= u64::from(job.holder.is_some());
        }
        Some(job)
    }

    fn forget(&mut self, seq: Seq) {
        self.reason_bytes -= self.take_out(seq).map_or(0, |job| job.reason_bytes());
        self.cancels.remove(&seq);
        if let Some(lanes) = &mut self.lanes {
            lanes.free(seq);
        }
    }

    pub fn forget_through(&mut self, floor: Seq) {
        self.passed.drop_through(floor);
        self.scheduled.drop_through(floor);
        while let Some((&seq, _)) = self.set_aside.range(..=floor).next() {
            self.forget(seq);
        }
        while let Some(&(seq, _)) = self.jobs.get_min().filter(|(seq, _)| *seq <= floor) {
            self.forget(seq);
        }
    }

    /// It goes through whichever is smaller, since an ack names a few seqs and a delete maybe millions.
    pub fn forget_all(&mut self, seqs: &SeqSet) {
        self.passed.remove_all(seqs);
        self.scheduled.remove_all(seqs);
        let gone: Vec<_> = if seqs.len() < self.held() {
            seqs.iter().collect()
        } else {
            self.out().filter(|seq| seqs.contains(*seq)).collect()
        };
        gone.into_iter().for_each(|seq| self.forget(seq));
    }

    /// Makes the jobs claimable whose delay has run out, or whose lease and then its backoff have.
    pub fn lapse(&mut self, now_ms: u64, backoff: Backoff) {
        while let Some(&(due_ms, seq)) =
            self.not_due.first().filter(|(due_ms, _)| *due_ms <= now_ms)
        {
            self.not_due.pop_first();
            let was_backing_off = self.backing_off.remove(&seq).is_some();
            let leased = self.jobs.get(&seq).filter(|job| job.holder.is_some() && !was_backing_off);
            self.running -= u64::from(leased.is_some());
            match due_ms
                .saturating_add(leased.map_or(0, |job| backoff.delay_ms(seq, job.deliveries)))
            {
                end_ms if end_ms > now_ms => {
                    self.not_due.insert((end_ms, seq));
                    self.backing_off.insert(seq, end_ms);
                }
                _ => _ = self.due.insert(seq),
            }
        }
    }

    /// The leased jobs as they would be with no lease. One whose lease has lapsed keeps its backoff.
    pub fn revoked(&self, now_ms: u64, backoff: Backoff) -> Vec<(Seq, Job)> {
        let backs_off =
            |seq, job: &Job| job.due_ms <= now_ms && backoff.delay_ms(seq, job.deliveries) > 0;
        let leased =
            self.jobs.iter().filter(|(seq, job)| job.holder.is_some() && !backs_off(**seq, job));
        leased
            .map(|(seq, job)| (*seq, Job { due_ms: Job::UNANSWERED, holder: None, ..job.clone() }))
            .collect()
    }

    /// Checks that the indexes agree with the table. It looks at every job.
    pub fn check_indexes(&self) -> Result<(), String> {
        let indexed = self.not_ready() + self.due.len() as u64;
        let is_running = |(_, seq): &&(u64, Seq)| {
            self.get(*seq).is_some_and(|job| job.holder.is_some())
                && self.backoff_end(*seq).is_none()
        };
        let running = self.not_due.iter().filter(is_running).count() as u64;
        let reason_bytes: u64 = self.jobs.values().map(Job::reason_bytes).sum();
        if indexed == self.count() + self.only_set_aside
            && running == self.running
            && reason_bytes == self.reason_bytes
        {
            Ok(())
        } else {
            Err(format!("the lease table's indexes are wrong: {self:?}"))
        }
    }
}
