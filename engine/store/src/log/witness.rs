//! How far the log was lately synced, kept outside it. Frames say so too, but damage to the log's
//! end would take them with it, and then pass for a torn write.

use bytes::{Buf, BufMut};

use super::Position;
use crate::format::StoreId;
use crate::platform::Disk;

pub(crate) const WITNESS: &str = "SYNCED";

fn encode(store: StoreId, synced: Position) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_u64_le(synced.0);
    bytes.put_u64_le(store.0);
    bytes.put_u32_le(crc_fast::crc32_iscsi(&bytes));
    bytes
}

/// It is written in place, so that it needs no room. A torn one says nothing.
pub(crate) fn write_witness(
    disk: &dyn Disk,
    store: StoreId,
    synced: Position,
) -> std::io::Result<()> {
    let file = disk.open(WITNESS).or_else(|_| disk.create(WITNESS))?;
    file.write_at(0, &encode(store, synced)).and_then(|()| file.sync())
}

pub(crate) fn read_witness(disk: &dyn Disk, store: StoreId) -> Position {
    let mut bytes = encode(store, Position::default());
    let read = disk.open(WITNESS).and_then(|file| file.read_at(0, &mut bytes));
    let synced = Position((&bytes[..]).get_u64_le());
    if read.is_ok() && bytes == encode(store, synced) { synced } else { Position::default() }
}
