//! Which data files exist, and when one can be removed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::format::{DATA_FILES, data_object_name};

#[derive(Debug)]
pub(crate) struct DataFile {
    pub number: u64,
    /// Random for each start. With it, not even a copied directory gives one name to two contents.
    pub stamp: u64,
    /// Whether the rewriter has moved records out of it, which no log tells of.
    pub was_copied: AtomicBool,
    /// False if it is only in the archive.
    pub is_local: AtomicBool,
    /// Whether a checkpoint in the archive is known to list it, so that it may leave the volume.
    pub is_archived: AtomicBool,
    /// Grows while the file is being written, and never after.
    size_bytes: AtomicU64,
}

impl DataFile {
    pub fn name(&self) -> String {
        DATA_FILES.name(self.number)
    }

    pub fn object_name(&self) -> String {
        data_object_name(&self.name(), self.stamp)
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn grow(&self, bytes: u64) {
        self.size_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Every data file that may exist. A file is garbage once this holds the only reference to it:
/// topics, readers, writers and the last manifest all hold one while they need it.
#[derive(Debug, Default)]
pub(crate) struct Files {
    known: Vec<Arc<DataFile>>,
    /// Kept in the manifest, so that a name never stands for two contents.
    pub next_number: u64,
}

impl Files {
    pub fn add(&mut self, number: u64, stamp: u64, size_bytes: u64) -> Arc<DataFile> {
        let file = Arc::new(DataFile {
            number,
            stamp,
            was_copied: false.into(),
            is_local: true.into(),
            is_archived: false.into(),
            size_bytes: size_bytes.into(),
        });
        self.known.push(file.clone());
        self.next_number = self.next_number.max(number.saturating_add(1));
        file
    }

    pub fn allocate(&mut self, stamp: u64) -> Arc<DataFile> {
        self.add(self.next_number, stamp, 0)
    }

    pub fn numbers(&self) -> BTreeSet<u64> {
        self.known.iter().map(|file| file.number).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &DataFile> {
        self.known.iter().map(Arc::as_ref)
    }

    pub fn archive_only_bytes(&self) -> u64 {
        self.all()
            .filter(|file| !file.is_local.load(Ordering::Relaxed))
            .map(DataFile::size_bytes)
            .sum()
    }

    pub fn take_garbage(&mut self) -> Vec<Arc<DataFile>> {
        self.known.extract_if(.., |file| Arc::strong_count(file) == 1).collect()
    }

    pub fn size_bytes(&self) -> u64 {
        self.known.iter().map(|file| file.size_bytes()).sum()
    }
}
