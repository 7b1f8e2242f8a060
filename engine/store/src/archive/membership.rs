//! How a volume knows whether it is the one that its archive follows.
//!
//! Each process writes under a new random id, which it notes on its volume before it puts its fence.
//! If the chain's last link is by an id that the volume does not have, some other volume has continued
//! the store. That holds for a copy of this very volume too, since the copy would have taken a new id.

use std::io::ErrorKind;

use crate::core::{During, StorageError};
use crate::format::{MEMBERSHIP, MEMBERSHIP_DRAFT, StoredArchiveUse, StoredMembership};
use crate::platform::{Disk, read_rest};

/// An archive that was given up is remembered, in case the engine is pointed at it again.
const MAX_ARCHIVES: usize = 8;
/// Bounds the ids of starts that failed before their fence was known to be in place.
const MAX_WRITERS: usize = 64;

pub(crate) struct Membership(pub StoredMembership);

impl Membership {
    pub fn read(disk: &dyn Disk) -> Result<Self, StorageError> {
        let bytes = match disk.open(MEMBERSHIP).and_then(|file| read_rest(&*file, 0)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Membership(StoredMembership::default()));
            }
            read => read.during("read", MEMBERSHIP)?,
        };
        let stored = StoredMembership::decode(&bytes);
        stored.map(Membership).map_err(|problem| StorageError::corrupt(MEMBERSHIP, problem))
    }

    pub fn write(&self, disk: &dyn Disk) -> Result<(), StorageError> {
        let file = disk.create(MEMBERSHIP_DRAFT).during("create", MEMBERSHIP_DRAFT)?;
        file.write_at(0, &self.0.encode())
            .and_then(|()| file.sync())
            .during("write", MEMBERSHIP_DRAFT)?;
        disk.rename(MEMBERSHIP_DRAFT, MEMBERSHIP).during("replace", MEMBERSHIP)?;
        disk.sync().during("sync", "the data directory")
    }

    pub fn has_writer(&self, writer: u64) -> bool {
        self.0.archives.iter().any(|archive| archive.writers.contains(&writer))
    }

    /// The archive that holds the data files which are not on the volume.
    pub fn latest(&self) -> Option<&StoredArchiveUse> {
        self.0.archives.last()
    }

    pub fn of(&self, location: &str) -> Option<&StoredArchiveUse> {
        self.0.archives.iter().find(|archive| archive.location == location)
    }

    /// Makes `location` the latest archive.
    pub fn use_archive(&mut self, location: &str) -> &mut StoredArchiveUse {
        let archives = &mut self.0.archives;
        let known = archives.extract_if(.., |archive| archive.location == location).next();
        archives.drain(..archives.len().saturating_sub(MAX_ARCHIVES - 1));
        archives.push_mut(known.unwrap_or_else(|| StoredArchiveUse {
            location: location.into(),
            ..StoredArchiveUse::default()
        }))
    }

    pub fn add_writer(&mut self, location: &str, writer: u64) {
        let writers = &mut self.use_archive(location).writers;
        if !writers.contains(&writer) {
            writers.push(writer);
        }
        if writers.len() > MAX_WRITERS {
            writers.remove(1);
        }
    }
}
