//! Reading and replacing the manifest file.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use super::checkpoint::Checkpoint;
use super::error::{During, StorageError};
use crate::data::{Extent, Files, SYNC_STEP_BYTES};
use crate::format::{
    BadManifest, Entry, FORMAT_VERSION, MANIFEST, MANIFEST_DRAFT, ManifestDecoder, ManifestEncoder,
    ManifestHeader, seal_manifest,
};
use crate::platform::{Disk, read_rest};

impl From<BadManifest> for StorageError {
    fn from(bad: BadManifest) -> Self {
        match bad {
            BadManifest::Corrupt(problem) => StorageError::corrupt(MANIFEST, problem),
            BadManifest::NewerFormat(found) => {
                StorageError::NewerFormat { found, supported: FORMAT_VERSION }
            }
        }
    }
}

pub(crate) fn read_manifest(disk: &dyn Disk) -> Result<Vec<u8>, StorageError> {
    match disk.open(MANIFEST).and_then(|file| read_rest(&*file, 0)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(StorageError::corrupt(MANIFEST, "it is missing"))
        }
        read => read.during("read", MANIFEST),
    }
}

/// Writes and syncs a manifest under another name. Until [`replace_manifest`], it changes nothing.
pub(crate) fn draft_manifest(disk: &dyn Disk, bytes: &[u8]) -> Result<(), StorageError> {
    let file = disk.create(MANIFEST_DRAFT).during("create", MANIFEST_DRAFT)?;
    file.write_at(0, bytes).during("write", MANIFEST_DRAFT)?;
    file.sync().during("sync", MANIFEST_DRAFT)
}

/// As [`draft_manifest`], and returns the size.
pub(crate) fn draft_checkpoint(
    disk: &dyn Disk,
    checkpoint: &Checkpoint,
) -> Result<u64, StorageError> {
    let file = disk.create(MANIFEST_DRAFT).during("create", MANIFEST_DRAFT)?;
    let mut size_bytes = ManifestEncoder::BODY_OFFSET;
    let mut append = |bytes: Vec<u8>| {
        size_bytes += bytes.len() as u64;
        file.write_at(size_bytes - bytes.len() as u64, &bytes).during("write", MANIFEST_DRAFT)
    };
    let sync = || file.sync().during("sync", MANIFEST_DRAFT);
    let mut encoder = ManifestEncoder::new(&checkpoint.header);
    let mut written = Ok(());
    checkpoint.for_each_entry(&mut |entry| {
        if written.is_ok() && encoder.put(entry) as u64 >= SYNC_STEP_BYTES {
            written = append(encoder.take()).and_then(|()| sync());
        }
    });
    written.and_then(|()| append(encoder.take()))?;
    file.write_at(0, &encoder.finish()).during("write", MANIFEST_DRAFT)?;
    sync().map(|()| size_bytes)
}

/// Puts the draft in the manifest's place.
pub(crate) fn replace_manifest(disk: &dyn Disk) -> Result<(), StorageError> {
    // The names of new data files must be durable before a manifest that lists them can be.
    disk.sync().during("sync", "the data directory")?;
    disk.rename(MANIFEST_DRAFT, MANIFEST).during("replace", MANIFEST)?;
    disk.sync().during("sync", "the data directory")
}

/// Gives a sound manifest of an older format this format's version, which is all that it needs,
/// since formats only add. An older engine then refuses the directory by name. Otherwise it would
/// take the new ops in the log for damage, and its repair would drop them.
pub(crate) fn upgrade_manifest(disk: &dyn Disk) -> Result<(), StorageError> {
    let mut bytes = read_manifest(disk)?;
    seal_manifest(&mut bytes);
    draft_manifest(disk, &bytes)?;
    replace_manifest(disk)
}

/// The extents of each data file, without the memory that a whole catalog takes.
pub(crate) fn list_extents(
    bytes: &[u8],
) -> Result<(ManifestHeader, Vec<Vec<Extent>>), BadManifest> {
    let mut manifest = ManifestDecoder::new(bytes)?;
    let mut known = Files::default();
    let mut files = BTreeMap::new();
    while let Some(entry) = manifest.next_entry()? {
        match entry {
            Entry::File { number, stamp, size_bytes } => {
                files.insert(number, (known.add(number, stamp, size_bytes), Vec::new()));
            }
            Entry::Extent { file, placement } => {
                let (file, extents) =
                    files.get_mut(&file).ok_or_else(|| "an extent has no file".to_owned())?;
                extents.push(Extent::new(file.clone(), placement));
            }
            _ => {}
        }
    }
    Ok((manifest.header, files.into_values().map(|(_, extents)| extents).collect()))
}
