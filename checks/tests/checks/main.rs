//! Tests of the repository as a whole. They need its binaries, so run them with `--workspace`.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod compatibility;
mod layout;
mod surface;

use std::fs;
use std::path::{Path, PathBuf};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// The path and the text of every file under `folder` whose name ends with `suffix`.
fn files_under(folder: &Path, suffix: &str) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path, suffix));
        } else if path.to_string_lossy().ends_with(suffix) {
            let text = fs::read_to_string(&path).unwrap();
            files.push((path, text));
        }
    }
    files.sort();
    files
}
