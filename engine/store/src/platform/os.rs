//! The real disk and the real clocks.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Clock, Disk, DiskFile, Space};

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }
}

/// Milliseconds since the machine started. It never steps, and it counts the time spent suspended.
#[derive(Default)]
#[non_exhaustive]
pub struct UptimeClock;

impl Clock for UptimeClock {
    fn now_ms(&self) -> u64 {
        #[cfg(target_os = "linux")]
        let clock = rustix::time::ClockId::Boottime;
        #[cfg(not(target_os = "linux"))]
        let clock = rustix::time::ClockId::Monotonic;
        let uptime = rustix::time::clock_gettime(clock);
        uptime.tv_sec as u64 * 1000 + uptime.tv_nsec as u64 / 1_000_000
    }
}

type ColdRead = fn(&mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;

/// A real directory.
pub struct OsDisk {
    path: PathBuf,
    directory: File,
    cold_read: ColdRead,
    /// Held against other processes. `None` if the directory is only being read.
    lock: Option<File>,
}

impl OsDisk {
    /// Creates the directory if it is missing, and locks it for as long as this lives.
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&path)?;
        // A new directory survives a power cut only once its parent is synced.
        for parent in path.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        let lock = read_write().create(true).open(path.join("LOCK"))?;
        try_lock(&lock, "another engine is using it")?;
        Ok(OsDisk {
            directory: File::open(&path)?,
            path,
            cold_read: |read| read(),
            lock: Some(lock),
        })
    }

    /// Opens a directory that an engine may be using, to copy it. Backups take turns, since one
    /// might prune what another is about to rely on.
    pub fn open_for_backup(path: &Path) -> io::Result<Self> {
        let directory = File::open(path)?;
        try_lock(&directory, "another backup of it is running")?;
        Ok(OsDisk { directory, path: path.to_owned(), cold_read: |read| read(), lock: None })
    }

    /// Runs each read that misses the page cache, and each long run of reads, through `wrapper`, so that
    /// an async runtime can move its other work off the thread first.
    pub fn with_cold_reads(self, wrapper: ColdRead) -> Self {
        OsDisk { cold_read: wrapper, ..self }
    }

    fn file(&self, name: &str, options: &OpenOptions) -> io::Result<Arc<dyn DiskFile>> {
        let file = options.open(self.path.join(name))?;
        Ok(Arc::new(OsFile { file, cold_read: self.cold_read }))
    }
}

fn try_lock(file: &File, if_taken: &str) -> io::Result<()> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other(if_taken),
        TryLockError::Error(error) => error,
    })
}

fn read_write() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options
}

impl Disk for OsDisk {
    fn at_length(&self, work: &mut dyn FnMut()) {
        let _ = (self.cold_read)(&mut || {
            work();
            Ok(())
        });
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.file(name, read_write().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.file(name, read_write().write(self.lock.is_some()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.directory)?;
        // Some file systems report no size at all.
        let bytes = |blocks: u64| {
            if volume.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(volume.f_frsize) }
        };
        Ok(Space { free_bytes: bytes(volume.f_bavail), total_bytes: bytes(volume.f_blocks) })
    }

    /// The blocks belong to the lock file, beyond its end.
    fn keep_spare(&self, bytes: u64) -> io::Result<()> {
        let lock = self.lock.as_ref().ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        match bytes {
            0 => lock.set_len(0),
            #[cfg(not(target_os = "linux"))]
            _ => Err(io::ErrorKind::Unsupported.into()),
            #[cfg(target_os = "linux")]
            _ => Ok(rustix::fs::fallocate(lock, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes)?),
        }
    }
}

struct OsFile {
    file: File,
    cold_read: ColdRead,
}

impl OsFile {
    /// Reads as much as the page cache holds. Any failure is left for the blocking read to report.
    #[cfg(target_os = "linux")]
    fn read_cached(&self, offset: u64, buffer: &mut [u8]) -> usize {
        use rustix::io::{ReadWriteFlags, preadv2};
        let buffers = &mut [io::IoSliceMut::new(buffer)];
        preadv2(&self.file, buffers, offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
    }

    #[cfg(not(target_os = "linux"))]
    fn read_cached(&self, _offset: u64, _buffer: &mut [u8]) -> usize {
        0
    }
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let cached = self.read_cached(offset, buffer);
        let rest = &mut buffer[cached..];
        if rest.is_empty() {
            return Ok(());
        }
        (self.cold_read)(&mut || self.file.read_exact_at(rest, offset + cached as u64))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
