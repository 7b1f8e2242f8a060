//! What a stream sends at one go, and the memory that this may take.
//!
//! A client can stop reading at any moment, and its piece then stays. So pages shrink as the budget
//! fills. If even one record does not fit, its data is left out of the piece, and is read from the store
//! again a little at a time as the client takes it. Stalled streams thus never hold up one that reads.

use std::sync::Arc;

use bytes::Bytes;
use topics_protocol::Seq;
use topics_service::budget::{Account, FREE_BYTES, Share, hold};
use topics_store::{Read, Record, Store};

use crate::caller::Caller;

/// Stands where a record's data was left out. No JSON holds this byte.
const LEFT_OUT: u8 = 0;
/// What a record's JSON is taken to add to its data, when a page is short of room.
const BYTES_AROUND_RECORD: u64 = 128;

/// What goes with the text of a piece.
#[derive(Default)]
pub(crate) struct Load {
    share: Option<Share>,
    left_out: Option<LeftOut>,
}

struct LeftOut {
    store: Arc<Store>,
    account: Account,
    topic: Arc<str>,
    seq: Seq,
    sent_bytes: usize,
}

/// The room for a piece that is being made.
pub(crate) struct Packing<'a> {
    caller: &'a Caller,
    account: Account,
    topic: &'a str,
    room: u64,
    left_out: Option<LeftOut>,
}

impl<'a> Packing<'a> {
    pub fn of(caller: &'a Caller, topic: &'a str) -> Self {
        let account = caller.app.pieces.account(caller.grant.holder());
        Packing { caller, topic, room: account.room(), account, left_out: None }
    }

    /// The records, and the bytes of their data, that the piece may have of those wanted.
    pub fn fit(&self, records: u64, bytes: u64) -> (u64, u64) {
        let room = (self.room / 2).max(FREE_BYTES as u64 / 2);
        (records.min(room / BYTES_AROUND_RECORD), bytes.min(room))
    }

    /// The record as it is to be written. One that is left out is larger than [`Self::fit`] allows,
    /// and so is the only one in its piece.
    pub fn pack<'r>(&mut self, seq: Seq, record: Record<'r>) -> Record<'r> {
        if record.data.len() as u64 <= self.room.max(FREE_BYTES as u64) {
            return record;
        }
        let store = self.caller.store.clone();
        let account = self.account.clone();
        self.left_out =
            Some(LeftOut { store, account, topic: self.topic.into(), seq, sent_bytes: 0 });
        Record { data: &[LEFT_OUT], ..record }
    }

    pub fn finish(self, text_bytes: usize) -> Load {
        let share = (text_bytes > FREE_BYTES).then(|| self.account.charge(text_bytes as u64));
        Load { share, left_out: self.left_out }
    }
}

impl Load {
    pub fn leaves_data_out(&self) -> bool {
        self.left_out.is_some()
    }
}

/// A piece on its way out.
#[derive(Default)]
pub(crate) struct Piece {
    before: Bytes,
    left_out: Option<LeftOut>,
    after: Bytes,
}

/// A record was deleted or evicted while it was being sent, so its connection has to be cut.
#[derive(Debug, thiserror::Error)]
#[error("a record went while it was being sent")]
pub(crate) struct RecordWent;

impl From<Vec<u8>> for Piece {
    fn from(text: Vec<u8>) -> Self {
        Piece::new(text, Load::default())
    }
}

impl Piece {
    pub fn new(mut text: Vec<u8>, Load { share, left_out }: Load) -> Self {
        // It is charged by its length.
        text.shrink_to(text.len() + FREE_BYTES / 2);
        let mut before = if share.is_some() { hold(text, share) } else { text.into() };
        let at = left_out.as_ref().and_then(|_| before.iter().position(|byte| *byte == LEFT_OUT));
        let after = at.map(|at| before.split_off(at).split_off(1)).unwrap_or_default();
        Piece { before, left_out: at.and(left_out), after }
    }

    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.left_out.is_none() && self.after.is_empty()
    }

    /// Its next part. Ask for it only once the last has been written.
    pub async fn next_part(&mut self) -> Result<Bytes, RecordWent> {
        if !self.before.is_empty() {
            return Ok(std::mem::take(&mut self.before));
        }
        let Some(left_out) = &mut self.left_out else { return Ok(std::mem::take(&mut self.after)) };
        // Each part can cost a read of the whole record, so others get their turn in between.
        tokio::task::yield_now().await;
        let (part, is_last) = left_out.read().ok_or(RecordWent)?;
        self.left_out.take_if(|_| is_last);
        Ok(part)
    }
}

impl LeftOut {
    /// All the rest if there is room for it by now, or else a little of it; and whether that ends it.
    fn read(&mut self) -> Option<(Bytes, bool)> {
        let mut read = Read::above(self.seq.previous());
        let mut part = None;
        read.through = Some(self.seq);
        read.limit = 1;
        read.quiet = true;
        let take = |_, _, record: Record<'_>| {
            let rest = record.data.get(self.sent_bytes..).unwrap_or_default();
            let share = self.account.try_take(rest.len() as u64);
            let length = if share.is_some() { rest.len() } else { rest.len().min(FREE_BYTES) };
            self.sent_bytes += length;
            part = Some((hold(rest[..length].to_vec(), share), length == rest.len()));
        };
        self.store.read(&self.topic, read, take).ok().and(part)
    }
}
