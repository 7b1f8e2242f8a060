//! Reads the log back after a stop.

use std::io;

use super::queue::LogQueue;
use super::sync_marker::read_sync_marker;
use super::writer::{LogWriter, Segment};
use crate::core::{During, StorageError};
use crate::format::{FRAME_HEADER_BYTES, FrameHeader, Op, Position, SEGMENTS, StoreId, codec};
use crate::platform::{Disk, read_rest};

const READ_AHEAD_BYTES: usize = 1 << 20;

/// A log that has been read to its end, with nothing in it changed yet.
pub(crate) struct Replayed {
    store: StoreId,
    start: Position,
    reached: Reached,
    segments: Vec<Segment>,
    last: Segment,
    /// What follows a torn tail.
    beyond: Vec<Segment>,
}

/// Gives `apply` every op from `start` on.
pub(crate) fn replay_log(
    disk: &dyn Disk,
    names: &[String],
    (store, start): (StoreId, Position),
    mut apply: impl FnMut(Op<'_>) -> Result<(), String>,
) -> Result<Replayed, StorageError> {
    let mut segments = open_segments(disk, names, start)?;
    let mut reached = Reached::at(start);
    let mut count = 0;
    while let Some(segment) = segments.get(count).filter(|it| it.start == reached.end) {
        reached.read(store, segment, &mut apply)?;
        count += 1;
        if reached.end == segment.start {
            break;
        }
    }
    let beyond = segments.split_off(count);
    let Some(last) = segments.last().cloned() else {
        return Err(StorageError::corrupt(&SEGMENTS.name(start.0), "the file is missing"));
    };
    refuse_if_synced(&last, &beyond, store, reached.end, read_sync_marker(disk, store))?;
    Ok(Replayed { store, start, reached, segments, last, beyond })
}

impl Replayed {
    /// Cuts off a torn tail, and leaves the log synced and ready for more.
    pub fn resume(self, disk: &dyn Disk) -> Result<(LogQueue, LogWriter), StorageError> {
        let Replayed { store, start, reached, segments, last, beyond } = self;
        for segment in &beyond {
            disk.remove(&segment.name).during("remove", &segment.name)?;
        }
        if last.file.size().during("read", &last.name)? > reached.end.since(last.start) {
            tracing::warn!(file = last.name, "cutting off a torn write, which was never synced");
        }
        last.file.truncate(reached.end.since(last.start)).during("truncate", &last.name)?;
        for segment in &segments {
            make_durable(segment, reached.attested).during("sync", &segment.name)?;
        }
        disk.sync().during("sync", "the data directory")?;
        let queue = LogQueue::resume(start, reached.end);
        Ok((queue, LogWriter::resume(store, last, reached.end)))
    }
}

pub(crate) fn open_segments(
    disk: &dyn Disk,
    names: &[String],
    from: Position,
) -> Result<Vec<Segment>, StorageError> {
    let open = |start: u64| {
        let name = SEGMENTS.name(start);
        Ok(Segment { start: Position(start), file: disk.open(&name).during("open", &name)?, name })
    };
    SEGMENTS.among(names).into_iter().filter(|start| *start >= from.0).map(open).collect()
}

pub(crate) struct Reached {
    pub end: Position,
    attested: Position,
}

impl Reached {
    pub fn at(start: Position) -> Self {
        Reached { end: start, attested: start }
    }

    /// Applies the segment's frames from here up to the first that is not whole.
    pub fn read(
        &mut self,
        store: StoreId,
        segment: &Segment,
        apply: &mut impl FnMut(Op<'_>) -> Result<(), String>,
    ) -> Result<(), StorageError> {
        let size = segment.file.size().during("read", &segment.name)?;
        let mut window = Window { segment, size, offset: 0, bytes: Vec::new() };
        loop {
            let offset = self.end.since(segment.start);
            let header = window.get(offset, FRAME_HEADER_BYTES)?;
            let header = header.and_then(|bytes| FrameHeader::parse(bytes, store, self.end));
            let Some(header) = header else { return Ok(()) };
            let body = window.get(offset + FRAME_HEADER_BYTES as u64, header.body_bytes)?;
            let body = body.filter(|body| crc_fast::crc32_iscsi(body) == header.body_checksum);
            let Some(mut body) = body else { return Ok(()) };

            self.end = self.end.plus(FRAME_HEADER_BYTES + body.len());
            self.attested = self.attested.max(header.synced);
            while !body.is_empty() {
                codec::take(&mut body).and_then(&mut *apply).map_err(|problem| {
                    StorageError::corrupt(&segment.name, format!("at byte {offset}: {problem}"))
                })?;
            }
        }
    }
}

/// Reads a segment forwards without holding all of it.
struct Window<'a> {
    segment: &'a Segment,
    size: u64,
    offset: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// `None` if the file ends first.
    fn get(&mut self, offset: u64, length: usize) -> Result<Option<&[u8]>, StorageError> {
        let available = self.size.saturating_sub(offset) as usize;
        if length > available {
            return Ok(None);
        }
        if (offset - self.offset) as usize + length > self.bytes.len() {
            self.offset = offset;
            self.bytes.resize(length.max(READ_AHEAD_BYTES).min(available), 0);
            let Segment { file, name, .. } = self.segment;
            file.read_at(offset, &mut self.bytes).reading(name)?;
        }
        Ok(Some(&self.bytes[(offset - self.offset) as usize..][..length]))
    }
}

/// The log stops making sense at `end`. That is a torn tail only if no later frame, nor the
/// sync marker, says that the log was once synced past it.
fn refuse_if_synced(
    last: &Segment,
    beyond: &[Segment],
    store: StoreId,
    end: Position,
    marked: Position,
) -> Result<(), StorageError> {
    for segment in [last].into_iter().chain(beyond) {
        let from = segment.start.max(end);
        let rest = read_rest(&*segment.file, from.since(segment.start));
        let rest = rest.reading(&segment.name)?;
        let mut headers =
            (0..rest.len()).filter_map(|at| FrameHeader::parse(&rest[at..], store, from.plus(at)));
        if marked > end || headers.any(|header| header.synced > end) {
            let offset = end.since(last.start);
            let problem = format!(
                "the log is damaged at byte {offset}, which had been synced; see topics-engine repair"
            );
            return Err(StorageError::corrupt(&last.name, problem));
        }
    }
    Ok(())
}

/// After a failed sync the kernel keeps serving pages that it will never write. So whatever is
/// not known to be synced is written again, in place, before it is synced and relied on.
fn make_durable(segment: &Segment, attested: Position) -> io::Result<()> {
    let size = segment.file.size()?;
    let mut piece = Vec::new();
    for offset in (attested.since(segment.start)..size).step_by(READ_AHEAD_BYTES) {
        piece.resize(READ_AHEAD_BYTES.min((size - offset) as usize), 0);
        segment.file.read_at(offset, &mut piece)?;
        segment.file.write_at(offset, &piece)?;
    }
    segment.file.sync()
}
