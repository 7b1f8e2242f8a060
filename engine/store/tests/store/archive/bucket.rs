//! An object store in memory. Every request pauses before and after its effect, so that whoever polls
//! it decides the order of all things. It can fail in each way that a real one does.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use bytes::Bytes;
use fastrand::Rng;
use futures::FutureExt;
use topics_store::archive::{Answer, Listed, Objects};
use topics_store::{Clock, DiskFile, holds_store_lock};

use crate::simulated::TestClock;

/// The size of a link with no body.
const FENCE_BYTES: usize = 160;

enum Change {
    Create(String, Bytes),
    Put(String, Bytes),
    Delete(String),
}

pub struct Server {
    clock: Arc<TestClock>,
    pub rng: Rng,
    /// Each with the time at which it was written.
    pub objects: BTreeMap<String, (Bytes, u64)>,
    /// Of a hundred requests, how many go wrong.
    pub fault_rate: u32,
    pub is_down: bool,
    pub ignores_conditions: bool,
    pub writes: u64,
    /// The volume that has written each fence, by its name.
    fences: BTreeMap<String, u32>,
    /// Whether each volume's latest fence fell on a number that had been cleaned up, and so stopped nobody.
    pub has_fenced_in_vain: BTreeMap<u32, bool>,
    /// Changes that were reported as failed, and are still on their way.
    late: Vec<(u32, Change)>,
}

impl Server {
    /// Says whether it took effect.
    fn apply(&mut self, volume: u32, change: Change) -> bool {
        self.writes += 1;
        match change {
            Change::Create(name, _)
                if self.objects.contains_key(&name) && !self.ignores_conditions =>
            {
                return false;
            }
            Change::Create(name, bytes) | Change::Put(name, bytes) => {
                if name.starts_with("chain/") && bytes.len() == FENCE_BYTES {
                    let is_last = !self
                        .objects
                        .range(name.clone()..)
                        .any(|(later, _)| later.starts_with("chain/"));
                    self.has_fenced_in_vain.insert(volume, !is_last);
                    self.fences.insert(name.clone(), volume);
                }
                self.objects.insert(name, (bytes, self.clock.now_ms()));
            }
            Change::Delete(name) => _ = self.objects.remove(&name),
        }
        true
    }

    fn fails(&mut self) -> io::Result<()> {
        if self.is_down || self.rng.u32(..100) < self.fault_rate {
            Err(io::Error::other("no answer"))
        } else {
            Ok(())
        }
    }

    pub fn deliver_a_late_change(&mut self) {
        if !self.late.is_empty() {
            let (volume, change) = self.late.swap_remove(self.rng.usize(..self.late.len()));
            self.apply(volume, change);
        }
    }

    /// The volume whose engine has fenced all others.
    pub fn owner(&self) -> Option<u32> {
        self.fences.values().next_back().copied()
    }

    pub fn holds(&self, text: &str) -> bool {
        self.objects.values().any(|(bytes, _)| crate::simulated::holds_text(bytes, text))
    }
}

/// One volume's way to the server.
#[derive(Clone)]
pub struct Bucket {
    server: Arc<Mutex<Server>>,
    pub volume: u32,
}

async fn pause() {
    let mut has_paused = false;
    let poll = |context: &mut std::task::Context<'_>| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
    };
    std::future::poll_fn(poll).await;
}

impl Bucket {
    pub fn new(clock: Arc<TestClock>, seed: u64) -> Self {
        let server = Server {
            clock,
            rng: Rng::with_seed(seed),
            objects: BTreeMap::new(),
            fault_rate: 0,
            is_down: false,
            ignores_conditions: false,
            writes: 0,
            fences: BTreeMap::new(),
            has_fenced_in_vain: BTreeMap::new(),
            late: Vec::new(),
        };
        Bucket { server: Arc::new(server.into()), volume: 0 }
    }

    pub fn for_volume(&self, volume: u32) -> Self {
        Bucket { server: self.server.clone(), volume }
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        assert!(!holds_store_lock(), "a request under the store's lock");
        self.server.lock().unwrap()
    }

    async fn change(&self, change: Change) -> io::Result<bool> {
        pause().await;
        let outcome = self.change_now(change);
        pause().await;
        outcome
    }

    fn change_now(&self, change: Change) -> io::Result<bool> {
        let mut server = self.server();
        let Err(error) = server.fails() else { return Ok(server.apply(self.volume, change)) };
        let is_conditional = matches!(change, Change::Create(..)) && !server.ignores_conditions;
        match server.rng.u32(..5) {
            _ if server.is_down => {}
            0 => _ = server.apply(self.volume, change),
            1 => server.late.push((self.volume, change)),
            // S3's 409, which only means "try again".
            2 if is_conditional => return Ok(false),
            // The client's own second try has met the object of its first.
            3 if is_conditional => {
                server.apply(self.volume, change);
                return Ok(false);
            }
            _ => {}
        }
        Err(error)
    }

    async fn look<T>(&self, look: impl FnOnce(&Server) -> T) -> io::Result<T> {
        pause().await;
        let outcome = {
            let mut server = self.server();
            server.fails().map(|()| look(&server))
        };
        pause().await;
        outcome
    }
}

impl Objects for Bucket {
    fn location(&self) -> &str {
        "memory"
    }

    fn create<'a>(&'a self, name: &'a str, bytes: Bytes) -> Answer<'a, bool> {
        self.change(Change::Create(name.into(), bytes)).boxed()
    }

    fn put<'a>(&'a self, name: &'a str, bytes: Bytes) -> Answer<'a, ()> {
        self.change(Change::Put(name.into(), bytes)).map(|done| done.map(drop)).boxed()
    }

    fn upload<'a>(
        &'a self,
        name: &'a str,
        file: &'a dyn DiskFile,
        size_bytes: u64,
    ) -> Answer<'a, ()> {
        let upload = async move {
            let mut bytes = vec![0; size_bytes as usize];
            file.read_at(0, &mut bytes)?;
            self.put(name, bytes.into()).await
        };
        upload.boxed()
    }

    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Answer<'a, Option<Bytes>> {
        let Range { start, end } = range.unwrap_or(0..u64::MAX);
        let part = move |(bytes, _): &(Bytes, u64)| {
            bytes.slice(start as usize..bytes.len().min(end as usize))
        };
        self.look(move |server| server.objects.get(name).map(part)).boxed()
    }

    fn list<'a>(&'a self, folder: &'a str, after: Option<&'a str>) -> Answer<'a, Vec<Listed>> {
        let list = move |server: &Server| {
            let found = server
                .objects
                .iter()
                .filter(|(name, _)| name.starts_with(folder) && Some(name.as_str()) > after);
            found
                .map(|(name, (bytes, ts))| Listed::new(name.clone(), bytes.len() as u64, *ts))
                .collect()
        };
        self.look(list).boxed()
    }

    fn delete<'a>(&'a self, name: &'a str) -> Answer<'a, ()> {
        self.change(Change::Delete(name.into())).map(|done| done.map(drop)).boxed()
    }

    fn read_now(&self, name: &str, _: u64, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut server = self.server();
        server.fails()?;
        let (bytes, _) = server.objects.get(name).ok_or(ErrorKind::NotFound)?;
        let range = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(bytes.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}
