//! Starts the real binaries and calls them, for tests.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod call;
mod cgroup;
mod events;
mod guide;
mod handler;
mod process;
mod restarts;
mod socket;
mod stalled;
mod trust;

use std::time::{Duration, Instant};

pub use call::{Call, Reply};
pub use cgroup::Cgroup;
pub use events::{Event, Events};
pub use guide::{follow_blocks, shell_blocks};
pub use handler::{Handler, Pushed};
pub use process::{Ended, Process};
pub use restarts::ride_out;
pub use socket::Socket;
pub use stalled::{Backlog, Stalled};
pub use trust::{Authority, SigningKey};

/// Generous, since it only decides how long a failing test takes.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `attempt` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_secs(1)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
