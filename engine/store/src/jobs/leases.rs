//! The lease table. It knows only the jobs that have been handed out and not yet settled, so its
//! cost does not depend on how many are waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use topics_protocol::{LeaseId, Seq};

use crate::format::SeqSet;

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

#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    pub deliveries: u64,
    /// Known once the job has been read, so that settling it needs no disk.
    pub size_bytes: Option<u64>,
    /// When it may be claimed again.
    pub due_ms: u64,
    /// It stays past the deadline, so that a late ack counts until the next claim.
    pub holder: Option<LeaseHolder>,
}

impl Job {
    /// The `due_ms` of a job that was taken from its holder, or given back with no verdict on it.
    pub const UNANSWERED: u64 = 0;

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

#[derive(Debug, Default)]
pub(crate) struct Leases {
    jobs: BTreeMap<Seq, Job>,
    cancels: BTreeMap<Seq, Cancel>,
    /// Each job is in one of these three.
    not_due: BTreeSet<(u64, Seq)>,
    due: BTreeSet<Seq>,
    /// Due, but waiting for room in the dead letter. A restart finds that out again.
    parked: BTreeSet<Seq>,
    /// The jobs in `not_due` that have a holder. The others were delayed.
    in_flight: u64,
    /// Every live seq up to here is in `jobs`, or else a group has settled it.
    pub unclaimed_above: Seq,
}

impl Leases {
    pub fn count(&self) -> u64 {
        self.jobs.len() as u64
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Leased, delayed or parked.
    pub fn not_ready(&self) -> u64 {
        (self.not_due.len() + self.parked.len()) as u64
    }

    pub fn get(&self, seq: Seq) -> Option<&Job> {
        self.jobs.get(&seq)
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

    pub fn set(&mut self, seq: Seq, job: Job) {
        let lease = job.holder.as_ref().map(|holder| LeaseId(holder.lease));
        let cancel = self.cancels.remove(&seq).filter(|cancel| Some(cancel.lease_id) == lease);
        self.forget(seq);
        self.cancels.extend(cancel.map(|cancel| (seq, cancel)));
        self.not_due.insert((job.due_ms, seq));
        self.in_flight += u64::from(job.holder.is_some());
        self.jobs.insert(seq, job);
    }

    fn forget(&mut self, seq: Seq) {
        let Some(job) = self.jobs.remove(&seq) else { return };
        self.cancels.remove(&seq);
        if !self.due.remove(&seq) && !self.parked.remove(&seq) {
            self.not_due.remove(&(job.due_ms, seq));
            self.in_flight -= u64::from(job.holder.is_some());
        }
    }

    pub fn forget_through(&mut self, floor: Seq) {
        while let Some((&seq, _)) = self.jobs.first_key_value().filter(|(seq, _)| **seq <= floor) {
            self.forget(seq);
        }
    }

    /// Goes through whichever is smaller: an ack names a few seqs, and a delete maybe millions.
    pub fn forget_all(&mut self, seqs: &SeqSet) {
        let gone: Vec<_> = match seqs.len() < self.count() {
            true => seqs.iter().collect(),
            false => self.jobs.keys().copied().filter(|seq| seqs.contains(*seq)).collect(),
        };
        gone.into_iter().for_each(|seq| self.forget(seq));
    }

    /// Makes the jobs whose lease or delay has run out claimable.
    pub fn lapse(&mut self, now_ms: u64) {
        while let Some(&(_, seq)) = self.not_due.first().filter(|(due_ms, _)| *due_ms <= now_ms) {
            self.not_due.pop_first();
            self.due.insert(seq);
            self.in_flight -=
                u64::from(self.jobs.get(&seq).is_some_and(|job| job.holder.is_some()));
        }
    }

    /// The leased jobs as they would be with no lease.
    pub fn revoked(&self) -> Vec<(Seq, Job)> {
        let leased = self.jobs.iter().filter(|(_, job)| job.holder.is_some());
        leased
            .map(|(seq, job)| (*seq, Job { due_ms: Job::UNANSWERED, holder: None, ..*job }))
            .collect()
    }
}
