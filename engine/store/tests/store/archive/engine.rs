//! A store with its archiver, started and stopped in the order that the engine uses.

use std::ops::Deref;
use std::sync::Arc;

use futures::executor::block_on;
use topics_protocol::{Durability, TopicConfig};
use topics_store::archive::{ArchiveError, ArchiveOptions, Archiver, Expected, TakeOver};
use topics_store::offline::Directory;
use topics_store::{Configure, Options, Store};

use super::bucket::Bucket;
use crate::rig::{Rig, config};
use crate::simulated::{TestClock, TestDisk};

pub const HISTORY_MS: u64 = 3000;

pub fn awaited(change: impl FnOnce(&mut TopicConfig)) -> TopicConfig {
    config(Durability::Fsync, |config| {
        config.await_archive = true;
        change(config);
    })
}

/// A volume, and all that an engine on it is started with.
#[derive(Clone)]
pub struct Node {
    pub disk: TestDisk,
    pub clock: Arc<TestClock>,
    pub bucket: Bucket,
    pub options: ArchiveOptions,
}

pub struct Engine {
    rig: Rig,
    pub node: Node,
    pub archiver: Archiver,
}

impl Deref for Engine {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Node {
    pub fn first(seed: u64) -> Self {
        let clock = Arc::new(TestClock::new());
        let mut options = ArchiveOptions::default();
        options.history_ms = HISTORY_MS;
        Node { disk: TestDisk::default(), bucket: Bucket::new(clock.clone(), seed), clock, options }
    }

    /// Another node with a blank volume, and the same archive.
    pub fn other(&self, volume: u32) -> Self {
        Node { disk: TestDisk::default(), bucket: self.bucket.for_volume(volume), ..self.clone() }
    }

    pub fn directory(&self) -> Directory {
        let mut options = Options::for_memory(64 << 20);
        options.block_bytes = 200;
        options.cache_bytes = 4 << 10;
        Directory { disk: Arc::new(self.disk.clone()), clock: self.clock.clone(), options }
    }

    /// It has not joined its archive yet.
    pub fn open(&self) -> Result<Engine, ArchiveError> {
        let Directory { disk, clock, options } = self.directory();
        let store = Arc::new(Store::open(disk, clock, options.clone())?);
        let archiver =
            Archiver::attach(store.clone(), Arc::new(self.bucket.clone()), self.options.clone())?;
        let rig = Rig { disk: self.disk.clone(), clock: self.clock.clone(), options, store };
        Ok(Engine { rig, node: self.clone(), archiver })
    }

    pub fn start(&self) -> Engine {
        let engine = self.open().unwrap();
        engine.ship();
        engine
    }

    pub fn take_over(&self, how: TakeOver) -> Result<Engine, ArchiveError> {
        self.clock.advance(10);
        block_on(self.directory().take_over(&self.bucket, how, Expected::default()))?;
        Ok(self.start())
    }
}

impl Engine {
    /// Ships until the archive has everything.
    pub fn ship(&self) {
        self.store.commit().unwrap();
        while block_on(self.archiver.ship_checkpoint()).unwrap()
            | block_on(self.archiver.ship_log()).unwrap()
        {}
    }

    pub fn declare(&self, name: &str, config: TopicConfig) {
        let ticket = self.store.configure(name, Configure::to(config)).unwrap().ticket;
        self.ship();
        ticket.outcome().unwrap().unwrap();
    }

    pub fn stop(&self) {
        self.store.close().unwrap();
        block_on(self.archiver.close()).unwrap();
    }
}
