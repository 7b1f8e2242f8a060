//! The figures that stand once for an engine.

use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::sharing::Usage;
use topics_service::metrics::{Families, label, seconds, unlabelled};
use topics_store::Store;

use crate::app::App;
use crate::clock;

pub(super) fn process(families: &mut Families, app: &App) {
    let ready = u64::from(app.ready().is_ok());
    families.add("topics_ready", "1 if the engine is serving requests.", [unlabelled(ready)]);
    families.add(
        "topics_streams",
        "Open streams and WebSockets.",
        [unlabelled(app.streams.usage().used)],
    );
    let usages = app.usages();
    let each = |figure: fn(&Usage) -> u64| {
        usages.iter().map(move |it| (vec![label("limit", it.limit)], figure(it) as f64))
    };
    families.add(
        "topics_limit_max",
        "The value of each engine-wide limit, or 0 if it is lifted.",
        each(|it| it.max),
    );
    families.add(
        "topics_limit_used",
        "How much of each engine-wide limit is in use.",
        each(|it| it.used),
    );
    families.add(
        "topics_clock_step_seconds",
        "How far the machine's clock is ahead of the engine's, during a step that is being ignored.",
        [(Vec::new(), clock::shared().step_ms() as f64 / 1000.0)],
    );
    let responses = app.responses.by_status.iter().map(|counter| counter.load(Relaxed)).enumerate();
    families.add(
        "topics_http_responses_total",
        "Responses of the API, by status code.",
        responses
            .filter(|(_, count)| *count > 0)
            .map(|(code, count)| (vec![label("code", &code.to_string())], count as f64)),
    );
    families.add_histograms(
        "topics_http_request_duration_seconds",
        "How long the engine took over requests, less those with wait_ms.",
        app.responses.durations().map(|(kind, histogram)| (vec![label("kind", kind)], histogram)),
    );
    let mut time = |name, help, ts| families.add(name, help, [(Vec::new(), seconds(ts))]);
    time(
        "topics_unclean_start_timestamp_seconds",
        "When the engine started, if that was after a crash, or 0.",
        if app.is_unclean_start.load(Relaxed) { app.started_ts } else { 0 },
    );
    if app.settings.backup.are_on() {
        let taken_ms = app.backups.last_taken_ms.load(Relaxed);
        time(
            "topics_backup_timestamp_seconds",
            "When the newest whole backup was taken, or 0.",
            taken_ms,
        );
        let due_ts = match taken_ms {
            0 if app.backups.failure().is_some() => Some(app.started_ts),
            0 => app.settings.backup.due_after(app.started_ts),
            _ => app.settings.backup.due_after(taken_ms),
        };
        time(
            "topics_backup_due_timestamp_seconds",
            "When the next backup is or was due.",
            due_ts.unwrap_or(0),
        );
        families.add(
            "topics_backup_failures_total",
            "Backups that failed.",
            [unlabelled(app.backups.failures.load(Relaxed))],
        );
    }
}

pub(super) fn store(families: &mut Families, store: &Store) {
    let engine = store.statistics();
    for (name, help, value) in [
        ("topics_topics", "Topics on this engine.", engine.topics),
        ("topics_routers", "Routers on this engine.", engine.routers),
        ("topics_groups", "Groups on this engine.", engine.groups),
        (
            "topics_receipts",
            "Appends remembered in case a sidecar sends them again.",
            engine.receipts,
        ),
        ("topics_watch_sessions", "Watch sessions, with a stream or not.", engine.watch_sessions),
        ("topics_wal_fsyncs_total", "Syncs of the log.", engine.syncs),
        ("topics_volume_bytes", "Size of the volume.", engine.volume_bytes),
        ("topics_volume_free_bytes", "Free space on the volume.", engine.free_bytes),
        (
            "topics_storage_full",
            "1 while writes are refused for lack of space.",
            engine.is_full.into(),
        ),
        (
            "topics_corrupt_extents",
            "Damaged extents that the scrub has found.",
            engine.corrupt_extents,
        ),
        ("topics_scrub_bytes_total", "Data that the scrub has checked.", engine.scrubbed_bytes),
        (
            "topics_scrub_timestamp_seconds",
            "When the scrub last got through all data, or 0.",
            engine.scrubbed_ts / 1000,
        ),
        ("topics_wal_bytes", "Log that a restart would replay.", engine.log_bytes),
        ("topics_data_bytes", "Size of the data files.", engine.data_bytes),
        ("topics_ephemeral_bytes", "Memory held by ephemeral topics.", engine.ephemeral_bytes),
        ("topics_event_bytes", "Memory that events topics hold for readers.", engine.event_bytes),
    ] {
        families.add(name, help, [unlabelled(value)]);
    }
    let syncing = (Vec::new(), engine.sync_time.as_secs_f64());
    families.add("topics_wal_fsync_seconds_total", "Time spent in syncs of the log.", [syncing]);
}
