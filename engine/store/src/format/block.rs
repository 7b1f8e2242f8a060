//! A block is a sequence of runs. A run is consecutive records written at one time, after a
//! header: first seq (u64), time (u64), record count (u32), encoded length (u32), little-endian.

use bytes::{Buf, BufMut, Bytes};
use topics_protocol::Seq;

use super::record::{Ending, Record};
use super::span::{Span, Totals};

const RUN_HEADER_BYTES: usize = 24;
/// About how much a reader at the head copies beyond what is new to it.
const CUT_EVERY_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub first_seq: Seq,
    pub ts: u64,
    pub totals: Totals,
    pub encoded: &'a [u8],
}

impl<'a> Run<'a> {
    pub fn last_seq(&self) -> Seq {
        self.first_seq.plus(self.totals.records).previous()
    }

    /// Whether its bytes are whole records that add up to its totals.
    pub fn is_as_described(&self) -> bool {
        let mut rest = self.encoded;
        let mut totals = Totals::default();
        while !rest.is_empty() {
            let Some(record) = Record::decode(&mut rest) else { return false };
            totals = totals + Totals::one(record.size_bytes());
        }
        totals == self.totals
    }

    /// Splits off the first records, at least one, until they fill `bytes`.
    fn split_off_front(&mut self, bytes: usize) -> Run<'a> {
        let mut front = Run { totals: Totals::default(), ..*self };
        while front.encoded.len() - self.encoded.len() < bytes {
            let Some(record) = Record::decode(&mut self.encoded) else {
                // Whatever cannot be split stays whole, for a reader to report.
                self.encoded = &[];
                return Run { totals: self.totals, ..front };
            };
            front.totals = front.totals + Totals::one(record.size_bytes());
        }
        front.encoded = &front.encoded[..front.encoded.len() - self.encoded.len()];
        self.first_seq = front.last_seq().next();
        self.totals = self.totals - front.totals;
        front
    }
}

/// A record with its place and time.
pub(crate) struct StampedRecord<'a> {
    pub seq: Seq,
    pub ts: u64,
    pub record: Record<'a>,
    encoded: &'a [u8],
}

impl<'a> StampedRecord<'a> {
    pub fn span(&self) -> Span {
        let totals = Totals::one(self.record.size_bytes());
        Span {
            first_seq: self.seq,
            last_seq: self.seq,
            first_ts: self.ts,
            last_ts: self.ts,
            totals,
        }
    }

    /// When it may first be claimed, if it is a scheduled job.
    #[inline]
    pub fn due_ms(&self) -> Option<u64> {
        match Record::decode_with_ending(&mut { self.encoded })? {
            (_, Ending::Due(due)) => Some(due.counted_from(self.ts)),
            _ => None,
        }
    }

    pub fn as_run(&self) -> Run<'a> {
        Run { first_seq: self.seq, ts: self.ts, totals: self.span().totals, encoded: self.encoded }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub span: Span,
    pub bytes: Bytes,
}

impl Block {
    /// The records above `cursor`. It ends early at malformed bytes, so callers check that it
    /// reached the span's end.
    pub fn records_above(&self, cursor: Seq) -> Records<'_> {
        Records { runs: &self.bytes, run: &[], next_seq: Seq::ZERO, ts: 0, cursor }
    }
}

pub(crate) struct Records<'a> {
    runs: &'a [u8],
    run: &'a [u8],
    next_seq: Seq,
    ts: u64,
    cursor: Seq,
}

impl Records<'_> {
    fn open_next_run(&mut self) -> Option<()> {
        let mut header = self.runs.split_off(..RUN_HEADER_BYTES)?;
        self.next_seq = Seq(header.get_u64_le());
        self.ts = header.get_u64_le();
        let count = header.get_u32_le();
        let length = header.get_u32_le();
        let run = self.runs.split_off(..length as usize)?;
        if self.next_seq.plus(count.into()).previous() > self.cursor {
            self.run = run;
        }
        Some(())
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = StampedRecord<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<StampedRecord<'a>> {
        loop {
            while self.run.is_empty() {
                self.open_next_run()?;
            }
            let seq = self.next_seq;
            let before = self.run;
            let record = Record::decode(&mut self.run)?;
            self.next_seq = seq.next();
            if seq > self.cursor {
                let encoded = &before[..before.len() - self.run.len()];
                return Some(StampedRecord { seq, ts: self.ts, record, encoded });
            }
        }
    }
}

/// The block that is still being filled.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlockBuilder {
    span: Option<Span>,
    bytes: Vec<u8>,
    last_header_at: usize,
    /// Places at which a run begins, each with the totals of all before it.
    cuts: Vec<(usize, Totals)>,
}

impl BlockBuilder {
    pub fn span(&self) -> Option<Span> {
        self.span
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.cuts.capacity() * size_of::<(usize, Totals)>()
    }

    /// Adds a run, handing each block that it fills to `filled`.
    pub fn push(&mut self, mut run: Run<'_>, block_bytes: usize, mut filled: impl FnMut(Block)) {
        while self.bytes.len() + run.encoded.len() >= block_bytes {
            self.put(run.split_off_front(block_bytes.saturating_sub(self.bytes.len()).max(1)));
            self.seal().into_iter().for_each(&mut filled);
            // One huge record must not leave a huge buffer behind.
            self.bytes.shrink_to(2 * block_bytes);
            if run.encoded.is_empty() {
                return;
            }
        }
        self.put(run);
    }

    fn put(&mut self, run: Run<'_>) {
        let first_seq = run.first_seq;
        let ts = run.ts;
        let mut count = run.totals.records as u32;
        let mut length = run.encoded.len() as u32;
        if self.span.is_some_and(|span| span.last_seq.next() == first_seq && span.last_ts == ts) {
            // Writes in the same millisecond share a header.
            let mut sizes = &self.bytes[self.last_header_at + 16..];
            count += sizes.get_u32_le();
            length += sizes.get_u32_le();
        } else {
            self.last_header_at = self.bytes.len();
            if self.last_header_at >= self.cuts.last().map_or(0, |(at, _)| *at) + CUT_EVERY_BYTES {
                self.cuts.extend(self.span.map(|span| (self.last_header_at, span.totals)));
            }
            self.bytes.put_u64_le(first_seq.0);
            self.bytes.put_u64_le(ts);
            self.bytes.put_u64_le(0);
        }
        let mut sizes = &mut self.bytes[self.last_header_at + 16..];
        sizes.put_u32_le(count);
        sizes.put_u32_le(length);
        self.bytes.extend_from_slice(run.encoded);

        let last_seq = run.last_seq();
        let added = Span { first_seq, last_seq, first_ts: ts, last_ts: ts, totals: run.totals };
        self.span = Some(self.span.map_or(added, |span| span.then(added)));
    }

    /// A copy of what is here so far.
    pub fn snapshot(&self) -> Option<Block> {
        Some(Block { span: self.span?, bytes: Bytes::copy_from_slice(&self.bytes) })
    }

    /// A copy of its end, with all of the records above `cursor` and few others.
    pub fn snapshot_above(&self, cursor: Seq) -> Option<Block> {
        let first_seq_at = |at: usize| Seq((&self.bytes[at..]).get_u64_le());
        let passed = self.cuts.partition_point(|(at, _)| first_seq_at(*at) <= cursor.next());
        let Some(&(at, before)) = self.cuts[..passed].last() else { return self.snapshot() };
        let whole = self.span?;
        let first_ts = (&self.bytes[at + 8..]).get_u64_le();
        let span =
            Span { first_seq: first_seq_at(at), first_ts, totals: whole.totals - before, ..whole };
        Some(Block { span, bytes: Bytes::copy_from_slice(&self.bytes[at..]) })
    }

    /// Closes the block, as an exact-sized copy, and keeps the buffer for the next one.
    pub fn seal(&mut self) -> Option<Block> {
        let block = self.snapshot();
        self.span = None;
        self.bytes.clear();
        self.cuts.clear();
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Batch;

    #[test]
    fn a_reader_near_the_head_gets_a_small_block_with_all_that_it_lacks() {
        let mut batch = Batch::default();
        (0..2).for_each(|_| batch.push(Record { data: &[b'7'; 50], ..Record::default() }));
        let mut builder = BlockBuilder::default();
        for write in 0..300 {
            let run = Run {
                first_seq: Seq(1 + 2 * write),
                ts: write / 2,
                totals: batch.totals,
                encoded: &batch.encoded,
            };
            builder.push(run, 64 << 10, |_| panic!("it is not full"));
        }
        for cursor in 0..600 {
            let block = builder.snapshot_above(Seq(cursor)).unwrap();
            assert!(block.is_as_described());
            assert!(block.records_above(Seq(cursor)).map(|it| it.seq.0).eq(cursor + 1..=600));
            assert!(block.span.totals.records <= 600 - cursor + 24, "{cursor}");
        }
    }

    #[test]
    fn a_batch_split_over_blocks_reads_back_from_any_cursor() {
        let payloads: Vec<Vec<u8>> = (0..40).map(|size| vec![b'7'; 1 + size * 9]).collect();
        let record = |data| Record { data, meta: b"{}", tag: Some(b""), node: None };
        let mut batch = Batch::default();
        payloads.iter().for_each(|data| batch.push(record(data)));
        let run = Run { first_seq: Seq(11), ts: 5, totals: batch.totals, encoded: &batch.encoded };

        let mut builder = BlockBuilder::default();
        let mut blocks = Vec::new();
        builder.push(run, 256, |block| blocks.push(block));
        blocks.extend(builder.seal());

        assert!(blocks.len() > 10);
        let whole = blocks.iter().map(|block| block.span).reduce(Span::then).unwrap();
        assert_eq!((whole.first_seq, whole.last_seq), (Seq(11), Seq(50)));
        assert_eq!(whole.totals, batch.totals);
        for cursor in 10..=50 {
            let read = blocks.iter().flat_map(|block| block.records_above(Seq(cursor)));
            let read: Vec<_> = read.map(|stamped| (stamped.seq.0, stamped.record)).collect();
            let all = (11..).zip(payloads.iter().map(|data| record(data)));
            assert_eq!(read, all.filter(|(seq, _)| *seq > cursor).collect::<Vec<_>>());
        }
    }
}
