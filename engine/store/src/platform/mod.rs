//! All that the store asks of the machine, so that a test can stand in for it.

mod os;
mod steady;
mod view;

use std::io;
use std::sync::Arc;

pub use self::os::{OsDisk, SystemClock, UptimeClock};
pub use self::steady::SteadyClock;
pub(crate) use self::view::{View, Viewed};

pub trait Clock: Send + Sync {
    /// Milliseconds since the epoch. It may step either way, and the store believes it at once: see
    /// [`SteadyClock`].
    fn now_ms(&self) -> u64;
}

/// One flat directory.
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file for reading and writing, empty whether or not it existed.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the creations, renames and removals so far survive a power cut.
    fn sync(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    /// Keeps this much of the volume from everyone, in place of what was kept before.
    fn keep_spare(&self, bytes: u64) -> io::Result<()>;
    /// Runs `work` once, on this thread. It makes many reads, or waits for a caller that does.
    fn at_length(&self, work: &mut dyn FnMut()) {
        work();
    }
}

/// The volume that a directory is on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer, or fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the content and size survive a power cut.
    fn sync(&self) -> io::Result<()>;
}

/// Reads from `offset` to the end of the file.
pub(crate) fn read_rest(file: &dyn DiskFile, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.size()?.saturating_sub(offset) as usize];
    file.read_at(offset, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn is_lost_sector(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}

/// Runs work that may take long, with an async runtime's other work moved off this thread.
pub(crate) fn run_blocking<T>(disk: &dyn Disk, mut work: impl FnMut() -> T) -> T {
    let mut outcome = None;
    disk.at_length(&mut || outcome = Some(work()));
    outcome.unwrap_or_else(work)
}
