//! A store on a simulated machine, with sizes so small that a few records span many files.

use std::sync::Arc;

use topics_protocol::{Durability, Reason, RouterConfig, Seq, TagMatch, TopicConfig};
use topics_store::offline::{Directory, Image, Part};
use topics_store::{
    Append, AppendError, Appended, Batch, Configure, Options, Page, Read, ReadError, Record,
    Remove, Route, StorageError, Store,
};

use crate::simulated::{TestClock, TestDisk};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub data: String,
    pub meta: String,
    pub tag: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub seq: u64,
    pub ts: u64,
    pub content: Content,
}

pub fn batch(contents: &[Content]) -> Batch {
    let mut batch = Batch::default();
    for Content { data, meta, tag, node } in contents {
        let [tag, node] = [tag, node].map(|field| field.as_deref().map(str::as_bytes));
        batch.push(Record { data: data.as_bytes(), meta: meta.as_bytes(), tag, node });
    }
    batch
}

/// Records of 100 bytes each.
pub fn filler(count: usize) -> Vec<Content> {
    (0..count).map(|n| Content { data: format!("{n:0100}"), ..Content::default() }).collect()
}

pub fn tagged(tag: &str) -> Remove {
    let mut remove = Remove::default();
    remove.tag = Some(TagMatch::Equal(tag.to_owned()));
    remove
}

pub fn config(durability: Durability, change: impl FnOnce(&mut TopicConfig)) -> TopicConfig {
    let mut config = TopicConfig::of(durability);
    change(&mut config);
    config
}

/// What a reader was told on its way to the head.
#[derive(Debug, Default)]
pub struct Told {
    pub records: Vec<Stored>,
    pub gaps: Vec<(u64, u64, Reason)>,
}

pub struct Rig {
    pub disk: TestDisk,
    pub clock: Arc<TestClock>,
    pub options: Options,
    pub store: Arc<Store>,
}

impl Rig {
    pub fn new() -> Self {
        Rig::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Options)) -> Self {
        Rig::on(TestDisk::default(), change)
    }

    pub fn on(disk: TestDisk, change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::for_memory(64 << 20);
        (options.block_bytes, options.cache_bytes) = (200, 16 << 10);
        change(&mut options);
        let clock = Arc::new(TestClock::new());
        let store =
            Store::open(Arc::new(disk.clone()), clock.of_engine(), options.clone()).unwrap();
        Rig { disk, clock, options, store: store.into() }
    }

    /// Drops the store as SIGKILL would, and opens it again.
    pub fn reopen(&mut self) -> Result<(), StorageError> {
        let disk = Arc::new(self.disk.clone());
        self.store = Store::open(disk, self.clock.of_engine(), self.options.clone())?.into();
        Ok(())
    }

    pub fn directory(&self) -> Directory {
        Directory {
            disk: Arc::new(self.disk.clone()),
            clock: self.clock.clone(),
            options: self.options.clone(),
        }
    }

    /// The files of a backup taken now.
    pub fn back_up(&self) -> Result<Vec<(String, Vec<u8>)>, StorageError> {
        let Image { state, data, .. } = Image::take(&self.disk, |_| true)?;
        let read = |Part { name, size_bytes, file, .. }| {
            let mut bytes = vec![0; size_bytes as usize];
            file.unwrap().read_at(0, &mut bytes).unwrap();
            (name, bytes)
        };
        Ok(state.into_iter().chain(data).map(read).collect())
    }

    /// Loses everything that was not synced.
    pub fn cut_power(&mut self) {
        self.disk.cut_power(|choices| usize::from(choices == 3));
        self.reopen().unwrap();
    }

    pub fn put(&self, name: &str, config: TopicConfig) {
        let ticket = self.store.configure(name, Configure::to(config)).unwrap().ticket;
        self.store.commit().unwrap();
        if ticket.outcome().is_none() {
            self.store.flush().unwrap();
        }
        ticket.outcome().unwrap().unwrap();
    }

    pub fn try_append(&self, name: &str, count: usize) -> Result<Appended, AppendError> {
        self.store.append(name, Append::of(&batch(&filler(count))))
    }

    /// Appends, and syncs only if the acknowledgement needs it.
    pub fn append(&self, name: &str, count: usize) -> Appended {
        let appended = self.try_append(name, count).unwrap();
        if appended.ticket.waits() {
            self.store.commit().unwrap();
        }
        appended
    }

    pub fn page(&self, name: &str, read: Read<'_>) -> Result<(Page, Vec<Stored>), ReadError> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let mut records = Vec::new();
        let page = self.store.read(name, read, |seq, ts, Record { data, meta, tag, node }| {
            let (tag, node) = (tag.map(text), node.map(text));
            let content = Content { data: text(data), meta: text(meta), tag, node };
            records.push(Stored { seq: seq.0, ts, content });
        })?;
        Ok((page, records))
    }

    pub fn read_all(&self, name: &str, mut cursor: u64) -> Told {
        let mut told = Told::default();
        loop {
            let (page, records) = self.page(name, Read::above(Seq(cursor))).unwrap();
            told.gaps.extend(page.tombstone.map(|gap| (gap.gap_from.0, gap.gap_to.0, gap.reason)));
            told.records.extend(records);
            if page.caught_up() {
                return told;
            }
            cursor = page.next_cursor.0;
        }
    }

    /// Makes a router named `source>dest`.
    pub fn route(&self, source: &str, dest: &str, change: impl FnOnce(&mut RouterConfig)) {
        let mut config = RouterConfig::between(source, dest);
        change(&mut config);
        let _put = self
            .store
            .put_router(&format!("{source}>{dest}"), Route::to(config), |_| true)
            .unwrap();
        self.store.commit().unwrap();
    }

    /// Runs the routers until each is at its source's head or paused, and syncs their work.
    pub fn forward(&self) {
        for _ in 0..1000 {
            self.store.commit().unwrap();
            if !self.store.forward() && !self.store.synced().waits() {
                return;
            }
        }
        panic!("the routers never came to rest");
    }

    /// Panics unless the log on disk, replayed, gives the state in memory. A failing disk excuses it.
    pub fn check_against_log(&self) {
        match self.store.check_against_log() {
            Ok(verdict) => verdict.unwrap_or_else(|difference| panic!("{difference}")),
            Err(error) => assert!(matches!(error, StorageError::Io { .. }), "{error}"),
        }
    }

    pub fn erase(&self) {
        let erased = self.store.erase();
        while erased.outcome().is_none() {
            assert!(self.store.rewrite().unwrap(), "the erasure is stuck");
        }
    }

    /// Runs the background steps until they have nothing left to do.
    pub fn rest(&self) {
        for _ in 0..100 {
            self.clock.advance(60_000);
            self.store.sweep();
            let flushed = self.store.flush_is_due() && self.store.flush().is_ok();
            if !self.store.rewrite().unwrap() && !flushed {
                return;
            }
        }
        panic!("the store never came to rest");
    }
}
