//! What each program does at its start and its end: logging, signals and the exit code.

use std::io;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;

/// Logs to stderr, at the level in `TOPICS_LOG`.
pub fn init_logging() {
    let wanted = std::env::var("TOPICS_LOG").ok().filter(|level| !level.is_empty());
    let level = wanted.as_deref().map_or(Ok(LevelFilter::INFO), str::parse);
    let max_level = *level.as_ref().unwrap_or(&LevelFilter::INFO);
    tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(max_level).init();
    if let Err(error) = level {
        tracing::warn!(%error, "ignoring TOPICS_LOG");
    }
}

/// The request to stop, shared by everything that has to wind down.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    /// A stop that SIGTERM or SIGINT requests.
    pub fn on_signal() -> io::Result<Stop> {
        let stop = Stop::default();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut signal = signal(kind)?;
            let stop = stop.clone();
            tokio::spawn(async move {
                signal.recv().await;
                stop.request();
            });
        }
        Ok(stop)
    }

    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        let _ = self.0.subscribe().wait_for(|requested| *requested).await;
    }
}

/// An error and its causes on one line. A cause that a message already quotes is not repeated.
pub fn describe(error: &anyhow::Error) -> String {
    let add = |line: String, cause: String| {
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    };
    error.chain().map(ToString::to_string).reduce(add).unwrap_or_default()
}

/// Ends `main`, printing any error.
pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}

/// Left to itself, glibc learns to keep buffers of up to 32 MiB after they are freed. In the flood
/// test under a 256 MiB limit that gets the engine killed, as mimalloc does; with this it is not.
/// Where there is room, what a flush frees is kept, since the next records would only fault it in again.
pub fn give_back_large_buffers(budget_bytes: u64) {
    let kept_bytes = (budget_bytes / 32).clamp(4 << 20, 32 << 20) as i32;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in
        [(libc::M_MMAP_THRESHOLD, 288 << 10), (libc::M_TRIM_THRESHOLD, kept_bytes)]
    {
        #[expect(unsafe_code, reason = "mallopt takes two integers, and the allocator's own lock")]
        unsafe {
            libc::mallopt(setting, bytes);
        }
    }
}
