//! A compressed block in a data file: eight zero bytes, the block's own length (u32, little-endian), and a
//! zstd frame. A plain block begins with a seq, which is never zero, so an extent can hold both kinds.

use bytes::{Buf, BufMut, Bytes};

const MARK: [u8; 8] = [0; 8];
/// Higher levels save little more on JSON, and would hold writers up.
const LEVEL: i32 = 1;
/// A larger block stays plain, so that a wrong length cannot make a reader take much memory.
const MAX_BYTES: usize = 16 << 20;

/// It keeps its tables from one block to the next.
#[derive(Default)]
pub(crate) struct Compressor(Option<zstd::bulk::Compressor<'static>>);

impl Compressor {
    /// `None` if the block is better left as it is.
    pub fn compress(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        if block.len() > MAX_BYTES {
            return None;
        }
        if self.0.is_none() {
            self.0 = zstd::bulk::Compressor::new(LEVEL).ok();
        }
        let frame = self.0.as_mut()?.compress(block).ok()?;
        let mut stored = MARK.to_vec();
        stored.put_u32_le(block.len() as u32);
        stored.extend_from_slice(&frame);
        (stored.len() < block.len()).then_some(stored)
    }
}

/// The block that these bytes of a data file stand for, whether or not they are compressed.
pub(crate) fn decompress(stored: Bytes) -> Result<Bytes, String> {
    let Some(mut rest) = stored.strip_prefix(&MARK) else { return Ok(stored) };
    let length = rest
        .try_get_u32_le()
        .ok()
        .map(|length| length as usize)
        .filter(|length| *length <= MAX_BYTES);
    let length = length.ok_or("a compressed block has no possible length")?;
    match zstd::bulk::decompress(rest, length) {
        Ok(block) if block.len() == length => Ok(block.into()),
        Ok(_) => Err("a compressed block is shorter than it says".into()),
        Err(error) => Err(format!("a block cannot be decompressed: {error}")),
    }
}
