//! What the commands print.

use std::io::Write;
use std::time::{Duration, Instant};

use topics_store::offline::{Finding, Report};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// A closed pipe is no reason to stop.
macro_rules! say {
    ($($words:tt)*) => { _ = std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($words)*))) };
}
pub(super) use say;

pub(super) fn topics(report: &Report) -> String {
    format!("{} topic{}", report.topics, if report.topics == 1 { "" } else { "s" })
}

pub(super) fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// Prints a line at the start, and then every second.
pub(super) fn progress(verb: &'static str) -> impl FnMut(u64, u64) + Send {
    let mut next = Instant::now();
    move |done_bytes, total_bytes| {
        if Instant::now() >= next {
            let _ =
                writeln!(std::io::stderr(), "{verb} {} of {}", mib(done_bytes), mib(total_bytes));
            next = Instant::now() + PROGRESS_EVERY;
        }
    }
}

pub(super) fn print_findings(report: &Report) {
    for Finding { topic, error, records, .. } in &report.findings {
        match topic {
            Some(topic) => say!("topic {topic}: {error}; {records} live records are unreadable"),
            None => say!("{error}"),
        }
    }
}

pub(super) fn print_repairs(report: &Report) {
    if !report.findings.is_empty() {
        say!("Repaired. Readers are told of what was unreadable by corrupt tombstones.");
    }
    if report.findings.iter().any(|finding| finding.topic.is_none()) {
        say!(
            "A delete or a config change in the damaged part of the log is undone: repeat the recent ones."
        );
    }
    if !report.set_aside.is_empty() {
        say!(
            "What was removed is set aside in the data directory. Erasure does not reach these files, so delete them when you are done:"
        );
        report.set_aside.iter().for_each(|name| say!("  {name}"));
    }
}
