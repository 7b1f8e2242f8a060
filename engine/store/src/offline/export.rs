//! Reading one topic's records out of a stopped directory, which stays exactly as it is.

use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::Seq;

use super::Directory;
use crate::core::{Loaded, StorageError};
use crate::data::{Chunk, DataReader};
use crate::format::Record;

impl Directory {
    /// The names of its topics.
    pub fn topics(&self) -> Result<Vec<String>, StorageError> {
        Ok(self.load()?.catalog.topics().map(|topic| topic.name.to_string()).collect())
    }

    fn load(&self) -> Result<Loaded, StorageError> {
        let mut loaded = Loaded::manifest(&*self.disk, &self.options)?;
        loaded.replay(&*self.disk, self.clock.now_ms())?;
        Ok(loaded)
    }

    /// Gives `found` each live record above `cursor`, with its seq and time, until it returns false.
    /// It returns how many more are only in the archive, or `None` if there is no such topic.
    pub fn export(
        &self,
        name: &str,
        cursor: Seq,
        mut found: impl FnMut(Seq, u64, Record<'_>) -> bool,
    ) -> Result<Option<u64>, StorageError> {
        let loaded = self.load()?;
        let Some(topic) = loaded.catalog.named(name) else { return Ok(None) };
        let reader = DataReader::new(self.disk.clone(), 0);
        let live_filter = topic.live_filter();
        let mut left_out = 0;
        for chunk in topic.history.chunks(cursor, topic.marks.head).iter() {
            if matches!(&chunk, Chunk::Extent(extent) if !extent.file.is_local.load(Relaxed)) {
                left_out += topic.live_between(
                    cursor.max(chunk.span().first_seq.previous()),
                    chunk.span().last_seq,
                );
                continue;
            }
            let goes_on = reader.visit(&chunk, cursor, |block| {
                let mut live =
                    block.records_above(cursor).filter(|stamped| live_filter.keeps(stamped.seq));
                live.all(|stamped| found(stamped.seq, stamped.ts, stamped.record))
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(Some(left_out))
    }
}
