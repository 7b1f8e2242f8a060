//! The engine's own small files, beside the store's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// After a crash the file holds all of `bytes`, or what it held before.
pub(crate) fn replace(directory: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = directory.join(name).with_extension("draft");
    let written = File::create(&draft)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    written.inspect_err(|_| _ = fs::remove_file(&draft))?;
    fs::rename(draft, directory.join(name))?;
    File::open(directory)?.sync_all()
}
