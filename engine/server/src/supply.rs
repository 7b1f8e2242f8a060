//! How many jobs a work stream may be given now. A worker can freeze while its connection stays
//! open, and every job that it is then given uses up a delivery. So a stream whose leases lapse with
//! no word from its node gets one job at a time, ever more slowly, until the node answers.

use std::time::Duration;

use tokio::time::Instant;
use topics_protocol::{LeaseId, Seq};

const LONGEST_PAUSE: Duration = Duration::from_mins(15);
/// The store counts whole milliseconds, so a lease can lapse a little before its time by this clock.
const ROUNDING: Duration = Duration::from_millis(25);

pub(crate) struct Supply {
    /// The jobs that it was given. The caller takes out those that are no longer in flight.
    pub leases: Vec<(Seq, Option<LeaseId>)>,
    max: u64,
    /// The job that it must have to itself.
    alone: Option<LeaseId>,
    /// The first job that it was given since its node last answered or it last paused.
    unanswered: Option<Unanswered>,
    /// The node's answers so far.
    answers: u64,
    /// The length and the end of the last pause, if the node has not answered since.
    pause: Option<(Duration, Instant)>,
}

struct Unanswered {
    id: LeaseId,
    lease: Duration,
    lapses_at: Instant,
}

impl Supply {
    pub fn up_to(max: u64) -> Self {
        Supply { leases: Vec::new(), max, alone: None, unanswered: None, answers: 0, pause: None }
    }

    fn holds(&self, id: LeaseId) -> bool {
        self.leases.iter().any(|(_, held)| *held == Some(id))
    }

    /// `answers` counts all that its node has given so far.
    pub fn wanted(&mut self, answers: u64, now: Instant) -> u64 {
        if std::mem::replace(&mut self.answers, answers) != answers {
            self.unanswered = None;
            self.pause = None;
        }
        let has_gone = self.unanswered.as_ref().is_some_and(|job| !self.holds(job.id));
        // One that went sooner was deleted or evicted, which says nothing of the worker.
        if let Some(job) = self.unanswered.take_if(|_| has_gone)
            && now + ROUNDING >= job.lapses_at
        {
            let length = self.pause.map_or(job.lease, |(last, _)| 2 * last).min(LONGEST_PAUSE);
            self.pause = Some((length, now + length));
        }
        let max = match self.pause {
            _ if self.alone.is_some_and(|id| self.holds(id)) => 0,
            Some((_, end)) => u64::from(end <= now),
            None => self.max,
        };
        max.saturating_sub(self.leases.len() as u64)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.pause.map(|(_, end)| end).filter(|end| *end > Instant::now())
    }

    pub fn gave(
        &mut self,
        (seq, id): (Seq, LeaseId),
        lease: Duration,
        is_alone: bool,
        now: Instant,
    ) {
        self.leases.push((seq, Some(id)));
        self.alone = is_alone.then_some(id);
        self.unanswered.get_or_insert(Unanswered { id, lease, lapses_at: now + lease });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(1);

    #[test]
    fn each_silent_lapse_doubles_the_pause_and_an_answer_ends_it() {
        let mut supply = Supply::up_to(10);
        let mut now = Instant::now();
        for (id, pause) in [1, 2, 4, 8].into_iter().enumerate() {
            supply.gave((Seq(1), LeaseId(id as u128)), LEASE, false, now);
            supply.leases.clear();
            now += LEASE;
            assert_eq!(supply.wanted(0, now), 0);
            now += LEASE * pause;
            assert_eq!([supply.wanted(0, now - LEASE / 10), supply.wanted(0, now)], [0, 1]);
        }
        assert_eq!(supply.wanted(1, now), 10);
    }

    #[test]
    fn a_deleted_job_is_no_lapse_and_a_lone_job_has_the_stream_to_itself() {
        let mut supply = Supply::up_to(10);
        let now = Instant::now();
        supply.gave((Seq(1), LeaseId(1)), LEASE, true, now);
        assert_eq!(supply.wanted(0, now), 0);
        supply.leases.clear();
        assert_eq!(supply.wanted(0, now), 10);
    }
}
