//! A clock that rides out a brief step of the machine's.
//!
//! What the store does with the time cannot be taken back: it stamps records, expires them and ends
//! leases. So a step is believed only once it has lasted. Until then, time goes on from where it
//! was, by a clock that never steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Clock;

/// How long a step must last before it is taken for a correction.
const BELIEVED_AFTER_MS: u64 = 600_000;
/// The two clocks are not read at the same instant, so this much of a difference is no step.
const NOISE_MS: u64 = 20;
/// While a step waits to be believed, the clock may move this much without starting the wait again.
const SAME_STEP_MS: u64 = 1000;

/// The time of day, without its brief steps. Read it every few seconds at least, since only a
/// reading can tell it that a step is over.
pub struct SteadyClock {
    wall: Arc<dyn Clock>,
    uptime: Arc<dyn Clock>,
    /// The time of day at which the uptime was zero.
    boot_ms: AtomicI64,
    step: Mutex<Option<Step>>,
    /// Whether `step` holds one, so that the usual reading takes no lock.
    has_step: AtomicBool,
}

/// A step that is not believed yet.
#[derive(Clone, Copy)]
struct Step {
    /// The time of the boot, if the machine's clock is right.
    boot_ms: i64,
    /// The uptime at which it was first seen.
    first_seen_ms: u64,
}

impl SteadyClock {
    /// `uptime` must never step. `boot_ms` is what [`Self::boot_ms`] gave in an earlier process
    /// since the machine last started. Without it, `wall` is taken to be right at this moment.
    pub fn new(wall: Arc<dyn Clock>, uptime: Arc<dyn Clock>, boot_ms: Option<i64>) -> Self {
        let boot_ms = boot_ms.unwrap_or_else(|| wall.now_ms() as i64 - uptime.now_ms() as i64);
        SteadyClock {
            wall,
            uptime,
            boot_ms: boot_ms.into(),
            step: Default::default(),
            has_step: Default::default(),
        }
    }

    /// The time of day at which the uptime was zero. It changes only when a step is believed.
    pub fn boot_ms(&self) -> i64 {
        self.boot_ms.load(Relaxed)
    }

    /// How far the machine's clock is ahead of this one. It is zero except during a step.
    pub fn step_ms(&self) -> i64 {
        let step_ms = self.wall.now_ms() as i64 - self.now_ms() as i64;
        if step_ms.unsigned_abs() > NOISE_MS { step_ms } else { 0 }
    }

    /// Notes that the machine's clock has stepped, and says whether that has lasted long enough.
    #[cold]
    fn has_lasted(&self, boot_ms: i64, uptime_ms: u64) -> bool {
        let mut step = self.step.lock();
        let is_same = |it: &Step| it.boot_ms.abs_diff(boot_ms) <= SAME_STEP_MS;
        let first_seen_ms = step.filter(is_same).map_or(uptime_ms, |it| it.first_seen_ms);
        *step = Some(Step { boot_ms, first_seen_ms });
        self.has_step.store(true, Relaxed);
        uptime_ms.saturating_sub(first_seen_ms) >= BELIEVED_AFTER_MS
    }
}

impl Clock for SteadyClock {
    fn now_ms(&self) -> u64 {
        let uptime_ms = self.uptime.now_ms();
        let wall_ms = self.wall.now_ms();
        let steady_ms = uptime_ms.saturating_add_signed(self.boot_ms());
        if wall_ms.abs_diff(steady_ms) <= NOISE_MS {
            if self.has_step.load(Relaxed) {
                self.has_step.store(false, Relaxed);
                *self.step.lock() = None;
            }
            return wall_ms;
        }
        let boot_ms = wall_ms as i64 - uptime_ms as i64;
        if !self.has_lasted(boot_ms, uptime_ms) {
            return steady_ms;
        }
        self.boot_ms.store(boot_ms, Relaxed);
        wall_ms
    }
}
