//! Runs the rewriter's copying at the lowest priority, so that requests on its core go first.

use std::thread;
use std::time::{Duration, Instant};

pub(crate) struct LowPriority {
    /// A backlog that has lasted this long gets its fair share, so that requests cannot starve it.
    patience: Duration,
    busy_since: Option<Instant>,
}

impl LowPriority {
    pub fn new(patience: Duration) -> Self {
        LowPriority { patience, busy_since: None }
    }

    /// Runs `work` once, and waits for it. It must hold no lock for long that a request needs.
    pub fn run(&mut self, work: &mut (dyn FnMut() + Send)) {
        let is_patient = self.busy_since.get_or_insert_with(Instant::now).elapsed() < self.patience;
        if !(is_patient && run_at_lowest_priority(work)) {
            work();
        }
    }

    pub fn caught_up(&mut self) {
        self.busy_since = None;
    }
}

/// It takes a thread of its own, since none can get its priority back. False if there is none to be had.
fn run_at_lowest_priority(work: &mut (dyn FnMut() + Send)) -> bool {
    let lowered = || {
        // Elsewhere this would lower the whole process.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(None, 19);
        work();
    };
    let builder = thread::Builder::new().name("topics-copy".to_owned());
    thread::scope(|scope| builder.spawn_scoped(scope, lowered).is_ok())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn work_gives_way_until_its_backlog_is_old_and_again_once_it_has_caught_up() {
        let priority = || rustix::process::getpriority_process(None).unwrap();
        let patience = Duration::from_secs(10);
        let own = priority();
        let mut seen = Vec::new();
        let mut low_priority = LowPriority::new(patience);
        let mut work = || seen.push(priority());
        low_priority.run(&mut work);
        low_priority.busy_since = low_priority.busy_since.map(|since| since - patience);
        low_priority.run(&mut work);
        low_priority.caught_up();
        low_priority.run(&mut work);
        assert_eq!(seen, [19, own, 19]);
    }
}
