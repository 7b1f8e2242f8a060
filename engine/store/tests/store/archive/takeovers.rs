//! Up to three engines on one archive. Each may stall at any request for however long, crash, stop or be
//! replaced, while the object store fails and the cleaners run. One seed is one run:
//!
//!     SIMULATION_SEED=7 replays one, and SIMULATION_TAKEOVERS=100000 runs more.

use std::panic::catch_unwind;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use topics_store::archive::{ArchiveError, Expected, TakeOver};

use super::engine::{Engine, HISTORY_MS, Node};
use super::promises::Promises;

const STEPS: usize = 2500;
const ENGINES: usize = 3;

/// An engine that is ready to serve, and whether it had to take over first.
type Started = Result<(Rc<Engine>, bool), ArchiveError>;
type Task = LocalBoxFuture<'static, Result<(), ArchiveError>>;

enum Life {
    Starting(LocalBoxFuture<'static, Started>),
    /// With a place for each of the archiver's loops.
    Serving(Rc<Engine>, [Option<Task>; 4]),
    Stopping(Task),
    Stopped,
}

struct Slot {
    node: Node,
    life: Life,
    how: TakeOver,
    /// Until this step, it does nothing at all.
    frozen_until: usize,
}

struct Run {
    rng: Rng,
    first: Node,
    slots: Vec<Slot>,
    promises: Promises,
    volumes: u32,
    step: usize,
    takeovers: u64,
}

fn poll<T>(task: &mut LocalBoxFuture<'static, T>, times: u32) -> Option<T> {
    (0..times).find_map(|_| match task.poll_unpin(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    })
}

async fn start(node: Node, how: TakeOver, is_same_boot: bool) -> Started {
    let is_blank = node.directory().is_blank()?;
    if is_blank {
        let marks_before = node.disk.files("RESTORING").len();
        let taken = node.directory().take_over(&node.bucket, how, Expected::default()).await;
        let went_on = taken.is_ok() || node.disk.files("RESTORING").len() > marks_before;
        let is_in_vain =
            node.bucket.server().has_fenced_in_vain.get(&node.bucket.volume) == Some(&true);
        // With faults, such a fence may be an earlier try that has only now arrived.
        assert!(
            !(went_on && is_in_vain && node.bucket.server().fault_rate == 0),
            "it went on behind a fence that stopped nobody"
        );
        taken?;
    }
    let engine = node.open()?;
    let may_go_on = is_same_boot && engine.archiver.may_serve_before_joining();
    loop {
        match engine.archiver.join().await {
            Err(ArchiveError::Unreachable(_)) if !may_go_on => {}
            Ok(()) | Err(ArchiveError::Unreachable(_)) => return Ok((engine.into(), is_blank)),
            Err(error) => return Err(error),
        }
    }
}

async fn run_loop(engine: Rc<Engine>, which: usize, is_rare: bool) -> Result<(), ArchiveError> {
    let archiver = &engine.archiver;
    match which {
        0 if is_rare => archiver.check().await,
        0 => archiver.ship_log().await.map(drop),
        1 => archiver.ship_checkpoint().await.map(drop),
        2 => archiver.clean().await.map(drop),
        _ => archiver.fill().await.map(drop),
    }
}

impl Slot {
    /// Says whether the engine must end. Only an engine that really has been superseded may think so, and
    /// its own archive never looks damaged to the one that has not.
    fn must_end(&self, error: &ArchiveError) -> bool {
        let is_owner = self.node.bucket.server().owner() == Some(self.node.bucket.volume);
        match error {
            ArchiveError::Unreachable(_) | ArchiveError::NotClosed => false,
            // A stop that comes while a flush is owed gives up, and leaves no clean stop.
            ArchiveError::Incomplete if matches!(self.life, Life::Stopping(_)) => true,
            // It may have chosen its link before another engine cleaned that up. It then tries again.
            ArchiveError::Damaged { .. } if matches!(self.life, Life::Starting(_)) => true,
            _ => {
                assert!(
                    !is_owner,
                    "volume {} owns the archive, and yet: {error}",
                    self.node.bucket.volume
                );
                matches!(error, ArchiveError::Behind)
            }
        }
    }

    fn restart(&mut self, is_same_boot: bool) {
        self.life = Life::Starting(start(self.node.clone(), self.how, is_same_boot).boxed_local());
    }
}

impl Run {
    fn advance_archive_work(&mut self, at: usize) {
        let Run { rng, slots, .. } = self;
        let slot = &mut slots[at];
        let times = rng.u32(1..14);
        let failure = match &mut slot.life {
            Life::Starting(task) => match poll(task, times) {
                Some(Ok((engine, has_taken_over))) => {
                    self.takeovers += u64::from(has_taken_over);
                    slot.life = Life::Serving(engine, Default::default());
                    None
                }
                Some(Err(error)) => {
                    slot.must_end(&error);
                    match error {
                        ArchiveError::Unreachable(_) => slot.restart(false),
                        _ => slot.life = Life::Stopped,
                    }
                    None
                }
                None => None,
            },
            Life::Serving(engine, tasks) => {
                let which = [0, 0, 0, 0, 1, 1, 2, 3][rng.usize(..8)];
                let task = tasks[which].get_or_insert_with(|| {
                    run_loop(engine.clone(), which, rng.u32(..8) == 0).boxed_local()
                });
                poll(task, times).inspect(|_| tasks[which] = None).and_then(Result::err)
            }
            Life::Stopping(task) => {
                if let Some(outcome) = poll(task, times) {
                    outcome.err().iter().for_each(|error| _ = slot.must_end(error));
                    slot.life = Life::Stopped;
                }
                None
            }
            Life::Stopped => None,
        };
        if failure.is_some_and(|error| slot.must_end(&error)) {
            slot.life = Life::Stopped;
        }
    }

    fn start_a_successor(&mut self) {
        self.volumes += 1;
        let mut node = self.first.other(self.volumes);
        node.options.offload_after_ms = self.rng.bool().then_some(500);
        let how = if self.rng.u32(..3) == 0 { TakeOver::Closed } else { TakeOver::Force };
        let mut slot = Slot { node, life: Life::Stopped, how, frozen_until: 0 };
        slot.restart(false);
        if let Life::Starting(task) = &mut slot.life
            && self.rng.u32(..4) == 0
        {
            // It stalls at about the time of its fence.
            if poll(task, self.rng.u32(6..16)).is_some() {
                return;
            }
            slot.frozen_until = self.step + self.rng.usize(..900);
        }
        if self.slots.len() == ENGINES {
            let stopped = self.slots.iter().position(|slot| matches!(slot.life, Life::Stopped));
            if stopped.is_none() && self.rng.u32(..3) > 0 {
                return;
            }
            self.slots.swap_remove(stopped.unwrap_or(self.rng.usize(..ENGINES)));
        }
        self.slots.push(slot);
    }

    fn disturb(&mut self, at: usize) {
        let Run { rng, slots, .. } = self;
        let slot = &mut slots[at];
        match (rng.u32(..8), &slot.life) {
            (..3, _) => slot.frozen_until = self.step + rng.usize(..700),
            (3..6, Life::Serving(engine, _)) => {
                let engine = engine.clone();
                slot.life = Life::Stopped;
                if engine.store.close().is_ok() {
                    slot.life =
                        Life::Stopping(async move { engine.archiver.close().await }.boxed_local());
                }
            }
            (6, _) => {
                slot.life = Life::Stopped;
                slot.node.disk.cut_power(|choices| rng.usize(..choices));
                slot.restart(false);
            }
            _ => slot.restart(true),
        }
    }

    /// The engine that owns the archive must keep every promise that any engine has made.
    fn audit(&mut self) {
        let owner = self.first.bucket.server().owner();
        for slot in self.slots.iter().filter(|slot| Some(slot.node.bucket.volume) == owner) {
            if let Life::Serving(engine, _) = &slot.life
                && engine.archiver.status().is_complete
            {
                let fault_rate = std::mem::take(&mut self.first.bucket.server().fault_rate);
                self.promises.audit(engine);
                let ago_ms = self.rng.u64(..HISTORY_MS);
                self.promises.audit_a_restore(&self.first.other(0), ago_ms);
                self.first.bucket.server().fault_rate = fault_rate;
            }
        }
    }

    fn take_a_step(&mut self) {
        self.first.clock.advance(if self.rng.u32(..100) == 0 { 1500 } else { 2 });
        let at = self.rng.usize(..self.slots.len());
        let Slot { life, frozen_until, .. } = &self.slots[at];
        match (self.rng.u32(..1000), life) {
            (..12, _) => self.start_a_successor(),
            (12..17, _) => self.audit(),
            (17..40, _) => self.first.bucket.server().deliver_a_late_change(),
            _ if *frozen_until > self.step => {}
            (40..55, _) => self.disturb(at),
            (55..250, Life::Serving(engine, _)) => self.promises.request(engine, &mut self.rng),
            (250..380, Life::Serving(engine, _)) => match self.rng.u32(..16) {
                ..10 => _ = engine.store.commit(),
                10..13 => _ = engine.store.flush(),
                13 => _ = engine.store.rewrite(),
                14 => engine.archiver.offload(),
                _ => engine.store.sweep(),
            },
            _ => self.advance_archive_work(at),
        }
        self.promises.collect_answers();
    }
}

/// Returns how many takeovers it saw.
fn run(seed: u64) -> u64 {
    let first = Node::first(seed);
    let engine = first.start();
    let promises = Promises::declare(&engine);
    first.bucket.server().fault_rate = [0, 2, 8][seed as usize % 3];
    let slot = Slot {
        node: first.clone(),
        life: Life::Serving(engine.into(), Default::default()),
        how: TakeOver::Force,
        frozen_until: 0,
    };
    let mut run = Run {
        rng: Rng::with_seed(seed),
        first,
        slots: vec![slot],
        promises,
        volumes: 0,
        step: 0,
        takeovers: 0,
    };
    while run.step < STEPS {
        run.take_a_step();
        run.step += 1;
    }
    run.first.bucket.server().fault_rate = 0;
    run.promises.audit(&run.first.other(u32::MAX).take_over(TakeOver::Force).unwrap());
    run.takeovers + 1
}

#[test]
fn no_takeover_loses_anything_silently_or_issues_a_seq_twice() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("SIMULATION_SEED");
    let wanted = number("SIMULATION_TAKEOVERS").unwrap_or(if first.is_some() { 1 } else { 1500 });
    let mut seed = first.unwrap_or(0);
    let mut takeovers = 0;
    while takeovers < wanted {
        takeovers += catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("replay it with SIMULATION_SEED={seed}"));
        seed += 1;
    }
    println!("up to seed {seed}: {takeovers} takeovers");
}
