//! The figures of an engine's archive.

use topics_service::metrics::{Families, label, seconds, unlabelled};

use crate::archive::Archive;

pub(super) fn archive(families: &mut Families, archive: &Archive) {
    let requests =
        archive.objects.requests().map(|(kind, count)| (vec![label("kind", kind)], count as f64));
    families.add(
        "topics_archive_requests_total",
        "Requests to the archive's object store.",
        requests,
    );
    let failed = unlabelled(archive.objects.failed_requests());
    families.add("topics_archive_failed_requests_total", "Those of them that failed.", [failed]);
    let Some(status) = archive.archiver.get().map(|archiver| archiver.status()) else { return };
    for (name, help, ms) in [
        (
            "topics_archive_lag_seconds",
            "The age of the oldest change that the archive lacks.",
            status.lag_ms,
        ),
        (
            "topics_archive_ship_interval_seconds",
            "How often the log is shipped.",
            archive.settings.archive_ship_every_ms,
        ),
        (
            "topics_failover_timestamp_seconds",
            "When this volume took the store over with no clean stop, or 0.",
            status.failover_ts,
        ),
    ] {
        families.add(name, help, [(Vec::new(), seconds(ms))]);
    }
    for (name, help, value) in [
        ("topics_archive_lag_bytes", "Log that the archive lacks.", status.lag_bytes),
        (
            "topics_archive_complete",
            "1 if a successor could continue from the archive.",
            status.is_complete.into(),
        ),
        (
            "topics_archive_offloaded_bytes",
            "Data files that are only in the archive.",
            status.archive_only_bytes,
        ),
        (
            "topics_archive_healed_blocks_total",
            "Damaged blocks that were replaced from the archive.",
            status.healed_pieces,
        ),
    ] {
        families.add(name, help, [unlabelled(value)]);
    }
}
