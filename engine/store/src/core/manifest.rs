//! The manifest: all of the state but the records, as of one position in the log.
//!
//! The file is a magic, a CRC-32C of the rest (u32), the format version (u32), a [`ManifestHeader`] and
//! then entries. That envelope is the same in every format, so any version can refuse a newer one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BufMut;
use serde::{Deserialize, Serialize};
use topics_protocol::{Reason, Seq};

use super::catalog::Catalog;
use super::error::{During, StorageError};
use super::manifest_read::read_manifest;
use crate::data::{DataFile, Extent, Placement};
use crate::format::{LiveFilter, SeqSet, StoreId, StoredConfig, codec};
use crate::jobs::{GroupEntry, LossCount, QueueEntry};
use crate::limits::OwnedItem;
use crate::log::Position;
use crate::platform::Disk;
use crate::routers::{Arrivals, Router};
use crate::topic::{DeletedTopic, Gap, KeyedWrite, Marks, Receipt, Topic, TopicId};
use crate::watches::{SharedSession, StoredSession};

pub(crate) const MANIFEST: &str = "MANIFEST";
const DRAFT: &str = "MANIFEST.draft";
pub(crate) const MAGIC: &[u8] = b"topicsMF";
/// Covers the log and the data files too.
pub(crate) const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ManifestHeader {
    pub store: StoreId,
    pub log_start: Position,
    pub next_topic: TopicId,
    pub next_file: u64,
    pub forgotten_head: Seq,
    pub unknown_heads: Option<(Seq, Reason)>,
}

// Stored by position in this list: add new variants at the end, and never change an old one.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry<'a> {
    File {
        number: u64,
        stamp: u64,
        size_bytes: u64,
    },
    DeletedTopic {
        name: &'a str,
        remains: DeletedTopic,
    },
    /// Holds for the topics that follow, since many topics usually share one.
    Config(StoredConfig),
    Topic {
        id: TopicId,
        name: &'a str,
        marks: Marks,
        reserved: Seq,
    },
    /// Some delete since this time is not yet erased.
    Unerased {
        since_ms: u64,
    },
    // The rest belong to the last topic.
    Removed {
        seqs: SeqSet,
        unerased: bool,
    },
    Gap(Gap),
    Extent {
        file: u64,
        placement: Placement,
    },
    Key(KeyedWrite),
    Queue(QueueEntry),
    Group(GroupEntry),
    // These follow the topics.
    Router(Router),
    Arrived {
        dest: TopicId,
        arrivals: Arrivals,
    },
    Session(StoredSession),
    Receipt(Receipt),
    // From format 2 on.
    /// Belongs to the last topic, which is a queue.
    QueueLost(LossCount),
    /// Belongs to the last topic, and follows its queue and groups.
    Unconfirmed {
        #[serde(borrow)]
        group: Option<&'a str>,
        gap: Gap,
    },
    /// Belongs to the last topic.
    OldTrims(SeqSet),
    /// These come last.
    ItemKind {
        owner: Arc<str>,
        items: Vec<OwnedItem>,
    },
}

pub(crate) struct Manifest {
    pub header: ManifestHeader,
    pub topics: Vec<TopicEntry>,
    unerased_since_ms: Option<u64>,
    deleted: Vec<(Arc<str>, DeletedTopic)>,
    routers: Vec<Router>,
    arrivals: Vec<(TopicId, Arrivals)>,
    sessions: Vec<SharedSession>,
    receipts: Vec<Receipt>,
    owned: Vec<(OwnedItem, Arc<str>)>,
}

pub(crate) struct TopicEntry {
    pub id: TopicId,
    name: Arc<str>,
    config: StoredConfig,
    marks: Marks,
    pub live_filter: LiveFilter,
    unerased: bool,
    reserved: Seq,
    gaps: Vec<Gap>,
    old_trims: SeqSet,
    pub extents: Vec<Arc<Extent>>,
    keys: Vec<KeyedWrite>,
    queue: Option<(QueueEntry, LossCount)>,
    groups: Vec<GroupEntry>,
    unconfirmed: Vec<(Option<Arc<str>>, Gap)>,
}

impl TopicEntry {
    pub fn of(topic: &mut Topic) -> Self {
        topic.groups.apply_shared_loss();
        // An `ephemeral` topic restarts empty, and a retry must then write its records again.
        let (extents, keys) = match topic.is_ephemeral() {
            true => Default::default(),
            false => (topic.history.extents(), topic.keys.entries()),
        };
        TopicEntry {
            id: topic.id,
            name: topic.name.clone(),
            config: StoredConfig(topic.config.clone()),
            marks: topic.marks,
            live_filter: topic.live_filter(),
            unerased: topic.removed_at.is_some(),
            reserved: topic.reservation.through,
            gaps: if topic.is_events() { Vec::new() } else { topic.gaps.all().to_vec() },
            old_trims: topic.gaps.old_trims.clone(),
            extents,
            keys,
            queue: topic.is_queue().then(|| (QueueEntry::of(&topic.queue), topic.queue.lost)),
            groups: topic.groups.all().map(GroupEntry::of).collect(),
            unconfirmed: (topic.all_jobs())
                .flat_map(|(group, queue)| {
                    queue.unconfirmed.gaps().map(move |gap| (group.cloned(), gap))
                })
                .collect(),
        }
    }
}

impl Manifest {
    pub fn of(header: ManifestHeader, catalog: &Catalog, topics: Vec<TopicEntry>) -> Self {
        // As with keys, a retry must write an `ephemeral` topic's records again.
        let lasts = |it: &&Receipt| catalog.get(it.topic).is_none_or(|topic| !topic.is_ephemeral());
        Manifest {
            header,
            topics,
            unerased_since_ms: catalog.unerased.map(|unerased| unerased.since_ms),
            deleted: catalog.deleted.oldest_first().cloned().collect(),
            routers: catalog.routers.all().cloned().collect(),
            arrivals: catalog.routers.all_arrivals(),
            sessions: catalog.sessions.all(),
            receipts: catalog.receipts.all().filter(lasts).copied().collect(),
            owned: catalog
                .owners
                .all()
                .map(|(item, owner)| (item.clone(), owner.clone()))
                .collect(),
        }
    }

    pub fn files(&self) -> Vec<Arc<DataFile>> {
        let extents = self.topics.iter().flat_map(|topic| &topic.extents);
        let files: BTreeMap<_, _> =
            extents.map(|extent| (extent.file.number, &extent.file)).collect();
        files.into_values().cloned().collect()
    }

    fn encode(&self) -> Vec<u8> {
        let mut output = MAGIC.to_vec();
        output.put_u64_le(0);
        codec::encode_into(&mut output, &self.header);
        let mut put = |entry: Entry<'_>| codec::encode_into(&mut output, &entry);
        for file in self.files() {
            put(Entry::File {
                number: file.number,
                stamp: file.stamp,
                size_bytes: file.size_bytes(),
            });
        }
        self.deleted
            .iter()
            .for_each(|(name, remains)| put(Entry::DeletedTopic { name, remains: *remains }));
        self.unerased_since_ms.into_iter().for_each(|since_ms| put(Entry::Unerased { since_ms }));
        let mut config = None;
        for topic in &self.topics {
            if config.replace(&topic.config) != Some(&topic.config) {
                put(Entry::Config(topic.config.clone()));
            }
            let &TopicEntry { id, ref name, marks, reserved, unerased, .. } = topic;
            put(Entry::Topic { id, name, marks, reserved });
            if unerased || !topic.live_filter.removed.is_empty() {
                put(Entry::Removed { seqs: topic.live_filter.removed.clone(), unerased });
            }
            topic.gaps.iter().for_each(|gap| put(Entry::Gap(*gap)));
            if !topic.old_trims.is_empty() {
                put(Entry::OldTrims(topic.old_trims.clone()));
            }
            for extent in &topic.extents {
                put(Entry::Extent { file: extent.file.number, placement: extent.placement });
            }
            topic.keys.iter().for_each(|key| put(Entry::Key(*key)));
            if let Some((queue, lost)) = &topic.queue {
                put(Entry::Queue(queue.clone()));
                put(Entry::QueueLost(*lost));
            }
            topic.groups.iter().for_each(|group| put(Entry::Group(group.clone())));
            for (group, gap) in &topic.unconfirmed {
                put(Entry::Unconfirmed { group: group.as_deref(), gap: *gap });
            }
        }
        self.routers.iter().for_each(|router| put(Entry::Router(router.clone())));
        self.arrivals
            .iter()
            .cloned()
            .for_each(|(dest, arrivals)| put(Entry::Arrived { dest, arrivals }));
        self.sessions.iter().for_each(|session| put(Entry::Session(session.lock().stored.clone())));
        self.receipts.iter().for_each(|receipt| put(Entry::Receipt(*receipt)));
        for run in self.owned.chunk_by(|one, next| one.1 == next.1) {
            let items = run.iter().map(|(item, _)| item.clone()).collect();
            put(Entry::ItemKind { owner: run[0].1.clone(), items });
        }
        seal(&mut output);
        output
    }

    /// Writes and syncs it under another name, and returns its size. Until [`replace_manifest`], a failure changes nothing.
    pub fn draft(&self, disk: &dyn Disk) -> Result<u64, StorageError> {
        let bytes = self.encode();
        write_draft(disk, &bytes).map(|()| bytes.len() as u64)
    }
}

/// Fills in the envelope's version and checksum.
fn seal(bytes: &mut [u8]) {
    let (checksum, checked) = bytes[MAGIC.len()..].split_at_mut(4);
    (&mut *checked).put_u32_le(FORMAT_VERSION);
    checksum.copy_from_slice(&crc_fast::crc32_iscsi(checked).to_le_bytes());
}

fn write_draft(disk: &dyn Disk, bytes: &[u8]) -> Result<(), StorageError> {
    let file = disk.create(DRAFT).during("create", DRAFT)?;
    file.write_at(0, bytes).during("write", DRAFT)?;
    file.sync().during("sync", DRAFT)
}

/// Gives a sound manifest of an older format this format's version, which is all that it needs,
/// since formats only add. An older engine then refuses the directory by name. Otherwise it would
/// take the new ops in the log for damage, and its repair would drop them.
pub(crate) fn upgrade_manifest(disk: &dyn Disk) -> Result<(), StorageError> {
    let mut bytes = read_manifest(disk)?;
    seal(&mut bytes);
    write_draft(disk, &bytes).and_then(|()| replace_manifest(disk))
}

/// Puts the draft in the manifest's place.
pub(crate) fn replace_manifest(disk: &dyn Disk) -> Result<(), StorageError> {
    // The names of new data files must be durable before a manifest that lists them can be.
    disk.sync().during("sync", "the data directory")?;
    disk.rename(DRAFT, MANIFEST).during("replace", MANIFEST)?;
    disk.sync().during("sync", "the data directory")
}
