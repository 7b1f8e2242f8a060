//! Everything that the store writes to disk, byte for byte.
//!
//! Structures are encoded with postcard, which stores a field or a variant by its position and not
//! by its name. So nothing here may be reordered, removed or given another type. Add a variant at
//! the end of its enum instead, and raise [`FORMAT_VERSION`].
//!
//! This folder imports nothing from the rest of the store, and nothing outside it is encoded. The
//! features keep types of their own in memory, and convert them to the `Stored` ones here. Editing
//! one of those therefore cannot change what is on disk. Only plain values, such as ids, totals and
//! sets of seqs, are used on both sides.

mod archive;
mod block;
pub(crate) mod codec;
mod compression;
mod config;
#[macro_use]
mod convert;
mod extent;
mod frame;
mod ids;
mod jobs;
mod manifest;
mod names;
mod op;
mod owners;
mod record;
mod routers;
mod seqs;
mod span;
mod sync_marker;
mod tags;
mod topic;
mod trail;
mod watches;

pub(crate) use self::archive::{
    CHAIN_FOLDER, CHAIN_HINT, ChainBase, ChainContents, DATA_FOLDER, LINK_HEADER_BYTES, LinkHeader,
    LinkKind, PROBE, StoredArchiveUse, StoredMembership, data_object_name, decode_link,
    decode_link_header, encode_link, link_name, link_number,
};
pub(crate) use self::block::{Block, BlockBuilder, Run, StampedRecord};
pub(crate) use self::compression::{Compressor, decompress};
pub(crate) use self::config::StoredConfig;
pub(crate) use self::extent::{DATA_HEADER_BYTES, DATA_MAGIC, Index, Piece, Placement};
pub(crate) use self::frame::{
    FRAME_HEADER_BYTES, FrameHeader, put_frame, seal_frames, whole_frames,
};
pub(crate) use self::ids::{KeyHash, Position, ShortKeyHash, StoreId, TopicId};
pub(crate) use self::jobs::{
    GroupChange, StoredFailure, StoredGroup, StoredJob, StoredLeaseHolder, StoredLossCount,
    StoredQueue, TombstoneStep,
};
pub(crate) use self::manifest::{
    BadManifest, Entry, ManifestDecoder, ManifestEncoder, ManifestHeader, seal_manifest,
};
pub(crate) use self::names::{
    DATA_FILES, DOWNLOAD_DRAFT, MANIFEST, MANIFEST_DRAFT, MEMBERSHIP, MEMBERSHIP_DRAFT, RESTORING,
    SEGMENTS, SET_ASIDE, SYNC_MARKER,
};
pub(crate) use self::op::Op;
pub(crate) use self::owners::OwnedItem;
pub(crate) use self::record::Ending;
pub use self::record::{Batch, Due, Record};
pub(crate) use self::routers::{Losses, Origins, StoredArrivals, StoredRouter};
pub(crate) use self::seqs::SeqSet;
pub(crate) use self::span::{Span, Totals, share};
pub(crate) use self::sync_marker::{SYNC_MARKER_BYTES, decode_sync_marker, encode_sync_marker};
pub(crate) use self::tags::{
    for_each_tag, search_tag_page, search_time_page, tag_pages_for, time_pages_from,
    write_tag_table,
};
pub(crate) use self::topic::{
    StoredDeletedTopic, StoredGap, StoredKey, StoredKeyedWrite, StoredMarks, StoredReceipt,
};
pub(crate) use self::trail::Trail;
pub(crate) use self::watches::StoredSession;

/// The format of the manifest, the log and the data files together.
pub(crate) const FORMAT_VERSION: u32 = 2;
