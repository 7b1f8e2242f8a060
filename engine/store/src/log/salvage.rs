//! Reading a damaged log: every whole frame, wherever it lies.

use std::sync::Arc;

use super::replay::{Reached, open_segments};
use super::sync_marker::read_sync_marker;
use crate::core::{During, StorageError};
use crate::format::{FrameHeader, Op, Position, StoreId};
use crate::platform::{Disk, Viewed, read_rest};

/// Gives `apply` each op that can still be read, with the number of holes before it, and returns
/// the number of holes.
pub(crate) fn salvage_log(
    disk: &dyn Disk,
    names: &[String],
    (store, start): (StoreId, Position),
    mut apply: impl FnMut(Op<'_>, u64),
) -> Result<u64, StorageError> {
    let mut end = start;
    let mut holes = 0;
    for mut segment in open_segments(disk, names, start)? {
        segment.file = Arc::new(Viewed::leniently(segment.file).during("read", &segment.name)?);
        let bytes = read_rest(&*segment.file, 0).during("read", &segment.name)?;
        let mut offset = 0;
        let starts_frame = |at: &usize| {
            FrameHeader::parse(&bytes[*at..], store, segment.start.plus(*at)).is_some()
        };
        while let Some(found) = (offset..bytes.len()).find(starts_frame) {
            let from = segment.start.plus(found);
            let mut reached = Reached::at(from);
            let after = holes + u64::from(from != end);
            reached.read(store, &segment, &mut |op| {
                apply(op, after);
                Ok(())
            })?;
            if reached.end > from {
                end = reached.end;
                holes = after;
            }
            offset = (reached.end.since(segment.start) as usize).max(found + 1);
        }
    }
    Ok(holes + u64::from(end < read_sync_marker(disk, store)))
}
