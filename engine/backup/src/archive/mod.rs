//! An archive's objects, in a real object store or a directory. What they mean is the store's business.

mod client;
mod windows;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::bail;
use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use futures::{FutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStoreExt, PutMode};
use tokio::runtime::Handle;
use topics_store::DiskFile;
use topics_store::archive::{Answer, Listed, Moment, Objects};
use topics_store::offline::Directory;

use self::client::{Client, Request};
use self::windows::Windows;
use crate::Progress;
use crate::upload::upload;

/// A whole object and a listing have no known size, so each gets the time that this many bytes would.
const UNKNOWN_BYTES: u64 = 120 << 20;

pub struct Archive {
    client: Arc<Client>,
    windows: Windows,
}

impl Archive {
    /// `url`, `create` and `credentials` are as for [`Location::open`](crate::Location::open), but are
    /// first looked at by a request. Reads that block their caller are made on `runtime`.
    pub fn new(url: &str, create: bool, credentials: Option<PathBuf>, runtime: Handle) -> Self {
        let client = Arc::new(Client::new(url, create, credentials));
        Archive { windows: Windows::new(client.clone(), runtime), client }
    }

    /// Fails if the URL or the credentials cannot be right. It makes no request.
    pub fn check_settings(&self) -> anyhow::Result<()> {
        self.client.connect().map(drop)
    }

    /// Fetches the store as it was at `ts`, or as late as the archive has it, between
    /// [`Directory::begin_restore`] and [`Directory::finish_restore`]. It returns words for what it
    /// fetched, or `None` if there is no archive and no time was asked for.
    pub async fn fetch(
        &self,
        directory: &Directory,
        ts: Option<u64>,
        progress: Progress<'_>,
    ) -> anyhow::Result<Option<String>> {
        let time = |ts: u64| {
            DateTime::from_timestamp_millis(ts as i64)
                .unwrap_or_default()
                .to_rfc3339_opts(SecondsFormat::Millis, true)
        };
        match directory.fetch_from_archive(self, ts, progress).await? {
            Moment::Fetched { store, ts } => {
                Ok(Some(format!("the archive of store {store:016x} as of {}", time(ts))))
            }
            Moment::TooEarly { earliest_ms } => {
                bail!("the archive reaches back only to {}", time(earliest_ms))
            }
            _ if ts.is_some() => {
                bail!("there is no archive, and only an archive can be restored to a time")
            }
            _ => Ok(None),
        }
    }

    /// How many requests of each kind have been made. An upload in several parts counts once.
    pub fn requests(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Request::NAMES.into_iter().zip(self.client.requests.iter().map(|count| count.load(Relaxed)))
    }

    pub fn failed_requests(&self) -> u64 {
        self.client.failures.load(Relaxed)
    }
}

async fn get(client: &Client, name: &str, range: Option<Range<u64>>) -> io::Result<Option<Bytes>> {
    let size_bytes = range.as_ref().map_or(UNKNOWN_BYTES, |range| range.end - range.start);
    let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
    let request = client.request(Request::Get, size_bytes, |objects| async move {
        match objects.get_opts(&name.into(), options).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    });
    request.await
}

impl Objects for Archive {
    fn location(&self) -> &str {
        &self.client.url
    }

    fn create<'a>(&'a self, name: &'a str, bytes: Bytes) -> Answer<'a, bool> {
        let request =
            self.client.request(Request::Put, bytes.len() as u64, move |objects| async move {
                match objects.put_opts(&name.into(), bytes.into(), PutMode::Create.into()).await {
                    Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                    created => Ok(created.map(|_| true)?),
                }
            });
        request.boxed()
    }

    fn put<'a>(&'a self, name: &'a str, bytes: Bytes) -> Answer<'a, ()> {
        let request =
            self.client.request(Request::Put, bytes.len() as u64, move |objects| async move {
                Ok(objects.put(&name.into(), bytes.into()).await.map(drop)?)
            });
        request.boxed()
    }

    fn upload<'a>(
        &'a self,
        name: &'a str,
        file: &'a dyn DiskFile,
        size_bytes: u64,
    ) -> Answer<'a, ()> {
        // Several go at once, so each has a share of the network.
        let request =
            self.client.request(Request::Put, 4 * size_bytes, move |objects| async move {
                upload(&*objects, &name.into(), (file, size_bytes), |_, _| {}).await
            });
        request.boxed()
    }

    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Answer<'a, Option<Bytes>> {
        get(&self.client, name, range).boxed()
    }

    fn list<'a>(&'a self, folder: &'a str, after: Option<&'a str>) -> Answer<'a, Vec<Listed>> {
        let request =
            self.client.request(Request::List, UNKNOWN_BYTES, move |objects| async move {
                let folder = Path::from(folder);
                let found = match after {
                    Some(after) => objects.list_with_offset(Some(&folder), &after.into()),
                    None => objects.list(Some(&folder)),
                };
                let listed = |object: ObjectMeta| {
                    let modified_ms =
                        object.last_modified.timestamp_millis().try_into().unwrap_or(0);
                    Listed::new(object.location.into(), object.size, modified_ms)
                };
                Ok(found.map_ok(listed).try_collect().await?)
            });
        request.boxed()
    }

    fn delete<'a>(&'a self, name: &'a str) -> Answer<'a, ()> {
        let request = self.client.request(Request::Delete, 0, move |objects| async move {
            match objects.delete(&name.into()).await {
                Err(Error::NotFound { .. }) => Ok(()),
                deleted => Ok(deleted?),
            }
        });
        request.boxed()
    }

    fn read_now(
        &self,
        name: &str,
        size_bytes: u64,
        offset: u64,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        self.windows.read(name, size_bytes, offset, buffer)
    }

    fn prefetch(&self, name: &str, size_bytes: u64, range: Range<u64>) {
        self.windows.prefetch(name, size_bytes, range);
    }
}
