//! The rewriter copies live records out of files that are mostly dead, and merges a topic's small
//! extents so that their number follows the data's size rather than its age.

use std::collections::BTreeMap;
use std::sync::Arc;

use topics_protocol::Seq;

use super::pack::{LARGE_BLOCKS, Packer};
use crate::data::{Extent, Source};
use crate::records::Block;
use crate::state::{Topic, TopicId};
use crate::{StorageError, Store};

/// This many neighbours of like size become one, so a record is copied a few times at most.
const MERGE_COUNT: usize = 8;
const LIKE_SIZE_FACTOR: u64 = 3;

/// Adjacent extents of one topic that are to become one.
struct Job {
    topic: TopicId,
    floor: Seq,
    extents: Vec<Arc<Extent>>,
}

impl Store {
    /// Rewrites up to about one flush's worth, and says whether it found anything to do. The old
    /// files go at the next flush.
    pub fn rewrite(&self) -> Result<bool, StorageError> {
        let _rewriting = self.rewriting.lock();
        if !std::mem::take(&mut self.lock().upkeep.rewrite_wanted) {
            return Ok(false);
        }
        let mut packer = Packer::new(self);
        let (mut copied_bytes, mut freed_bytes) = (0, 0);
        let (jobs, dead_bytes) = self.plan_rewrites();
        for job in jobs {
            if copied_bytes >= self.options.flush_bytes {
                break;
            }
            match self.load(&job) {
                Ok(blocks) => _ = packer.add(job.topic, blocks, job.floor)?,
                Err(error) => {
                    tracing::warn!(%error, "an unreadable extent is left as it is");
                    continue;
                }
            }
            copied_bytes += job.extents.iter().map(|old| old.placement.size_bytes).sum::<u64>();
            freed_bytes = copied_bytes + dead_bytes;
        }
        packer.install()?;
        let upkeep = &mut self.lock().upkeep;
        upkeep.freed_bytes += freed_bytes;
        upkeep.rewrite_wanted |= copied_bytes > 0;
        Ok(copied_bytes > 0)
    }

    /// The work there is, and the dead bytes in the files that it would empty.
    fn plan_rewrites(&self) -> (Vec<Job>, u64) {
        let large_bytes = (LARGE_BLOCKS * self.options.block_bytes) as u64;
        let (mut jobs, mut files) = (Vec::new(), BTreeMap::new());
        self.for_each_topic(|state, id| {
            let topic = state.catalog.get(id).filter(|topic| !topic.is_ephemeral());
            let Some(topic) = topic else { return };
            let extents = topic.history.extents();
            for extent in &extents {
                let file = files.entry(extent.file.number).or_insert((extent.file.size_bytes(), 0));
                file.1 += live_bytes(topic, extent);
            }
            let job = |extents| Job { topic: id, floor: topic.marks.floor, extents };
            jobs.extend(group(&extents, large_bytes).into_iter().map(job));
        });
        files.retain(|_, (size_bytes, live_bytes)| *live_bytes < *size_bytes / 2);
        jobs.retain(|job| job.extents.len() > 1 || files.contains_key(&job.extents[0].file.number));
        // A file is freed only when all of it has moved, so its extents go together.
        jobs.sort_by_key(|job| job.extents[0].file.number);
        (jobs, files.values().map(|(size_bytes, live_bytes)| size_bytes - live_bytes).sum())
    }

    fn load(&self, job: &Job) -> Result<Vec<Block>, StorageError> {
        let mut blocks = Vec::new();
        for extent in &job.extents {
            self.reader.visit(&Source::Extent(extent.clone()), job.floor, |block| {
                blocks.push(block.clone());
                true
            })?;
        }
        Ok(blocks)
    }
}

/// Roughly how much of an extent on disk is still needed.
fn live_bytes(topic: &Topic, extent: &Extent) -> u64 {
    let (span, size_bytes) = (extent.span(), extent.placement.size_bytes);
    if span.first_seq > topic.marks.floor {
        return size_bytes;
    }
    let live = span.totals - (topic.history.stored() - topic.marks.live);
    let weight = |records: u64, bytes: u64| u128::from(records) * 8 + u128::from(bytes);
    let whole = weight(span.totals.records, span.totals.bytes).max(1);
    (u128::from(size_bytes) * weight(live.records, live.bytes) / whole) as u64
}

/// Splits a topic's extents into runs worth merging, and the rest one by one.
fn group(mut extents: &[Arc<Extent>], large_bytes: u64) -> Vec<Vec<Arc<Extent>>> {
    let mut groups = Vec::new();
    while !extents.is_empty() {
        let (mut largest, mut total) = (0, 0);
        let newest_first = extents.iter().rev().map(|extent| extent.placement.size_bytes);
        let alike = newest_first.take_while(|&size| {
            let joins = size < large_bytes
                && total < large_bytes * MERGE_COUNT as u64
                && (largest == 0 || size <= largest * LIKE_SIZE_FACTOR);
            (largest, total) = (largest.max(size), total + size);
            joins
        });
        let (rest, run) = extents.split_at(extents.len() - alike.count().max(1));
        match run.len() >= MERGE_COUNT {
            true => groups.push(run.to_vec()),
            false => groups.extend(run.iter().map(|extent| vec![extent.clone()])),
        }
        extents = rest;
    }
    groups
}
