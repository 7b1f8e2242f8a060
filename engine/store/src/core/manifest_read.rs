use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use bytes::Buf;

use super::catalog::{Catalog, Unerased};
use super::error::{During, StorageError};
use super::manifest::{Entry, FORMAT_VERSION, MAGIC, MANIFEST, ManifestHeader};
use crate::data::{DataFile, Extent, Files};
use crate::format::codec;
use crate::platform::{Disk, read_rest};
use crate::topic::Topic;

pub(crate) fn read_manifest(disk: &dyn Disk) -> Result<Vec<u8>, StorageError> {
    match disk.open(MANIFEST).and_then(|file| read_rest(&*file, 0)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(corrupt("it is missing")),
        read => read.during("read", MANIFEST),
    }
}

fn corrupt(problem: impl Into<String>) -> StorageError {
    StorageError::corrupt(MANIFEST, problem)
}

/// What follows the envelope.
fn unwrap(bytes: &[u8]) -> Result<&[u8], StorageError> {
    let input = bytes.strip_prefix(MAGIC).filter(|rest| rest.len() >= 8);
    let mut input = input.ok_or_else(|| corrupt("it is not a topics manifest"))?;
    if input.get_u32_le() != crc_fast::crc32_iscsi(input) {
        return Err(corrupt("the checksum does not match"));
    }
    match input.get_u32_le() {
        1..=FORMAT_VERSION => Ok(input),
        found => Err(StorageError::NewerFormat { found, supported: FORMAT_VERSION }),
    }
}

pub(crate) fn is_of_older_format(bytes: &[u8]) -> bool {
    let version = bytes.get(MAGIC.len() + 4..).and_then(|mut rest| rest.try_get_u32_le().ok());
    version.is_some_and(|version| version < FORMAT_VERSION)
}

/// Fills an empty catalog from a manifest. Also returns the files that it lists.
pub(crate) fn load_manifest(
    bytes: &[u8],
    catalog: &mut Catalog,
    files: &mut Files,
) -> Result<(ManifestHeader, Vec<Arc<DataFile>>), StorageError> {
    decode_manifest(unwrap(bytes)?, catalog, files).map_err(corrupt)
}

/// The extents of each data file, without the memory that a whole catalog takes.
pub(crate) fn list_extents(
    bytes: &[u8],
) -> Result<(ManifestHeader, Vec<Vec<Extent>>), StorageError> {
    let (mut input, mut known, mut files) = (unwrap(bytes)?, Files::default(), BTreeMap::new());
    let header = codec::take(&mut input).map_err(corrupt)?;
    while !input.is_empty() {
        match codec::take(&mut input).map_err(corrupt)? {
            Entry::File { number, stamp, size_bytes } => {
                files.insert(number, (known.add(number, stamp, size_bytes), Vec::new()));
            }
            Entry::Extent { file, placement } => {
                let (file, extents) =
                    files.get_mut(&file).ok_or_else(|| corrupt("an extent has no file"))?;
                extents.push(Extent::new(file.clone(), placement));
            }
            _ => {}
        }
    }
    Ok((header, files.into_values().map(|(_, extents)| extents).collect()))
}

pub(crate) fn decode_manifest(
    mut input: &[u8],
    catalog: &mut Catalog,
    files: &mut Files,
) -> Result<(ManifestHeader, Vec<Arc<DataFile>>), String> {
    let header: ManifestHeader = codec::take(&mut input)?;
    (catalog.next_id, files.next_number) = (header.next_topic, header.next_file);
    catalog.deleted.forgotten_head = header.forgotten_head;
    catalog.deleted.unknown_heads = header.unknown_heads;
    let (mut listed, mut config, mut current) = (BTreeMap::new(), None, None);
    while !input.is_empty() {
        let mut update = |change: &dyn Fn(&mut Topic)| {
            current.and_then(|id| catalog.update(id, change)).ok_or("an entry has no topic")
        };
        match codec::take(&mut input)? {
            Entry::File { number, stamp, size_bytes } => {
                listed.insert(number, files.add(number, stamp, size_bytes));
            }
            Entry::DeletedTopic { name, remains } => catalog.deleted.add(name.into(), remains),
            Entry::Config(stored) => config = Some(stored.0),
            Entry::Topic { id, name, marks, reserved } => {
                let config = config.clone().ok_or("a topic has no config")?;
                let mut topic = Topic::new(id, name.into(), config);
                (topic.marks, topic.reservation.through) = (marks, reserved);
                catalog.insert(topic)?;
                current = Some(id);
            }
            Entry::Unerased { since_ms } => {
                catalog.unerased = Some(Unerased { since_ms, last_at: header.log_start });
            }
            Entry::Removed { seqs, unerased } => update(&|topic| {
                (topic.removed, topic.removed_at) =
                    (seqs.clone(), unerased.then_some(header.log_start));
            })?,
            Entry::Gap(gap) => update(&|topic| topic.gaps.insert(gap))?,
            Entry::OldTrims(seqs) => update(&|topic| topic.gaps.old_trims = seqs.clone())?,
            Entry::Extent { file, placement } => {
                let file = listed.get(&file).ok_or("an extent has no file")?;
                let extent = Arc::new(Extent::new(file.clone(), placement));
                update(&|topic| topic.history.install(extent.clone()))?;
            }
            Entry::Queue(queue) => update(&|topic| topic.queue = queue.restore())?,
            Entry::QueueLost(lost) => update(&|topic| topic.queue.lost = lost)?,
            Entry::Group(group) => {
                update(&|topic| topic.groups.insert(&group.name, group.restore()))?
            }
            Entry::Unconfirmed { group, gap } => {
                update(&|topic| _ = topic.with_jobs(group, |_, queue| queue.unconfirmed.add(gap)))?
            }
            Entry::Key(key) => update(&|topic| topic.keys.insert(key))?,
            Entry::Router(router) => catalog.routers.put(router),
            Entry::Arrived { dest, arrivals } => catalog.routers.restore_arrivals(dest, &arrivals),
            Entry::ItemKind { owner, items } => {
                items.into_iter().for_each(|item| catalog.owners.insert(item, owner.clone()));
            }
            Entry::Receipt(receipt) => catalog.receipts.insert(receipt),
            Entry::Session(session) => catalog.sessions.insert(session),
        }
    }
    Ok((header, listed.into_values().collect()))
}
