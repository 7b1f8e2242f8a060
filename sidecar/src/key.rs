use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::HeaderValue;
use tokio::sync::watch;

const REREAD_EVERY: Duration = Duration::from_secs(1);

/// The current `Authorization` header.
pub type Key = watch::Receiver<HeaderValue>;

/// Reads the key, and keeps reading it: the kubelet replaces the file when its Secret changes.
pub fn follow(path: PathBuf) -> Result<Key> {
    let first = read(&path).with_context(|| format!("cannot read a key from {path:?}"))?;
    let (current, key) = watch::channel(first);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(REREAD_EVERY).await;
            // While the file is being replaced, the last key is the best there is.
            if let Ok(latest) = read(&path) {
                current.send_replace(latest);
            }
        }
    });
    Ok(key)
}

fn read(path: &Path) -> Result<HeaderValue> {
    let text = std::fs::read_to_string(path)?;
    let key = text.trim_start_matches('\u{feff}').trim();
    ensure!(!key.is_empty(), "the file is empty");
    let mut header =
        HeaderValue::try_from(format!("Bearer {key}")).context("it is not one line")?;
    header.set_sensitive(true);
    Ok(header)
}
