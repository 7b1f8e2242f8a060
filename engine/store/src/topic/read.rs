//! The cursor reader. A page is planned under the lock and read outside it.

use topics_protocol::{Reason, Seq, TagMatch, Tombstone};

use super::error::ReadError;
use super::gaps::Gap;
use super::history::Chunks;
use super::state::Topic;
use crate::core::{Change, StorageError, Store};
use crate::data::{Chunk, DataReader};
use crate::format::{Block, Record, SeqSet, StampedRecord};

/// A page that skips records gives up after this much, having moved the cursor.
const MAX_SCANNED_RECORDS: u64 = 100_000;
const MAX_SCANNED_BYTES: u64 = 32 << 20;
/// What a look into an extent's tag table counts for in that.
const TAG_TABLE_BYTES: u64 = 128 << 10;
/// Whoever reads a page of this size is likely to read on.
const SEQUENTIAL_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Read<'a> {
    /// Records above this seq are wanted.
    pub cursor: Seq,
    /// No seq above this is.
    pub through: Option<Seq>,
    pub limit: u64,
    /// Bounds data plus meta, except that one record always fits.
    pub max_bytes: u64,
    pub skip_nodes: &'a [String],
    /// Other records are skipped, as those of `skip_nodes` are.
    pub tag: Option<&'a TagMatch>,
    /// Asks for [`Page::change`].
    pub follow: bool,
    /// Whether the cursor is a place that the reader had reached. Only then is a tombstone counted,
    /// or a reader from 0 told of a deleted topic of this name.
    pub had_position: bool,
    /// The group that the reader is of, to which a tombstone is then put down.
    pub group: Option<&'a str>,
    /// Leaves no trace: neither the time of the read nor a tombstone is counted.
    pub quiet: bool,
}

impl Read<'_> {
    pub fn above(cursor: Seq) -> Self {
        Read {
            cursor,
            through: None,
            limit: 256,
            max_bytes: 1 << 20,
            skip_nodes: &[],
            tag: None,
            follow: false,
            had_position: cursor > Seq::ZERO,
            group: None,
            quiet: false,
        }
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Page {
    /// Differs between a topic and a later one of the same name.
    pub life: u64,
    /// What was lost before the page's records.
    pub tombstone: Option<Tombstone>,
    pub records: u64,
    pub next_cursor: Seq,
    pub head_seq: Seq,
    pub earliest_seq: Seq,
    /// The live records above `next_cursor`.
    pub lag: u64,
    /// For a follower: resolves when there is more than this page could see.
    pub change: Option<Change>,
    /// The head, or the read's own bound.
    end: Seq,
}

impl Page {
    pub fn caught_up(&self) -> bool {
        self.next_cursor >= self.end
    }
}

impl Store {
    /// Reads one page, giving `deliver` each record with its seq and time.
    pub fn read(
        &self,
        name: &str,
        read: Read<'_>,
        mut deliver: impl FnMut(Seq, u64, Record<'_>),
    ) -> Result<Page, ReadError> {
        self.read_while(name, read, |stamped| {
            deliver(stamped.seq, stamped.ts, stamped.record);
            true
        })
    }

    /// The page ends before the first record that `deliver` declines.
    pub(crate) fn read_while(
        &self,
        name: &str,
        read: Read<'_>,
        deliver: impl FnMut(&StampedRecord<'_>) -> bool,
    ) -> Result<Page, ReadError> {
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_after_eviction(name, now_ms);
        state.check_readable(name)?;
        let id = state.visible(name).ok_or(ReadError::TopicNotFound)?.id;
        let planned = state.catalog.update(id, |topic| plan(topic, read, now_ms));
        drop(state);
        let (reader, chunks) = planned.ok_or(ReadError::TopicNotFound)?;
        Ok(self.fill_page(name, reader, &chunks, deliver)?)
    }

    fn fill_page(
        &self,
        name: &str,
        mut reader: PageReader<'_>,
        chunks: &Chunks,
        mut deliver: impl FnMut(&StampedRecord<'_>) -> bool,
    ) -> Result<Page, StorageError> {
        let start = reader.page.next_cursor;
        let mut failure = None;
        for chunk in chunks.iter() {
            match reader.take_chunk(&self.reader, &chunk, &mut deliver) {
                Ok(true) => continue,
                ended => failure = ended.err(),
            }
            break;
        }
        if let Some(unavailable @ StorageError::ArchiveUnavailable(_)) = failure {
            return Err(unavailable);
        }
        if reader.scanned_bytes >= SEQUENTIAL_BYTES && reader.read.tag.is_none() {
            self.reader
                .read_ahead(chunks.extents_above(reader.page.next_cursor), reader.page.next_cursor);
        }
        // A page that got anywhere is sent. The next one starts at the damage, and reports it.
        let stuck = reader.page.next_cursor == start && start < reader.through;
        if stuck && reader.page.tombstone.is_none() {
            let problem = || format!("seq {} is neither stored nor in a gap", start.next());
            let topic = format!("topic {name:?}");
            return Err(failure.unwrap_or_else(|| StorageError::corrupt(&topic, problem())));
        }
        reader.page.next_cursor =
            reader.removed.pass(reader.page.next_cursor).min(reader.unbroken.max(start));
        Ok(reader.page)
    }
}

fn plan<'a>(topic: &mut Topic, mut read: Read<'a>, now_ms: u64) -> (PageReader<'a>, Chunks) {
    let head_seq = topic.visible_head();
    let earliest_seq = topic.visible_floor().next();
    let end = read.through.map_or(head_seq, |through| through.min(head_seq));
    let (tombstone, start) = opening(topic, read, end);
    let counts = read.had_position && !read.quiet && !topic.is_events();
    if let Some(tombstone) = tombstone.filter(|_| counts) {
        topic.counters.count_tombstone(tombstone.reason, read.group, now_ms);
    }
    if !read.quiet {
        topic.last_read_ts = Some(now_ms);
    }
    if !topic.config.dedupe_node {
        read.skip_nodes = &[];
    }
    read.limit = read.limit.max(1);

    // A page stops before a gap, so that the next one can open with its tombstone.
    let unbroken = topic.gaps.next_loss(start).map_or(end, |lost| lost.previous().min(end));
    let reach = if read.skip_nodes.is_empty() { read.limit } else { MAX_SCANNED_RECORDS };
    let mut through =
        if read.tag.is_some() { unbroken.max(start) } else { unbroken.min(start.plus(reach)) };
    while through < unbroken && topic.live_between(start, through) < reach {
        through = unbroken.min(through.plus(through.since(start)));
    }
    let page = Page {
        life: topic.id.0,
        tombstone,
        records: 0,
        next_cursor: start,
        head_seq,
        earliest_seq,
        lag: topic.live_between(start, head_seq),
        change: (read.follow && through == head_seq).then(|| topic.waiters.join()),
        end,
    };
    let chunks =
        if through > start { topic.history.chunks(start, through) } else { Chunks::default() };
    let removed = topic.removed.clone();
    (
        PageReader { read, page, through, unbroken, removed, delivered_bytes: 0, scanned_bytes: 0 },
        chunks,
    )
}

/// The tombstone that a page from `cursor` opens with, and the seq that its records follow.
fn opening(
    topic: &Topic,
    Read { cursor, had_position, .. }: Read<'_>,
    end: Seq,
) -> (Option<Tombstone>, Seq) {
    let head_seq = topic.visible_head();
    if cursor > head_seq {
        // The cursor comes from some other history.
        let gap = Gap::new(cursor.next(), cursor.next(), Reason::Recreated, 0, 0);
        let floor = topic.visible_floor();
        return (Some(Tombstone { earliest_seq: floor.next(), ..gap.tombstone(head_seq) }), floor);
    }
    // A new reader never asked for what a deleted topic of this name held.
    let cursor = if cursor == Seq::ZERO && !had_position && topic.follows_a_deleted_one() {
        topic.marks.origin
    } else {
        cursor
    };
    let start = topic.skip_dead(cursor).min(end.max(cursor));
    (topic.gaps.between(cursor, start).map(|gap| gap.tombstone(head_seq)), start)
}

struct PageReader<'a> {
    read: Read<'a>,
    page: Page,
    through: Seq,
    /// The seq before the next loss, or the page's end.
    unbroken: Seq,
    removed: SeqSet,
    delivered_bytes: u64,
    scanned_bytes: u64,
}

impl PageReader<'_> {
    /// Takes records from a chunk, and says whether the page wants more.
    fn take_chunk(
        &mut self,
        data: &DataReader,
        chunk: &Chunk,
        deliver: &mut impl FnMut(&StampedRecord<'_>) -> bool,
    ) -> Result<bool, StorageError> {
        let tag = match (chunk, self.read.tag) {
            (Chunk::Extent(extent), Some(tag)) if data.is_rare_in(extent, tag)? => tag,
            _ => {
                return data.visit(chunk, self.page.next_cursor, |block| self.take(block, deliver));
            }
        };
        let span = chunk.span();
        if !self.removed.cover(self.page.next_cursor, span.first_seq.previous()) {
            return Ok(false);
        }
        let mut seqs = Vec::new();
        data.find_tagged(chunk, tag, &mut |seq, _| seqs.push(seq))?;
        seqs.sort_unstable();
        for seq in seqs {
            if seq > self.page.next_cursor && seq <= self.through && !self.removed.contains(seq) {
                self.skip_through(seq.previous());
                if !self.take(&data.block_with(Some(chunk.clone()), seq)?, deliver) {
                    return Ok(false);
                }
            }
        }
        self.skip_through(span.last_seq.min(self.through));
        self.scanned_bytes += TAG_TABLE_BYTES;
        Ok(self.page.next_cursor < self.through && self.scanned_bytes < MAX_SCANNED_BYTES)
    }

    /// Passes records that the tag table has shown not to match. A page has no gap inside it.
    fn skip_through(&mut self, seq: Seq) {
        let cursor = self.page.next_cursor;
        if seq > cursor {
            self.page.lag -= seq.since(cursor) - self.removed.count(cursor, seq);
            self.page.next_cursor = seq;
        }
    }

    /// Takes records from a block, and says whether the page wants more.
    fn take(
        &mut self,
        block: &Block,
        deliver: &mut impl FnMut(&StampedRecord<'_>) -> bool,
    ) -> bool {
        let PageReader { read, page, removed, .. } = self;
        for stamped in block.records_above(page.next_cursor) {
            // Whatever is on disk, a page passes over no seq but a deleted one.
            if stamped.seq > self.through
                || !removed.cover(page.next_cursor, stamped.seq.previous())
            {
                return false;
            }
            let record = stamped.record;
            let size_bytes = stamped.record.size_bytes();
            if removed.contains(stamped.seq) {
                page.next_cursor = stamped.seq;
                self.scanned_bytes += size_bytes;
                continue;
            }
            let matches =
                read.tag.is_none_or(|wanted| record.tag.is_some_and(|tag| wanted.matches(tag)));
            if matches && !read.skip_nodes.iter().any(|node| Some(node.as_bytes()) == record.node) {
                self.delivered_bytes += size_bytes;
                if page.records > 0 && self.delivered_bytes > read.max_bytes {
                    return false;
                }
                if !deliver(&stamped) {
                    self.through = page.next_cursor;
                    return false;
                }
                page.records += 1;
            }
            page.next_cursor = stamped.seq;
            page.lag -= 1;
            self.scanned_bytes += size_bytes;
            if stamped.seq == self.through
                || page.records == read.limit
                || self.scanned_bytes >= MAX_SCANNED_BYTES
            {
                return false;
            }
        }
        self.scanned_bytes < MAX_SCANNED_BYTES
    }
}
