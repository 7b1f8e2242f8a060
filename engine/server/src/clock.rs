//! The time of day, as all of the engine sees it: without the brief steps of the machine's clock.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::task::block_in_place;
use topics_store::{Clock, SteadyClock, SystemClock, UptimeClock};

use crate::files;

/// Holds the machine's boot id and the time of that boot, so that a restart of the engine in the
/// middle of a step is not misled by it.
const FILE: &str = "CLOCK";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const LOOK_EVERY: Duration = Duration::from_secs(1);

static CLOCK: OnceLock<Arc<SteadyClock>> = OnceLock::new();

fn steady(boot_ms: Option<i64>) -> Arc<SteadyClock> {
    SteadyClock::new(Arc::new(SystemClock), Arc::new(UptimeClock::default()), boot_ms).into()
}

pub(crate) fn shared() -> &'static Arc<SteadyClock> {
    CLOCK.get_or_init(|| steady(None))
}

pub(crate) fn now_ms() -> u64 {
    shared().now_ms()
}

/// Goes on from the time of the last engine in this directory, unless the machine has restarted since.
/// It says whether that engine ran during this boot of this machine.
pub(crate) fn resume(directory: &Path) -> bool {
    let stored = || {
        let boot_id = boot_id()?;
        let text = fs::read_to_string(directory.join(FILE)).ok()?;
        text.strip_prefix(&boot_id)?.trim().parse().ok()
    };
    let stored = stored();
    CLOCK.get_or_init(|| steady(stored));
    stored.is_some()
}

fn boot_id() -> Option<String> {
    fs::read_to_string(BOOT_ID).ok()
}

/// Keeps the file up to date, and logs each step.
pub(crate) async fn follow(directory: PathBuf) {
    let mut stored_ms = None;
    let mut had_stepped = false;
    loop {
        let step_ms = shared().step_ms();
        let boot_ms = shared().boot_ms();
        if step_ms != 0 && !had_stepped {
            tracing::warn!(
                step_ms,
                "the machine's clock has stepped; that is ignored until it has lasted"
            );
        }
        had_stepped = step_ms != 0;
        if stored_ms != Some(boot_ms)
            && let Some(boot_id) = boot_id()
        {
            let text = format!("{boot_id}{boot_ms}\n");
            let written = block_in_place(|| files::replace(&directory, FILE, text.as_bytes()));
            stored_ms = written.ok().map(|()| boot_ms);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
