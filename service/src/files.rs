//! Following files that change while the program runs, such as a mounted Secret.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

const REREAD_EVERY: Duration = Duration::from_secs(1);

/// Keeps what `parse` makes of some files current: the kubelet replaces tokens and certificates
/// under a running process. Only the first reading can fail; later, the last good one stays.
pub fn follow<T: Send + Sync + 'static>(
    paths: Vec<PathBuf>,
    parse: impl Fn(&[Vec<u8>]) -> Result<T> + Send + 'static,
) -> Result<watch::Receiver<T>> {
    let mut contents = read(&paths)?;
    let first = parse(&contents).with_context(|| format!("cannot use {paths:?}"))?;
    let (current, followed) = watch::channel(first);
    tokio::spawn(async move {
        while !current.is_closed() {
            tokio::time::sleep(REREAD_EVERY).await;
            let Some(latest) = read(&paths).ok().filter(|it| *it != contents) else { continue };
            match parse(&latest) {
                Ok(parsed) => _ = current.send_replace(parsed),
                Err(error) => tracing::warn!(?paths, %error, "keeping what these held before"),
            }
            contents = latest;
        }
    });
    Ok(followed)
}

/// Less any byte order mark.
fn read(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let read = |path| {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    paths.iter().map(read).collect()
}
