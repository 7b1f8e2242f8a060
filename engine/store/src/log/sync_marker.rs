//! The sync marker: a small file that says how far the log was lately synced.
//!
//! Frames say so too, but damage to the log's end would take them with it, and would then pass for
//! a torn write.

use crate::format::{
    Position, SYNC_MARKER, SYNC_MARKER_BYTES, StoreId, decode_sync_marker, encode_sync_marker,
};
use crate::platform::Disk;

/// It is written in place, so that it needs no room. A torn one says nothing.
pub(crate) fn write_sync_marker(
    disk: &dyn Disk,
    store: StoreId,
    synced: Position,
) -> std::io::Result<()> {
    let file = disk.open(SYNC_MARKER).or_else(|_| disk.create(SYNC_MARKER))?;
    file.write_at(0, &encode_sync_marker(store, synced)).and_then(|()| file.sync())
}

/// A marker that is missing or unreadable vouches for nothing, and reads as position 0.
pub(crate) fn read_sync_marker(disk: &dyn Disk, store: StoreId) -> Position {
    let mut bytes = [0; SYNC_MARKER_BYTES];
    let read = disk.open(SYNC_MARKER).and_then(|file| file.read_at(0, &mut bytes));
    read.ok().and_then(|()| decode_sync_marker(store, &bytes)).unwrap_or_default()
}
