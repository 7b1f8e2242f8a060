//! A disk that remembers what was synced, and a clock that moves when told.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read as _;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use topics_store::{Clock, Disk, DiskFile, Space, SteadyClock, holds_store_lock};

/// The true time, and how far the machine's clock is off it.
pub struct TestClock {
    true_ms: AtomicU64,
    error_ms: AtomicI64,
}

impl TestClock {
    pub fn new() -> Self {
        TestClock { true_ms: 1_800_000_000_000.into(), error_ms: 0.into() }
    }

    pub fn advance(&self, ms: i64) {
        self.true_ms.fetch_add(ms as u64, Relaxed);
    }

    /// Puts the machine's clock this far off, while no time passes.
    pub fn set_error(&self, ms: i64) {
        self.error_ms.store(ms, Relaxed);
    }

    /// The clock of an engine on this machine, whose first start was at the right time.
    pub fn of_engine(self: &Arc<Self>) -> Arc<dyn Clock> {
        Arc::new(SteadyClock::new(Arc::new(MachineClock(self.clone())), self.clone(), Some(0)))
    }
}

impl Clock for TestClock {
    fn now_ms(&self) -> u64 {
        self.true_ms.load(Relaxed)
    }
}

struct MachineClock(Arc<TestClock>);

impl Clock for MachineClock {
    fn now_ms(&self) -> u64 {
        self.0.now_ms().saturating_add_signed(self.0.error_ms.load(Relaxed))
    }
}

#[derive(Default)]
struct Content {
    written: Vec<u8>,
    synced: Vec<u8>,
    /// After a failed sync these still read well, but reach the disk only if written again.
    dropped: BTreeSet<usize>,
}

type Names = BTreeMap<String, Arc<Mutex<Content>>>;

#[derive(Default)]
struct Directory {
    names: Names,
    synced: Names,
    /// How many more changes succeed.
    changes_left: Option<u64>,
    /// Whether the failure after them is a single one.
    fails_once: bool,
    opened: Vec<String>,
    volume: Volume,
    /// Runs at the next sync of a file that is not the log.
    interruption: Option<Box<dyn FnOnce() + Send>>,
    /// Runs at the next sync of the log.
    log_interruption: Option<Box<dyn FnOnce() + Send>>,
    on_read: Option<Arc<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Copy, Default)]
struct Volume {
    /// Unlimited without one.
    size_bytes: Option<u64>,
    spare_bytes: u64,
    foreign_bytes: u64,
}

impl Directory {
    fn change(&mut self) -> io::Result<()> {
        match &mut self.changes_left {
            Some(0) if self.fails_once => {
                self.changes_left = None;
                return Err(io::Error::other("a passing fault"));
            }
            Some(0) => return Err(ErrorKind::StorageFull.into()),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    fn space(&self) -> Space {
        let Volume { size_bytes, spare_bytes, foreign_bytes } = self.volume;
        let Some(total_bytes) = size_bytes else {
            return Space { free_bytes: u64::MAX, total_bytes: u64::MAX };
        };
        let used: u64 = self.names.values().map(|it| it.lock().unwrap().written.len() as u64).sum();
        Space {
            free_bytes: total_bytes.saturating_sub(used + spare_bytes + foreign_bytes),
            total_bytes,
        }
    }
}

#[derive(Clone, Default)]
pub struct TestDisk(Arc<Mutex<Directory>>);

impl TestDisk {
    /// Lets this many more writes, syncs and directory changes through, and fails the rest.
    pub fn fail_after(&self, changes: Option<u64>) {
        let mut directory = self.0.lock().unwrap();
        (directory.changes_left, directory.fails_once) = (changes, false);
    }

    /// As [`Self::fail_after`], but only one fails.
    pub fn fail_once_after(&self, changes: u64) {
        let mut directory = self.0.lock().unwrap();
        (directory.changes_left, directory.fails_once) = (Some(changes), true);
    }

    pub fn of_size(size_bytes: u64) -> Self {
        let volume = Volume { size_bytes: Some(size_bytes), ..Volume::default() };
        TestDisk(Arc::new(Mutex::new(Directory { volume, ..Directory::default() })))
    }

    /// Something else takes all but this much of the volume, or with `None` gives it back.
    pub fn fill(&self, free_bytes: Option<u64>) {
        let mut directory = self.0.lock().unwrap();
        directory.volume.foreign_bytes = 0;
        let available = directory.space().free_bytes;
        directory.volume.foreign_bytes =
            free_bytes.map_or(0, |free| available.saturating_sub(free));
    }

    pub fn interrupt(&self, interruption: Option<Box<dyn FnOnce() + Send>>) {
        self.0.lock().unwrap().interruption = interruption;
    }

    pub fn interrupt_log(&self, interruption: impl FnOnce() + Send + 'static) {
        self.0.lock().unwrap().log_interruption = Some(Box::new(interruption));
    }

    /// Runs `hook` at the start of every read.
    pub fn on_read(&self, hook: Option<Arc<dyn Fn() + Send + Sync>>) {
        self.0.lock().unwrap().on_read = hook;
    }

    pub fn flip(&self, name: &str, bit: usize) {
        let mut bytes = self.files(name).remove(name).unwrap();
        bytes[bit / 8] ^= 1 << (bit % 8);
        self.put(name, &bytes);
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
            let Content { written, synced, .. } = &*content.lock().unwrap();
            let mut kept = synced.clone();
            if let Some(tail) = written.strip_prefix(&synced[..]) {
                kept.extend(&tail[..pick(tail.len() + 1)]);
                // Pages reach the disk in any order.
                let hole = synced.len() + pick(2 * tail.len() + 1);
                kept.iter_mut().skip(hole).take(16).for_each(|byte| *byte = 0);
            }
            (
                name,
                Arc::new(Mutex::new(Content {
                    written: kept.clone(),
                    synced: kept,
                    ..Content::default()
                })),
            )
        };
        let names: Names = names.into_iter().map(survivor).collect();
        *directory = Directory {
            synced: names.clone(),
            names,
            volume: directory.volume,
            ..Directory::default()
        };
    }

    /// Loses all but the first unsynced bytes of each file.
    pub fn cut_power_keeping(&self, bytes: usize) {
        for content in self.0.lock().unwrap().names.values() {
            let Content { written, synced, .. } = &mut *content.lock().unwrap();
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
        self.files("").values().any(|bytes| holds_text(bytes, text))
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

    /// Every call of the store's comes through here, so every test holds it to its lock's first rule.
    fn for_io(&self) -> MutexGuard<'_, Directory> {
        assert!(!holds_store_lock(), "I/O under the store's lock");
        self.0.lock().unwrap()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Directory) -> Option<T>) -> io::Result<T> {
        let mut directory = self.for_io();
        directory.change()?;
        change(&mut directory).ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for TestDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.for_io().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.change(|directory| Some(directory.names.insert(name.into(), Arc::default())))?;
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let mut directory = self.for_io();
        directory.opened.push(name.into());
        let content = directory.names.get(name).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Arc::new(TestFile { disk: self.clone(), content, is_log: name.ends_with(".log") }))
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

    fn space(&self) -> io::Result<Space> {
        Ok(self.for_io().space())
    }

    fn keep_spare(&self, bytes: u64) -> io::Result<()> {
        self.for_io().volume.spare_bytes = bytes;
        Ok(())
    }
}

struct TestFile {
    disk: TestDisk,
    content: Arc<Mutex<Content>>,
    is_log: bool,
}

impl TestFile {
    fn change(&self, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        self.disk.for_io().change()?;
        change(&mut self.content.lock().unwrap());
        Ok(())
    }
}

impl DiskFile for TestFile {
    fn size(&self) -> io::Result<u64> {
        drop(self.disk.for_io());
        Ok(self.content.lock().unwrap().written.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let hook = self.disk.for_io().on_read.clone();
        hook.iter().for_each(|hook| hook());
        let content = self.content.lock().unwrap();
        let range = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(content.written.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let room =
            self.disk.space()?.free_bytes.saturating_add(self.size()?.saturating_sub(offset));
        let mut outcome = self.disk.for_io().change();
        let mut length = bytes.len().min(room as usize);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull) {
            return outcome;
        } else if outcome.is_err() {
            length /= 2;
        } else if length < bytes.len() {
            outcome = Err(ErrorKind::StorageFull.into());
        }
        let (range, Content { written, dropped, .. }) =
            (offset as usize..offset as usize + length, &mut *self.content.lock().unwrap());
        written.resize(written.len().max(range.end), 0);
        written[range.clone()].copy_from_slice(&bytes[..length]);
        dropped.retain(|at| !range.contains(at));
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.change(|content| {
            content.written.resize(size as usize, 0);
            content.dropped.split_off(&(size as usize));
        })
    }

    fn sync(&self) -> io::Result<()> {
        let interruption = self.disk.for_io().interruption.take_if(|_| !self.is_log);
        let of_log = self.disk.for_io().log_interruption.take_if(|_| self.is_log);
        interruption.into_iter().chain(of_log).for_each(|interruption| interruption());
        let outcome = self.disk.for_io().change();
        let Content { written, synced, dropped } = &mut *self.content.lock().unwrap();
        match outcome {
            Ok(()) => {
                *synced = written.clone();
                dropped.iter().for_each(|at| synced[*at] = 0);
            }
            Err(_) => dropped.extend(synced.len()..written.len()),
        }
        outcome
    }
}

/// Whether a file holds `text`, as it is or in any zstd frame, wherever that begins.
pub fn holds_text(file: &[u8], text: &str) -> bool {
    let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
    let frames = (0..file.len()).filter(|at| file[*at..].starts_with(b"\x28\xb5\x2f\xfd"));
    let mut decoded = frames.map(|at| {
        let mut plain = Vec::new();
        // What could be read of a damaged frame counts too.
        let _ = zstd::Decoder::new(&file[at..]).unwrap().single_frame().read_to_end(&mut plain);
        plain
    });
    holds(file) || decoded.any(|plain| holds(&plain))
}
