//! Read-only views of files, for copying a directory that is in use and for reading past lost
//! sectors.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::{Disk, DiskFile, Space, is_lost_sector};

const SECTOR_BYTES: usize = 4096;

/// Some open files, as a directory that can only be read.
pub(crate) struct View(pub BTreeMap<String, Arc<dyn DiskFile>>);

/// The first bytes of a file, for reading only.
pub(crate) struct Viewed {
    pub file: Arc<dyn DiskFile>,
    pub size_bytes: u64,
    /// Whether a sector that the drive has lost reads as zeros.
    pub is_lenient: bool,
}

fn refuse<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for View {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.0.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn create(&self, _: &str) -> io::Result<Arc<dyn DiskFile>> {
        refuse()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        refuse()
    }

    fn sync(&self) -> io::Result<()> {
        refuse()
    }

    fn space(&self) -> io::Result<Space> {
        refuse()
    }

    fn keep_spare(&self, _: u64) -> io::Result<()> {
        refuse()
    }
}

impl Viewed {
    pub fn leniently(file: Arc<dyn DiskFile>) -> io::Result<Self> {
        Ok(Viewed { size_bytes: file.size()?, file, is_lenient: true })
    }
}

impl DiskFile for Viewed {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size_bytes)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self.file.read_at(offset, buffer) {
            Err(error) if self.is_lenient && is_lost_sector(&error) => {
                let in_sector = SECTOR_BYTES - offset as usize % SECTOR_BYTES;
                let (first, rest) = buffer.split_at_mut(in_sector.min(buffer.len()));
                let mut offset = offset;
                for sector in [first].into_iter().chain(rest.chunks_mut(SECTOR_BYTES)) {
                    self.file.read_at(offset, sector).unwrap_or_else(|_| sector.fill(0));
                    offset += sector.len() as u64;
                }
                Ok(())
            }
            read => read,
        }
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        refuse()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        refuse()
    }

    fn sync(&self) -> io::Result<()> {
        refuse()
    }
}
