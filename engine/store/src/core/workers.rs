//! The threads that run a store's steps. They hold no logic but when to run each.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use super::error::StorageError;
use super::low_priority::LowPriority;
use super::state::State;
use super::store::Store;
use super::wake::Signals;
use crate::log::Urgency;

/// The writer and the routers pause after their work, so that small appends share a wake-up.
const WRITE_PAUSE: Duration = Duration::from_millis(1);
/// Half of the 100 ms that `disk` promises; the sync itself has the other half.
const DISK_SYNC_DELAY: Duration = Duration::from_millis(50);
const SMALL_SYNC_BYTES: u64 = 8 << 10;
const LAST_FORWARDING: Duration = Duration::from_secs(2);
const MAX_PATIENCE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);

/// A store's background threads. Without [`Workers::stop`], the stop is as unclean as a crash.
pub struct Workers {
    store: Arc<Store>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(store: Arc<Store>) -> io::Result<Self> {
        let spawn = |name: &str, work: fn(&Store, &Signals)| {
            let store = store.clone();
            let signals = store.lock().signals.clone();
            thread::Builder::new().name(name.to_owned()).spawn(move || work(&store, &signals))
        };
        let threads = vec![
            spawn("topics-write", write)?,
            spawn("topics-sync", sync)?,
            spawn("topics-flush", flush)?,
            spawn("topics-maintain", maintenance)?,
            spawn("topics-forward", forward)?,
        ];
        Ok(Workers { store, threads })
    }

    /// Lets each thread finish its step, then closes the store.
    pub fn stop(self) -> Result<(), StorageError> {
        // What an `ephemeral` source still holds would otherwise be lost to its routers.
        let deadline = Instant::now() + LAST_FORWARDING;
        while self.store.forward() && Instant::now() < deadline {}
        {
            let mut state = self.store.lock();
            state.closed = true;
            let Signals { write, sync, flush, maintenance, forward, .. } = &*state.signals;
            for signal in [write, sync, flush, maintenance, forward] {
                signal.notify_all();
            }
        }
        for thread in self.threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.store.close()
    }
}

/// Waits until `ready` or the deadline. False once the store has closed or failed.
fn wait(
    store: &Store,
    signal: &Condvar,
    deadline: Option<Instant>,
    ready: impl Fn(&State) -> bool,
) -> bool {
    let mut state = store.state.lock();
    let idle = |state: &mut State| state.check_open().is_ok() && !ready(state);
    match deadline {
        Some(deadline) => _ = signal.wait_while_until(&mut state, idle, deadline),
        None => signal.wait_while(&mut state, idle),
    }
    state.check_open().is_ok()
}

fn write(store: &Store, signals: &Signals) {
    let queued = |state: &State| state.log.needs_writer();
    while wait(store, &signals.write, None, queued) && store.write_log().is_ok() {
        thread::sleep(WRITE_PAUSE);
    }
}

fn sync(store: &Store, signals: &Signals) {
    let wanted = |urgency| move |state: &State| state.log.urgency() >= urgency;
    let mut last_began = Instant::now();
    loop {
        // A write that is already waiting came after the last sync began.
        let waiting = wanted(Urgency::Soon)(&store.state.lock());
        wait(store, &signals.sync, None, wanted(Urgency::Soon));
        let deadline = if waiting { last_began } else { Instant::now() } + DISK_SYNC_DELAY;
        if !wait(store, &signals.sync, Some(deadline), wanted(Urgency::Now)) {
            return;
        }
        // Where it shares a core, the requests that are already in hand join a small sync. A large
        // one is better begun, so that the drive works while they are read.
        if store.state.lock().log.unsynced_bytes() < SMALL_SYNC_BYTES {
            thread::yield_now();
        }
        last_began = Instant::now();
        if store.commit().is_err() {
            return;
        }
    }
}

fn flush(store: &Store, signals: &Signals) {
    let next_tick = || Some(Instant::now() + TICK);
    while wait(store, &signals.flush, next_tick(), State::flush_is_pressing) {
        if store.flush_is_due()
            && let Err(error) = store.flush()
        {
            tracing::error!(%error, "a flush failed; the log is kept and it will be tried again");
            thread::sleep(TICK);
        }
    }
}

fn forward(store: &Store, signals: &Signals) {
    while wait(store, &signals.forward, None, State::forwarding_is_due) {
        if !store.forward() {
            thread::sleep(WRITE_PAUSE);
        }
    }
}

fn maintenance(store: &Store, signals: &Signals) {
    let mut next_sweep = Instant::now() + TICK;
    let mut made_progress = false;
    let mut is_blocked = false;
    // An erasure has half of its time to run in, and gives up at most a fifth of that.
    let mut low_priority = LowPriority::new(
        Duration::from_millis(store.options.erase_within_ms / 10).min(MAX_PATIENCE),
    );
    while wait(store, &signals.maintenance, Some(next_sweep), |state| {
        made_progress || state.maintenance.erase_requested && !is_blocked
    }) {
        if Instant::now() >= next_sweep {
            store.sweep();
            store.scrub();
            next_sweep = Instant::now() + TICK;
        }
        let rewritten = store.rewrite_through(|copy| low_priority.run(copy)).inspect_err(|error| {
            tracing::error!(%error, "a rewrite failed; the old files are kept");
        });
        made_progress = matches!(rewritten, Ok(true));
        if !made_progress {
            low_priority.caught_up();
        }
        // Then a request to erase waits for the tick, or this would spin.
        is_blocked = rewritten.is_err() || store.rewriting.lock().is_some();
    }
}
