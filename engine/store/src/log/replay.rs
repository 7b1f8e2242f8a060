//! Reads the log back after a stop, and leaves it whole and synced.

use std::io;

use super::frame::{HEADER_BYTES, Header};
use super::writer::Segment;
use super::{LogQueue, LogWriter, Op, Position, SEGMENTS, StoreId};
use crate::error::During;
use crate::platform::read_rest;
use crate::{Disk, StorageError, codec};

const READ_AHEAD_BYTES: usize = 1 << 20;

/// Gives `apply` every op from `start` on, and returns the log ready for more.
pub(crate) fn replay(
    disk: &dyn Disk,
    names: &[String],
    store: StoreId,
    start: Position,
    apply: impl FnMut(Op<'_>) -> Result<(), String>,
) -> Result<(LogQueue, LogWriter), StorageError> {
    let mut segments = open_segments(disk, names, start)?;
    let mut reader = Reader { store, end: start, content_end: start, attested: start, apply };
    let mut reached = 0;
    while segments.get(reached).is_some_and(|segment| segment.start == reader.end) {
        let before = reader.end;
        reader.read(&segments[reached])?;
        reached += 1;
        if reader.end == before {
            break;
        }
    }
    let beyond = segments.split_off(reached);
    let Some(last) = segments.last() else {
        return Err(StorageError::corrupt(&SEGMENTS.name(start.0), "the file is missing"));
    };
    refuse_if_synced(last, &beyond, store, reader.end)?;

    for segment in &beyond {
        disk.remove(&segment.name).during("remove", &segment.name)?;
    }
    last.file.truncate(reader.end.since(last.start)).during("truncate", &last.name)?;
    for segment in &segments {
        make_durable(segment, reader.attested).during("sync", &segment.name)?;
    }
    disk.sync().during("sync", "the data directory")?;
    let queue = LogQueue::resume(start, reader.content_end, reader.end);
    Ok((queue, LogWriter::resume(store, last.clone(), reader.end)))
}

fn open_segments(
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

struct Reader<F> {
    store: StoreId,
    end: Position,
    content_end: Position,
    attested: Position,
    apply: F,
}

impl<F: FnMut(Op<'_>) -> Result<(), String>> Reader<F> {
    /// Applies the segment's frames up to the first that is not whole.
    fn read(&mut self, segment: &Segment) -> Result<(), StorageError> {
        let size = segment.file.size().during("read", &segment.name)?;
        let mut window = Window { segment, size, offset: 0, bytes: Vec::new() };
        loop {
            let offset = self.end.since(segment.start);
            let header = window.get(offset, HEADER_BYTES)?;
            let header = header.and_then(|bytes| Header::parse(bytes, self.store, self.end));
            let Some(header) = header else { return Ok(()) };
            let body = window.get(offset + HEADER_BYTES as u64, header.body_bytes)?;
            let body = body.filter(|body| crc32c::crc32c(body) == header.body_checksum);
            let Some(mut body) = body else { return Ok(()) };

            self.end = self.end.plus(HEADER_BYTES + body.len());
            self.attested = self.attested.max(header.synced);
            while !body.is_empty() {
                self.content_end = self.end;
                codec::take(&mut body).and_then(&mut self.apply).map_err(|problem| {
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
            file.read_at(offset, &mut self.bytes).during("read", name)?;
        }
        Ok(Some(&self.bytes[(offset - self.offset) as usize..][..length]))
    }
}

/// The log stops making sense at `end`. That is a torn tail only if no later frame says that
/// the log was once synced past it.
fn refuse_if_synced(
    last: &Segment,
    beyond: &[Segment],
    store: StoreId,
    end: Position,
) -> Result<(), StorageError> {
    for segment in [last].into_iter().chain(beyond) {
        let from = segment.start.max(end);
        let rest = read_rest(&*segment.file, from.since(segment.start));
        let rest = rest.during("read", &segment.name)?;
        let mut headers =
            (0..rest.len()).filter_map(|at| Header::parse(&rest[at..], store, from.plus(at)));
        if headers.any(|header| header.synced > end) {
            let offset = end.since(last.start);
            let problem = format!("the log is damaged at byte {offset}, which had been synced");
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
