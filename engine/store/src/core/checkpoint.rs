//! From the catalog to a manifest's entries, and back.
//!
//! A checkpoint is a copy of the catalog as of one position in the log. A flush notes that position
//! under the lock, and then copies the topics a few at a time. One that is about to change before its turn
//! is copied first, so the whole is still of one moment. It is encoded with the lock free. Each feature
//! converts its own part, in its `stored.rs`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::Catalog;
use crate::data::{DataFile, Extent, Files};
use crate::format::{Entry, ManifestDecoder, ManifestHeader, Position, StoreId};
use crate::jobs::Queue;
use crate::retention::Unerased;
use crate::topic::{KeyedWrite, Receipt, Topic, TopicCheckpoint};
use crate::watches::SharedSession;

pub(crate) struct Checkpoint {
    pub header: ManifestHeader,
    pub topics: Vec<TopicCheckpoint>,
    before_topics: Vec<Entry>,
    routers: Vec<Entry>,
    /// Each is locked and read only when it is encoded.
    sessions: Vec<SharedSession>,
    receipts: Vec<Receipt>,
    owners: Vec<Entry>,
}

impl Checkpoint {
    /// All of it at once, for a catalog that no request is waiting for.
    pub fn of(catalog: &mut Catalog, store: StoreId, log_start: Position) -> Self {
        let ids = catalog.ids().into_iter();
        let topics = ids.filter_map(|id| catalog.update(id, TopicCheckpoint::of)).collect();
        Checkpoint { topics, ..Checkpoint::without_topics(catalog, store, log_start) }
    }

    /// `next_file` is left for the caller to fill in, once it has written its data files.
    pub fn without_topics(catalog: &Catalog, store: StoreId, log_start: Position) -> Self {
        let header = ManifestHeader {
            store,
            log_start,
            next_topic: catalog.next_id,
            next_file: 0,
            forgotten_head: catalog.deleted.forgotten_head,
            unknown_heads: catalog
                .deleted
                .unknown_heads
                .map(|(head, reason)| (head, reason.into())),
        };
        let deleted = catalog.deleted.oldest_first().cloned();
        let deleted =
            deleted.map(|(name, remains)| Entry::DeletedTopic { name, remains: remains.into() });
        let unerased =
            catalog.unerased.map(|unerased| Entry::Unerased { since_ms: unerased.since_ms });
        let ending_awaits =
            catalog.ending_awaits.keys().map(|name| Entry::AwaitEnding { name: name.clone() });
        // An `ephemeral` topic restarts empty, so a retry must then write its records again.
        let outlives_restart = |receipt: &&Receipt| {
            catalog.get(receipt.topic).is_none_or(|topic| !topic.is_ephemeral())
        };
        Checkpoint {
            header,
            topics: Vec::new(),
            before_topics: deleted.chain(unerased).chain(ending_awaits).collect(),
            routers: catalog.routers.entries(),
            sessions: catalog.sessions.all(),
            receipts: catalog.receipts.all().filter(outlives_restart).copied().collect(),
            owners: catalog.owners.entries(),
        }
    }

    /// The data files that its topics use, by number.
    pub fn files(&self) -> Vec<Arc<DataFile>> {
        let extents = self.topics.iter().flat_map(|topic| topic.extents.iter());
        let files: BTreeMap<_, _> =
            extents.map(|extent| (extent.file.number, &extent.file)).collect();
        files.into_values().cloned().collect()
    }

    /// Gives `put` the entries, in the order that the manifest holds them.
    pub fn for_each_entry(&self, put: &mut dyn FnMut(&Entry)) {
        for file in self.files() {
            put(&Entry::File {
                number: file.number,
                stamp: file.stamp,
                size_bytes: file.size_bytes(),
            });
        }
        self.before_topics.iter().for_each(&mut *put);
        let mut config = None;
        for topic in &self.topics {
            if config.replace(&topic.config) != Some(&topic.config) {
                put(&Entry::Config(topic.config.clone().into()));
            }
            topic.for_each_entry(put);
        }
        self.routers.iter().for_each(&mut *put);
        for session in &self.sessions {
            put(&Entry::Session(session.lock().watch.clone().into()));
        }
        for &receipt in &self.receipts {
            put(&Entry::Receipt(receipt.into()));
        }
        self.owners.iter().for_each(put);
    }
}

/// Fills an empty catalog from a manifest, and returns the data files that the manifest lists.
pub(crate) fn load_checkpoint(
    mut manifest: ManifestDecoder<'_>,
    catalog: &mut Catalog,
    files: &mut Files,
) -> Result<Vec<Arc<DataFile>>, String> {
    let header = manifest.header;
    catalog.next_id = header.next_topic;
    catalog.deleted.forgotten_head = header.forgotten_head;
    catalog.deleted.unknown_heads = header.unknown_heads.map(|(head, reason)| (head, reason.0));
    files.next_number = header.next_file;
    let mut listed = BTreeMap::new();
    let mut last_config = None;
    let mut last_topic = None;
    while let Some(entry) = manifest.next_entry()? {
        let mut update = |change: &dyn Fn(&mut Topic)| {
            last_topic.and_then(|id| catalog.update(id, change)).ok_or("an entry has no topic")
        };
        match entry {
            Entry::File { number, stamp, size_bytes } => {
                listed.insert(number, files.add(number, stamp, size_bytes));
            }
            Entry::DeletedTopic { name, remains } => catalog.deleted.add(name, remains.into()),
            Entry::Config(config) => last_config = Some(config.0),
            Entry::Topic { id, name, marks, reserved } => {
                let config = last_config.clone().ok_or("a topic has no config")?;
                catalog.insert(Topic::load(id, name, config, marks, reserved))?;
                last_topic = Some(id);
            }
            Entry::Unerased { since_ms } => {
                catalog.unerased = Some(Unerased { since_ms, last_at: header.log_start });
            }
            Entry::Removed { seqs, unerased } => update(&|topic| {
                topic.removed = seqs.clone();
                topic.removed_at = unerased.then_some(header.log_start);
            })?,
            Entry::Gap(gap) => update(&|topic| topic.gaps.insert(gap.into()))?,
            Entry::OldTrims(seqs) => update(&|topic| topic.gaps.old_trims = seqs.clone())?,
            Entry::Extent { file, placement } => {
                let file = listed.get(&file).ok_or("an extent has no file")?;
                let extent = Arc::new(Extent::new(file.clone(), placement));
                update(&|topic| topic.history.install(extent.clone()))?;
            }
            Entry::Key(key) => update(&|topic| topic.keys.insert(key.into()))?,
            Entry::Keys(keys) => {
                update(&|topic| KeyedWrite::load(&keys).for_each(|key| topic.keys.insert(key)))?
            }
            Entry::Queue(queue) => update(&|topic| topic.queue = Queue::load(&queue))?,
            Entry::QueueLost(lost) => update(&|topic| topic.queue.lost = lost.into())?,
            Entry::Group(group) => update(&|topic| topic.load_group(&group))?,
            Entry::Unconfirmed { group, gap } => {
                update(&|topic| topic.load_unconfirmed(group.as_deref(), gap))?;
            }
            Entry::Waiting { group, passed, scheduled } => {
                update(&|topic| topic.load_waiting(group.as_deref(), &passed, &scheduled))?
            }
            Entry::Failure { group, seq, failure } => {
                update(&|topic| topic.load_failure(group.as_deref(), seq, &failure))?
            }
            Entry::Router(router) => catalog.routers.put(router.into()),
            Entry::Arrived { dest, arrivals } => catalog.routers.load_arrivals(dest, &arrivals),
            Entry::Owned { owner, items } => {
                items.into_iter().for_each(|item| catalog.owners.insert(item, owner.clone()));
            }
            Entry::AwaitEnding { name } => _ = catalog.ending_awaits.insert(name, header.log_start),
            Entry::Receipt(receipt) => catalog.receipts.insert(receipt.into()),
            Entry::Session(watch) => catalog.sessions.insert(watch.into()),
        }
    }
    catalog.topics().try_for_each(Topic::check_ranges)?;
    Ok(listed.into_values().collect())
}
