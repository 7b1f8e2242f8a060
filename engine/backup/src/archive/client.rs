//! The requests to an archive's object store: their time limits, their count and their errors.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use parking_lot::Mutex;

use crate::Location;
use crate::cloud::Access;

/// The archive shares its location with backups.
const FOLDER: &str = "archive";
/// The engine tries again by itself, and must learn soon that the archive is away.
const MAX_RETRIES: usize = 2;
/// A request may take this long, and a second more for each MiB that it moves.
const BASE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) enum Request {
    Put,
    Get,
    List,
    Delete,
}

impl Request {
    pub const NAMES: [&str; 4] = ["put", "get", "list", "delete"];
}

pub(super) struct Client {
    pub url: String,
    credentials: Option<PathBuf>,
    creates_directory: bool,
    /// Made anew after any failure, so that corrected or rotated credentials are picked up.
    objects: Mutex<Option<Arc<dyn ObjectStore>>>,
    pub requests: [AtomicU64; 4],
    pub failures: AtomicU64,
}

impl Client {
    pub fn new(url: &str, creates_directory: bool, credentials: Option<PathBuf>) -> Self {
        let url = url.trim_end_matches('/').to_owned();
        Client {
            url,
            credentials,
            creates_directory,
            objects: None.into(),
            requests: Default::default(),
            failures: 0.into(),
        }
    }

    pub fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let mut objects = self.objects.lock();
        if let Some(objects) = &*objects {
            return Ok(objects.clone());
        }
        let access = Access {
            credentials: self.credentials.as_deref().filter(|it| it.is_dir()),
            max_retries: MAX_RETRIES,
        };
        let location = Location::open_with(&self.url, self.creates_directory, access)?;
        Ok(objects.insert(Arc::new(PrefixStore::new(location.objects, FOLDER))).clone())
    }

    /// Makes a request that moves at most about `size_bytes`.
    pub async fn request<T, Reply: Future<Output = Result<T>>>(
        &self,
        kind: Request,
        size_bytes: u64,
        send: impl FnOnce(Arc<dyn ObjectStore>) -> Reply,
    ) -> io::Result<T> {
        self.requests[kind as usize].fetch_add(1, Relaxed);
        let limit = BASE_LIMIT + Duration::from_secs(size_bytes >> 20);
        let reply = tokio::time::timeout(limit, async { send(self.connect()?).await }).await;
        let cause = match reply {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => cause_of(&error),
            Err(_) => "the server did not answer in time".to_owned(),
        };
        self.failures.fetch_add(1, Relaxed);
        *self.objects.lock() = None;
        Err(io::Error::other(cause))
    }
}

/// The cause in words that stay the same from try to try, since they go into a resource's status.
/// The whole error has timings and request ids in it.
fn cause_of(error: &anyhow::Error) -> String {
    let root = error.root_cause().to_string();
    let field = |name: &str| root.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
    match field("Code") {
        Some(code) => format!("{code}: {}", field("Message").unwrap_or("the server refused")),
        None if error.is::<object_store::Error>() => {
            root[..root.floor_char_boundary(300)].to_owned()
        }
        None => format!("{error:#}"),
    }
}
