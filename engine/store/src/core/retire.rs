//! Giving up a store that has never been used, so that the operator can replace its volume.

use topics_protocol::Seq;

use super::catalog::Catalog;
use super::store::Store;

fn is_used(catalog: &Catalog) -> bool {
    let mut topics = catalog.topics();
    !catalog.deleted.is_empty() || topics.any(|topic| topic.marks.head > Seq::ZERO)
}

impl Store {
    /// Random, and new after a restore.
    pub fn id(&self) -> u64 {
        self.id.0
    }

    /// The size of the data files that are only in an archive. Without that archive, they cannot be read.
    pub fn archive_only_bytes(&self) -> u64 {
        self.files.lock().archive_only_bytes()
    }

    /// Whether it has ever issued a seq.
    pub fn is_used(&self) -> bool {
        is_used(&self.lock().catalog)
    }

    /// If it is unused, it stays so for this long: appends are refused as in a stop.
    pub fn retire_if_unused(&self, for_ms: u64) {
        let mut state = self.lock();
        if !is_used(&state.catalog) {
            state.retired_until_ms = self.clock.now_ms().saturating_add(for_ms);
        }
    }
}
