//! The engine's own small files, beside the store's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// It is there from the opening of the store until its clean close.
const RUNNING: &str = "RUNNING";

/// Says whether the mark was still there. It only feeds an alert, so a failure stops nothing.
pub(crate) fn mark_running(directory: &Path) -> bool {
    let was_running = directory.join(RUNNING).exists();
    if !was_running && let Err(error) = replace(directory, RUNNING, &[]) {
        tracing::warn!(%error, "cannot write {RUNNING}, so an unclean stop would raise no alert");
    }
    was_running
}

pub(crate) fn mark_stopped(directory: &Path) {
    let _ =
        fs::remove_file(directory.join(RUNNING)).and_then(|()| File::open(directory)?.sync_all());
}

/// After a crash the file holds all of `bytes`, or what it held before.
pub(crate) fn replace(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = directory.join(name).with_extension("draft");
    let written = File::create(&draft)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    written.inspect_err(|_| _ = fs::remove_file(&draft))?;
    fs::rename(draft, directory.join(name))?;
    File::open(directory)?.sync_all()
}
