//! A mixed workload on a simulated machine that fails in every way it can, at any point of any step.
//! What survives is not exact, so the ledger holds the store to its promises. One seed is one run:
//!
//!     SIMULATION_SEED=7 replays one, and SIMULATION_CRASHES=100000 runs more.

mod audit;
mod faults;
mod ledger;
mod steps;
mod workload;

use std::panic::catch_unwind;

use fastrand::Rng;

use self::ledger::Ledger;
use crate::rig::Rig;
use crate::simulated::TestDisk;

const STEPS: usize = 300;
const VOLUME_BYTES: u64 = 4 << 20;

struct Run {
    rig: Rig,
    rng: Rng,
    ledger: Ledger,
    backup: Option<Vec<(String, Vec<u8>)>>,
    /// The latest that the clock has shown.
    latest_ms: u64,
    tally: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    crashes: u64,
    repairs: u64,
    restores: u64,
}

fn run(seed: u64, tally: Tally) -> Tally {
    let rig = Rig::on(TestDisk::of_size(VOLUME_BYTES), |_| {});
    workload::declare(&rig);
    let mut run = Run {
        rig,
        rng: Rng::with_seed(seed),
        ledger: Ledger::default(),
        backup: None,
        latest_ms: 0,
        tally,
    };
    for _ in 0..STEPS {
        match run.rng.u32(..100) {
            ..55 => workload::request(&run.rig, &mut run.rng, &mut run.ledger),
            55..86 => run.background(),
            // Half of the runs are never damaged or restored, so that the strictest checks stay on.
            _ => run.fault(seed % 2 == 1),
        }
        run.ledger.collect_answers(&run.rig);
        run.ledger.latest_ms = run.latest_ms;
    }
    run.cut_power();
    run.tally
}

#[test]
fn no_fault_loses_anything_silently_or_issues_a_seq_twice() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (first, crashes) = (number("SIMULATION_SEED"), number("SIMULATION_CRASHES"));
    let wanted = crashes.unwrap_or(if first.is_some() { 1 } else { 1500 });
    let (mut seed, mut tally) = (first.unwrap_or(0), Tally::default());
    while tally.crashes < wanted {
        tally = catch_unwind(|| run(seed, tally))
            .unwrap_or_else(|_| panic!("replay it with SIMULATION_SEED={seed}"));
        seed += 1;
    }
    println!("up to seed {seed}: {tally:?}");
    assert!(wanted < 1000 || tally.repairs > 0 && tally.restores > 0, "{tally:?}");
}
