//! A frame is a header and then ops, which take effect together or not at all. The header, all
//! little-endian: body length (u32), body CRC-32C (u32), the position known to be synced when the
//! frame was written (u64), header CRC-32C (u32).

use bytes::{Buf, BufMut};

use super::codec;
use super::ids::{Position, StoreId};
use super::op::Op;

pub(crate) const FRAME_HEADER_BYTES: usize = 20;

pub(crate) struct FrameHeader {
    pub body_bytes: usize,
    pub body_checksum: u32,
    pub synced: Position,
}

/// Covers the store's id and the frame's position too, so that bytes which merely look like a
/// frame (inside a payload, or left by another store) are not taken for one.
fn header_checksum(fields: &[u8], store: StoreId, position: Position) -> u32 {
    let mut covered = [0; 32];
    let mut output = &mut covered[..];
    output.put_slice(fields);
    output.put_u64_le(store.0);
    output.put_u64_le(position.0);
    crc_fast::crc32_iscsi(&covered)
}

impl FrameHeader {
    /// The header at the front of `bytes`, if one was written at this position.
    pub fn parse(bytes: &[u8], store: StoreId, position: Position) -> Option<FrameHeader> {
        let mut input = bytes.get(..FRAME_HEADER_BYTES)?;
        let header = FrameHeader {
            body_bytes: input.get_u32_le() as usize,
            body_checksum: input.get_u32_le(),
            synced: Position(input.get_u64_le()),
        };
        let valid = header.synced <= position
            && input.get_u32_le() == header_checksum(&bytes[..16], store, position);
        valid.then_some(header)
    }
}

/// Adds a frame whose header holds only its length. [`seal_frames`] does the rest, off the store's lock.
pub(crate) fn put_frame(buffer: &mut Vec<u8>, ops: &[Op<'_>]) {
    let start = buffer.len();
    buffer.put_bytes(0, FRAME_HEADER_BYTES);
    for op in ops {
        codec::encode_into(buffer, op);
    }
    let body_bytes = buffer.len() - start - FRAME_HEADER_BYTES;
    assert!(u32::try_from(body_bytes).is_ok(), "a frame of {body_bytes} bytes");
    (&mut buffer[start..]).put_u32_le(body_bytes as u32);
}

/// Completes the headers of the frames in `buffer`, which will be written at `position`.
pub(crate) fn seal_frames(
    mut buffer: &mut [u8],
    store: StoreId,
    mut position: Position,
    synced: Position,
) {
    while !buffer.is_empty() {
        let frame_bytes = FRAME_HEADER_BYTES + (&buffer[..]).get_u32_le() as usize;
        let (frame, rest) = buffer.split_at_mut(frame_bytes);
        let (header, body) = frame.split_at_mut(FRAME_HEADER_BYTES);
        (&mut header[4..]).put_u32_le(crc_fast::crc32_iscsi(body));
        (&mut header[8..]).put_u64_le(synced.0);
        let checksum = header_checksum(&header[..16], store, position);
        (&mut header[16..]).put_u32_le(checksum);
        buffer = rest;
        position = position.plus(frame_bytes);
    }
}

/// The length of the whole, sound frames at the front of `bytes`, which lie at `position` in the log.
pub(crate) fn whole_frames(bytes: &[u8], store: StoreId, position: Position) -> usize {
    let mut length = 0;
    while let Some(header) = FrameHeader::parse(&bytes[length..], store, position.plus(length))
        && let Some(body) = bytes[length + FRAME_HEADER_BYTES..].get(..header.body_bytes)
        && crc_fast::crc32_iscsi(body) == header.body_checksum
    {
        length += FRAME_HEADER_BYTES + body.len();
    }
    length
}
