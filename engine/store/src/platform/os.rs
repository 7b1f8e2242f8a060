use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Clock, Disk, DiskFile};

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }
}

type ColdRead = fn(&mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;

/// A real directory, locked against other processes for as long as this lives.
pub struct OsDisk {
    path: PathBuf,
    directory: File,
    cold_read: ColdRead,
    _lock: File,
}

impl OsDisk {
    /// Creates the directory if it is missing.
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&path)?;
        // A new directory survives a power cut only once its parent is synced.
        for parent in path.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        let lock = read_write().create(true).open(path.join("LOCK"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another engine is using it"),
            TryLockError::Error(error) => error,
        })?;
        Ok(OsDisk { directory: File::open(&path)?, path, cold_read: |read| read(), _lock: lock })
    }

    /// Runs each read that misses the page cache through `wrapper`, so that an async runtime can
    /// move its other work off the thread first.
    pub fn with_cold_reads(self, wrapper: ColdRead) -> Self {
        OsDisk { cold_read: wrapper, ..self }
    }

    fn file(&self, name: &str, options: &OpenOptions) -> io::Result<Arc<dyn DiskFile>> {
        let file = options.open(self.path.join(name))?;
        Ok(Arc::new(OsFile { file, cold_read: self.cold_read }))
    }
}

fn read_write() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options
}

impl Disk for OsDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.file(name, read_write().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.file(name, &read_write())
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
