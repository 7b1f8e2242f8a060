//! The objects of an archive, and the file by which a volume knows its place in one.
//!
//! A link of the chain is a header of a fixed size and then a body. The header is a magic, a CRC-32C
//! of the rest (u32), the format version (u32), a [`LinkHeader`], and zeros.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::ids::{Position, StoreId};
use super::{FORMAT_VERSION, codec};

pub(crate) const CHAIN_FOLDER: &str = "chain";
pub(crate) const DATA_FOLDER: &str = "data";
/// The number of a recent link, as text. It only saves listing the links before that one.
pub(crate) const CHAIN_HINT: &str = "RECENT";
/// It is created again at every start, to see that the server refuses to.
pub(crate) const PROBE: &str = "PROBE";
/// A fence is the only link with no body, so a listing tells it by this size.
pub(crate) const LINK_HEADER_BYTES: usize = 160;

const LINK_MAGIC: &[u8] = b"topicsLK";
const MEMBERSHIP_MAGIC: &[u8] = b"topicsAR";

pub(crate) fn link_name(number: u64) -> String {
    format!("{CHAIN_FOLDER}/{number:020}")
}

pub(crate) fn link_number(name: &str) -> Option<u64> {
    name.strip_prefix(CHAIN_FOLDER)?.strip_prefix('/')?.parse().ok()
}

/// With its stamp, a data file's name stands for one content, whichever engine wrote it.
pub(crate) fn data_object_name(file: &str, stamp: u64) -> String {
    format!("{DATA_FOLDER}/{file}-{stamp:016x}")
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum LinkKind {
    /// A new writer begins here.
    Fence,
    /// The body is whole frames of the log, from this position on.
    Log { start: Position },
    /// The body is a manifest.
    Checkpoint,
    /// The writer has stopped, and everything that it had is in the chain.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LinkHeader {
    pub kind: LinkKind,
    /// Random, and new for each process that writes.
    pub writer: u64,
    pub store: StoreId,
    /// Stands for the TopicEngine that the writer ran as, or is 0.
    pub owner: u64,
    /// Nothing in the link was written after this time.
    pub ts: u64,
    /// Whether no engine has served since the last clean stop.
    pub is_closed: bool,
    /// What the chain holds, up to and including this link. A fence that was written in a race with a
    /// live writer does not know, and the link before it says.
    pub contents: Option<ChainContents>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChainContents {
    /// `None` until the store's first checkpoint is in the chain.
    pub base: Option<ChainBase>,
    pub log_end: Position,
}

/// The newest checkpoint, which a successor loads first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChainBase {
    pub checkpoint_link: u64,
    /// No earlier link is needed. The log that follows a checkpoint is often shipped before it.
    pub first_link: u64,
    pub log_start: Position,
    pub manifest_checksum: u32,
}

/// Wraps `value` in a magic, a checksum and the version, and fills it up to `least_bytes`.
fn encode_checked(magic: &[u8], value: &impl Serialize, least_bytes: usize) -> Vec<u8> {
    let mut checked = FORMAT_VERSION.to_le_bytes().to_vec();
    codec::encode_into(&mut checked, value);
    checked.resize(checked.len().max(least_bytes.saturating_sub(magic.len() + 4)), 0);
    let mut bytes = magic.to_vec();
    bytes.put_u32_le(crc_fast::crc32_iscsi(&checked));
    bytes.extend(checked);
    bytes
}

fn decode_checked<'a, T: Deserialize<'a>>(magic: &[u8], bytes: &'a [u8]) -> Result<T, String> {
    let mut rest = bytes
        .strip_prefix(magic)
        .filter(|rest| rest.len() >= 8)
        .ok_or("it was not written by topics")?;
    if rest.get_u32_le() != crc_fast::crc32_iscsi(rest) {
        return Err("the checksum does not match".into());
    }
    match rest.get_u32_le() {
        ..=FORMAT_VERSION => codec::take(&mut rest),
        found => Err(format!(
            "it is in format {found}, and this version reads up to {FORMAT_VERSION}: upgrade it"
        )),
    }
}

pub(crate) fn encode_link(header: &LinkHeader, body: &[u8]) -> Vec<u8> {
    assert_eq!(body.is_empty(), header.kind == LinkKind::Fence, "only a fence has no body");
    let mut bytes =
        encode_checked(LINK_MAGIC, &(header, crc_fast::crc32_iscsi(body)), LINK_HEADER_BYTES);
    assert_eq!(bytes.len(), LINK_HEADER_BYTES);
    bytes.extend_from_slice(body);
    bytes
}

/// Also returns the checksum of the body, which `bytes` need not include.
pub(crate) fn decode_link_header(bytes: &[u8]) -> Result<(LinkHeader, u32), String> {
    decode_checked(LINK_MAGIC, bytes.get(..LINK_HEADER_BYTES).ok_or("it ends early")?)
}

pub(crate) fn decode_link(bytes: &[u8]) -> Result<(LinkHeader, &[u8]), String> {
    let (header, checksum) = decode_link_header(bytes)?;
    let body = &bytes[LINK_HEADER_BYTES..];
    if crc_fast::crc32_iscsi(body) == checksum {
        Ok((header, body))
    } else {
        Err("the checksum of its body does not match".into())
    }
}

/// The archives that a volume has written to. While it has this file, a data file that is not on the
/// volume is in the archive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredMembership {
    /// The latest comes last.
    pub archives: Vec<StoredArchiveUse>,
    /// The number of the fence with which this volume took its store over, or 0 if it never did.
    pub term: u64,
    /// When that was, if it found no clean stop, or 0.
    pub failover_ts: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredArchiveUse {
    pub location: String,
    /// The last writer on this volume that is known to have put a fence there, and any that have tried since.
    pub writers: Vec<u64>,
    /// Whether the chain is known to say that this volume's engine may be serving.
    pub is_open: bool,
}

impl StoredMembership {
    pub fn encode(&self) -> Vec<u8> {
        encode_checked(MEMBERSHIP_MAGIC, self, 0)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        decode_checked(MEMBERSHIP_MAGIC, bytes)
    }
}
