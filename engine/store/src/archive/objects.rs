//! All that the archive asks of an object store, so that a test can stand in for one.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures::future::BoxFuture;

use crate::platform::DiskFile;

pub type Answer<'a, T> = BoxFuture<'a, io::Result<T>>;

/// Any request may fail, and one that fails may still take effect, even later.
pub trait Objects: Send + Sync {
    /// Where the objects are, as the user gave it.
    fn location(&self) -> &str;

    /// Writes an object only if there is none of that name. False means that there is one, or that the
    /// server wants the request tried again.
    fn create<'a>(&'a self, name: &'a str, bytes: Bytes) -> Answer<'a, bool>;

    fn put<'a>(&'a self, name: &'a str, bytes: Bytes) -> Answer<'a, ()>;

    /// Copies the first bytes of a file. The object appears whole or not at all.
    fn upload<'a>(
        &'a self,
        name: &'a str,
        file: &'a dyn DiskFile,
        size_bytes: u64,
    ) -> Answer<'a, ()>;

    /// The object or a part of it, or `None` if there is no such object.
    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Answer<'a, Option<Bytes>>;

    /// The objects in a folder whose names sort after `after`, in any order.
    fn list<'a>(&'a self, folder: &'a str, after: Option<&'a str>) -> Answer<'a, Vec<Listed>>;

    /// It is no error if there is no such object.
    fn delete<'a>(&'a self, name: &'a str) -> Answer<'a, ()>;

    /// Fills `buffer` from an object that never changes, and blocks until it has. An object that is
    /// not there is [`io::ErrorKind::NotFound`].
    fn read_now(
        &self,
        name: &str,
        size_bytes: u64,
        offset: u64,
        buffer: &mut [u8],
    ) -> io::Result<()>;

    /// Says that this part of such an object is about to be read.
    fn prefetch(&self, _name: &str, _size_bytes: u64, _range: Range<u64>) {}
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// With its folder.
    pub name: String,
    pub size_bytes: u64,
    /// By the object store's clock.
    pub modified_ms: u64,
}

impl Listed {
    pub fn new(name: String, size_bytes: u64, modified_ms: u64) -> Self {
        Listed { name, size_bytes, modified_ms }
    }
}
