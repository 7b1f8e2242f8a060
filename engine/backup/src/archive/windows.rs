//! Reading data files from the archive, in windows of a fixed size.
//!
//! A block is far smaller than what one round trip can bring. So whole windows are fetched, a few are
//! kept, and a reader who goes through a file has the next ones fetched ahead of it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::client::Client;
use super::get;

const WINDOW_BYTES: u64 = 1 << 20;
const KEPT_WINDOWS: usize = 32;
const FETCHES_AT_ONCE: usize = 16;
/// Each reader that waits holds a thread.
const MAX_WAITING_READERS: usize = 128;
/// After a failure, reads only start a fetch and do not wait for it, until one succeeds or this has passed.
/// Otherwise each would take a whole time limit, and so would the local request that set off an eviction.
const FAIL_FAST_FOR: Duration = Duration::from_secs(30);

/// It gives `None` if there is no such object.
type Fetch = Shared<BoxFuture<'static, Result<Option<Bytes>, String>>>;

struct Window {
    name: String,
    number: u64,
    fetch: Fetch,
}

pub(super) struct Windows {
    client: Arc<Client>,
    runtime: Handle,
    /// The one that was last used comes last.
    kept: Mutex<VecDeque<Window>>,
    fetches: Arc<Semaphore>,
    readers: Semaphore,
    last_failure: Arc<Mutex<Option<(Instant, String)>>>,
}

impl Windows {
    pub fn new(client: Arc<Client>, runtime: Handle) -> Self {
        Windows {
            client,
            runtime,
            kept: Mutex::default(),
            fetches: Semaphore::new(FETCHES_AT_ONCE).into(),
            readers: Semaphore::new(MAX_WAITING_READERS),
            last_failure: Arc::default(),
        }
    }

    fn recent_failure(&self) -> Option<String> {
        self.last_failure
            .lock()
            .clone()
            .filter(|(at, _)| at.elapsed() < FAIL_FAST_FOR)
            .map(|(_, cause)| cause)
    }

    /// The window's fetch, which is started unless it is under way or has succeeded.
    fn fetch(&self, name: &str, size_bytes: u64, number: u64) -> Fetch {
        let mut kept = self.kept.lock();
        let found = kept.iter().position(|window| window.number == number && window.name == name);
        let has_not_failed = |window: &Window| {
            window.fetch.clone().now_or_never().is_none_or(|outcome| matches!(outcome, Ok(Some(_))))
        };
        let window =
            found.and_then(|at| kept.remove(at)).filter(has_not_failed).unwrap_or_else(|| {
                let range = number * WINDOW_BYTES..size_bytes.min((number + 1) * WINDOW_BYTES);
                Window { name: name.into(), number, fetch: self.start(name.into(), range) }
            });
        if kept.len() == KEPT_WINDOWS {
            kept.pop_front();
        }
        let fetch = window.fetch.clone();
        kept.push_back(window);
        fetch
    }

    fn start(&self, name: String, range: Range<u64>) -> Fetch {
        let client = self.client.clone();
        let fetches = self.fetches.clone();
        let last_failure = self.last_failure.clone();
        let task = self.runtime.spawn(async move {
            let _turn = fetches.acquire().await;
            let fetched = get(&client, &name, Some(range)).await;
            *last_failure.lock() =
                fetched.as_ref().err().map(|error| (Instant::now(), error.to_string()));
            fetched
        });
        task.map(|joined| {
            joined.map_err(io::Error::from).flatten().map_err(|error| error.to_string())
        })
        .boxed()
        .shared()
    }

    /// It gives way to the readers that are already waiting.
    pub fn prefetch(&self, name: &str, size_bytes: u64, range: Range<u64>) {
        for number in numbers_in(range.start..range.end.min(size_bytes)) {
            if self.fetches.available_permits() == 0 || self.recent_failure().is_some() {
                return;
            }
            drop(self.fetch(name, size_bytes, number));
        }
    }

    pub fn read(
        &self,
        name: &str,
        size_bytes: u64,
        offset: u64,
        mut buffer: &mut [u8],
    ) -> io::Result<()> {
        let _place = self
            .readers
            .try_acquire()
            .map_err(|_| io::Error::other("too many reads are waiting for it"))?;
        let end = offset.saturating_add(buffer.len() as u64);
        if end > size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        for number in numbers_in(offset..end) {
            let fetched = match self.recent_failure() {
                Some(cause) if self.fetches.available_permits() == 0 => Err(cause),
                Some(cause) => {
                    self.fetch(name, size_bytes, number).now_or_never().unwrap_or(Err(cause))
                }
                None => futures::executor::block_on(self.fetch(name, size_bytes, number)),
            };
            let window = fetched.map_err(io::Error::other)?.ok_or(ErrorKind::NotFound)?;
            let start = number * WINDOW_BYTES;
            let wanted =
                offset.saturating_sub(start) as usize..(end - start).min(WINDOW_BYTES) as usize;
            let part = window.get(wanted).ok_or(ErrorKind::UnexpectedEof)?;
            let (filled, rest) = buffer.split_at_mut(part.len());
            filled.copy_from_slice(part);
            buffer = rest;
        }
        Ok(())
    }
}

fn numbers_in(bytes: Range<u64>) -> Range<u64> {
    if bytes.is_empty() {
        0..0
    } else {
        bytes.start / WINDOW_BYTES..bytes.end.div_ceil(WINDOW_BYTES)
    }
}
