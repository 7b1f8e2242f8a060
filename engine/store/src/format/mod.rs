//! How the store lays out what it keeps on disk.

mod block;
pub(crate) mod codec;
mod config;
mod frame;
mod op;
mod record;
mod seqs;
mod span;
mod tags;
mod trail;

pub(crate) use self::block::{Block, BlockBuilder, Run, StampedRecord};
pub(crate) use self::config::StoredConfig;
pub(crate) use self::frame::{FrameHeader, HEADER_BYTES, StoreId, put_frame, seal_frames};
pub(crate) use self::op::Op;
pub use self::record::{Batch, Record};
pub(crate) use self::seqs::{LiveFilter, SeqSet};
pub(crate) use self::span::{Span, Totals, share};
pub(crate) use self::tags::{TagPage, search_tag_page, tag_pages_for, write_tag_table};
pub(crate) use self::trail::Trail;
