//! A disk that remembers what was synced, and a clock that moves when told.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use topics_store::{Clock, Disk, DiskFile};

pub struct TestClock(AtomicU64);

impl TestClock {
    pub fn new() -> Self {
        TestClock(1_800_000_000_000.into())
    }

    pub fn advance(&self, ms: i64) {
        self.0.fetch_add(ms as u64, Relaxed);
    }
}

impl Clock for TestClock {
    fn now_ms(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
struct Content {
    written: Vec<u8>,
    synced: Vec<u8>,
}

type Names = BTreeMap<String, Arc<Mutex<Content>>>;

#[derive(Default)]
struct Directory {
    names: Names,
    synced: Names,
    /// How many more changes succeed.
    changes_left: Option<u64>,
    opened: Vec<String>,
}

impl Directory {
    fn change(&mut self) -> io::Result<()> {
        match &mut self.changes_left {
            Some(0) => return Err(ErrorKind::StorageFull.into()),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct TestDisk(Arc<Mutex<Directory>>);

impl TestDisk {
    /// Lets this many more writes, syncs and directory changes through, and fails the rest.
    pub fn fail_after(&self, changes: Option<u64>) {
        self.0.lock().unwrap().changes_left = changes;
    }

    /// Loses what was not synced. `pick(n)` chooses, below n, how much of it happens to survive.
    pub fn cut_power(&self, mut pick: impl FnMut(usize) -> usize) {
        let mut directory = self.0.lock().unwrap();
        let mut names = directory.synced.clone();
        let every: Vec<_> = names.keys().chain(directory.names.keys()).cloned().collect();
        for name in every.into_iter().filter(|_| pick(3) == 0) {
            match directory.names.get(&name) {
                Some(content) => names.insert(name, content.clone()),
                None => names.remove(&name),
            };
        }
        let survivor = |(name, content): (String, Arc<Mutex<Content>>)| {
            let Content { written, synced } = &*content.lock().unwrap();
            let mut kept = synced.clone();
            if let Some(tail) = written.strip_prefix(&synced[..]) {
                kept.extend(&tail[..pick(tail.len() + 1)]);
                // Pages reach the disk in any order.
                let hole = synced.len() + pick(2 * tail.len() + 1);
                kept.iter_mut().skip(hole).take(16).for_each(|byte| *byte = 0);
            }
            (name, Arc::new(Mutex::new(Content { written: kept.clone(), synced: kept })))
        };
        let names: Names = names.into_iter().map(survivor).collect();
        *directory = Directory { synced: names.clone(), names, ..Directory::default() };
    }

    /// Loses all but the first unsynced bytes of each file.
    pub fn cut_power_keeping(&self, bytes: usize) {
        for content in self.0.lock().unwrap().names.values() {
            let Content { written, synced } = &mut *content.lock().unwrap();
            written.truncate(synced.len() + bytes);
        }
    }

    pub fn files(&self, suffix: &str) -> BTreeMap<String, Vec<u8>> {
        let directory = self.0.lock().unwrap();
        let named = directory.names.iter().filter(|(name, _)| name.ends_with(suffix));
        named
            .map(|(name, content)| (name.clone(), content.lock().unwrap().written.clone()))
            .collect()
    }

    pub fn holds(&self, text: &str) -> bool {
        self.files("").values().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
    }

    pub fn size_bytes(&self) -> usize {
        self.files("").values().map(Vec::len).sum()
    }

    pub fn put(&self, name: &str, bytes: &[u8]) {
        let file = self.create(name).unwrap();
        file.write_at(0, bytes).unwrap();
        file.sync().unwrap();
    }

    /// The files opened since the last call.
    pub fn take_opened(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().opened)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Directory) -> Option<T>) -> io::Result<T> {
        let mut directory = self.0.lock().unwrap();
        directory.change()?;
        change(&mut directory).ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for TestDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.change(|directory| Some(directory.names.insert(name.into(), Arc::default())))?;
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let mut directory = self.0.lock().unwrap();
        directory.opened.push(name.into());
        let content = directory.names.get(name).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Arc::new(TestFile { disk: self.clone(), content }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|Directory { names, .. }| {
            names.remove(from).map(|content| drop(names.insert(to.into(), content)))
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|directory| directory.names.remove(name).map(drop))
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|directory| {
            directory.synced = directory.names.clone();
            Some(())
        })
    }
}

struct TestFile {
    disk: TestDisk,
    content: Arc<Mutex<Content>>,
}

impl TestFile {
    fn change(&self, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        self.disk.0.lock().unwrap().change()?;
        change(&mut self.content.lock().unwrap());
        Ok(())
    }
}

impl DiskFile for TestFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().unwrap().written.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let content = self.content.lock().unwrap();
        let range = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(content.written.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        self.change(|Content { written, .. }| {
            written.resize(written.len().max(end), 0);
            written[start..end].copy_from_slice(bytes);
        })
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.change(|content| content.written.resize(size as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|content| content.synced = content.written.clone())
    }
}
