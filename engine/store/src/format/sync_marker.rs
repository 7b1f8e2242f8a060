//! The content of the sync marker: a position (u64), the store's id (u64) and their CRC-32C (u32).

use bytes::{Buf, BufMut};

use super::ids::{Position, StoreId};

pub(crate) const SYNC_MARKER_BYTES: usize = 20;

pub(crate) fn encode_sync_marker(store: StoreId, synced: Position) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_u64_le(synced.0);
    bytes.put_u64_le(store.0);
    bytes.put_u32_le(crc_fast::crc32_iscsi(&bytes));
    bytes
}

/// `None` if the marker is torn, or belongs to another store.
pub(crate) fn decode_sync_marker(
    store: StoreId,
    bytes: &[u8; SYNC_MARKER_BYTES],
) -> Option<Position> {
    let synced = Position((&bytes[..]).get_u64_le());
    (encode_sync_marker(store, synced) == bytes).then_some(synced)
}
