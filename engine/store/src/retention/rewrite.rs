//! The rewriter copies live records out of files that are mostly dead or must be erased, and merges
//! a topic's small extents so that their number follows the data's size rather than its age.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::Compression;

use crate::core::{StorageError, Store};
use crate::data::{Chunk, Extent, LARGE_BLOCKS, Packer};
use crate::format::{Block, TopicId, Totals, share};
use crate::topic::{LiveFilter, Topic};

/// This many neighbours of like size become one, so a record is copied a few times at most.
const MERGE_COUNT: usize = 8;
const LIKE_SIZE_FACTOR: u64 = 3;

/// Adjacent extents of one topic that are to become one.
struct Rewrite {
    topic: TopicId,
    live_filter: LiveFilter,
    extents: Vec<Arc<Extent>>,
    compression: Compression,
    /// What the copy may take. The records that are left may not compress, or the topic may no longer ask for that.
    live_bytes: u64,
}

impl Rewrite {
    fn touches(&self, files: &BTreeSet<u64>) -> bool {
        self.extents.iter().any(|extent| files.contains(&extent.file.number))
    }
}

impl Store {
    /// Rewrites up to about one flush's worth, and says whether it got anywhere. The old files go at
    /// the next flush.
    pub fn rewrite(&self) -> Result<bool, StorageError> {
        self.rewrite_through(|copy| copy())
    }

    /// `run` is given the copying, which is the long part, whenever nothing but an erasure waits for it.
    pub(crate) fn rewrite_through(
        &self,
        run: impl FnOnce(&mut (dyn FnMut() + Send)),
    ) -> Result<bool, StorageError> {
        let mut erasure = self.rewriting.lock();
        if erasure.is_none() {
            *erasure = self.begin_erasure()?;
        }
        if !std::mem::take(&mut self.lock().maintenance.rewrite_wanted) && erasure.is_none() {
            return Ok(false);
        }
        let none = BTreeSet::new();
        let to_erase = erasure.as_ref().map_or(&none, |erasure| &erasure.files_to_erase);
        let (mut rewrites, dead_bytes) = self.plan_rewrites(to_erase);
        if let Some(emptied) =
            erasure.as_ref().filter(|_| !rewrites.iter().any(|rewrite| rewrite.touches(to_erase)))
        {
            // The plan would keep a flush from removing files.
            drop(rewrites);
            let finished = self.finish_erasure(emptied)?;
            erasure.take_if(|_| finished);
            self.lock().maintenance.rewrite_wanted = true;
            return Ok(finished);
        }

        let mut copied = Ok(0);
        let can_wait = !rewrites.is_empty() && !self.is_short_of_space(&self.lock());
        let mut copy = || copied = self.copy(std::mem::take(&mut rewrites));
        if can_wait {
            run(&mut copy)
        } else {
            copy()
        }
        self.measure_space();
        let copied_bytes = match copied {
            // What earlier rewrites have copied is freed by a flush.
            Err(StorageError::Full { .. }) if self.lock().maintenance.freed_bytes > 0 => {
                return self.flush().map(|()| true);
            }
            copied => copied?,
        };
        if copied_bytes > 0 {
            let maintenance = &mut self.lock().maintenance;
            maintenance.freed_bytes += copied_bytes + dead_bytes;
            maintenance.rewrite_wanted = true;
        } else if erasure.take().is_some() {
            self.give_up_erasure();
        }
        Ok(copied_bytes > 0)
    }

    fn copy(&self, rewrites: Vec<Rewrite>) -> Result<u64, StorageError> {
        let mut packer = Packer::new(self);
        let mut copied_bytes = 0;
        let mut written_bytes = 0;
        let mut no_room = None;
        for rewrite in rewrites {
            if copied_bytes >= self.options.flush_bytes {
                break;
            }
            if let Err(full) = self.check_room_to_copy(written_bytes + rewrite.live_bytes) {
                no_room = Some(full);
                continue;
            }
            written_bytes += rewrite.live_bytes;
            match self.load(&rewrite) {
                Ok(blocks) => {
                    rewrite.extents.iter().for_each(|old| old.file.was_copied.store(true, Relaxed));
                    packer.add(rewrite.topic, blocks, &rewrite.live_filter, rewrite.compression)?;
                    copied_bytes +=
                        rewrite.extents.iter().map(|old| old.plain_bytes()).sum::<u64>();
                }
                Err(error) => tracing::warn!(%error, "an unreadable extent is left as it is"),
            }
        }
        packer.install().and(no_room.filter(|_| copied_bytes == 0).map_or(Ok(copied_bytes), Err))
    }

    /// `bytes` is an estimate, so there must be room for half as much again.
    fn check_room_to_copy(&self, bytes: u64) -> Result<(), StorageError> {
        let state = self.lock();
        state.check_free(state.flush_needs_bytes() + bytes + bytes / 2)
    }

    /// The work there is, and the dead bytes in the files that it would empty.
    fn plan_rewrites(&self, to_erase: &BTreeSet<u64>) -> (Vec<Rewrite>, u64) {
        let large_bytes = (LARGE_BLOCKS * self.options.block_bytes) as u64;
        // A merge must fit in the volume's reserve.
        let large_bytes = large_bytes.min(self.options.flush_bytes / MERGE_COUNT as u64);
        let mut rewrites = Vec::new();
        let mut files = BTreeMap::new();
        self.for_each_topic_on_disk(|topic| {
            let extents = Vec::from_iter(topic.history.extents().iter().cloned());
            for extent in &extents {
                let file = files.entry(extent.file.number).or_insert((extent.file.size_bytes(), 0));
                file.1 += live_share(topic, extent, extent.placement.size_bytes);
            }
            let rewrite = |extents: Vec<Arc<_>>| {
                let live_bytes = extents
                    .iter()
                    .map(|extent: &Arc<Extent>| live_share(topic, extent, extent.plain_bytes()))
                    .sum();
                Rewrite {
                    topic: topic.id,
                    live_filter: topic.live_filter(),
                    extents,
                    compression: topic.config.compression,
                    live_bytes,
                }
            };
            rewrites.extend(group(&extents, large_bytes).into_iter().map(rewrite));
        });
        let is_short = self.is_short_of_space(&self.lock());
        files.retain(|file, (size_bytes, live_bytes)| {
            let dead_bytes = size_bytes.saturating_sub(*live_bytes);
            let is_worth_it = dead_bytes > (*size_bytes / 10).max(self.options.block_bytes as u64);
            *live_bytes < *size_bytes / 2 || is_short && is_worth_it || to_erase.contains(file)
        });
        let to_empty = files.keys().copied().collect();
        rewrites.retain(|rewrite| rewrite.extents.len() > 1 || rewrite.touches(&to_empty));
        // A file is freed only when all of it has moved, so its extents go together.
        rewrites
            .sort_by_key(|rewrite| (!rewrite.touches(to_erase), rewrite.extents[0].file.number));
        (rewrites, files.values().map(|(size_bytes, live_bytes)| size_bytes - live_bytes).sum())
    }

    fn load(&self, rewrite: &Rewrite) -> Result<Vec<Block>, StorageError> {
        let mut blocks = Vec::new();
        for extent in &rewrite.extents {
            self.reader.visit(
                &Chunk::Extent(extent.clone()),
                rewrite.live_filter.floor,
                |block| {
                    blocks.push(block.clone());
                    true
                },
            )?;
        }
        Ok(blocks)
    }
}

/// Roughly how much is still needed of an extent that takes `size_bytes`.
fn live_share(topic: &Topic, extent: &Extent, size_bytes: u64) -> u64 {
    let span = extent.span();
    let mut live = span.totals.part(topic.live_in(span));
    // A few small survivors of large records must not seem to fill it.
    live.bytes = live.bytes.min(topic.marks.live.bytes);
    let weight = |totals: Totals| totals.records * 8 + totals.bytes;
    share(size_bytes, weight(live), weight(span.totals))
}

/// Splits a topic's extents into runs worth merging, and the rest one by one.
fn group(mut extents: &[Arc<Extent>], large_bytes: u64) -> Vec<Vec<Arc<Extent>>> {
    let mut groups = Vec::new();
    while !extents.is_empty() {
        let mut largest = 0;
        let mut total = 0;
        let newest_first = extents.iter().rev().map(|extent| extent.plain_bytes());
        let alike = newest_first.take_while(|&size| {
            let joins = size < large_bytes
                && total < large_bytes * MERGE_COUNT as u64
                && (largest == 0 || size <= largest * LIKE_SIZE_FACTOR);
            largest = largest.max(size);
            total += size;
            joins
        });
        let (rest, run) = extents.split_at(extents.len() - alike.count().max(1));
        if run.len() >= MERGE_COUNT {
            groups.push(run.to_vec())
        } else {
            groups.extend(run.iter().map(|extent| vec![extent.clone()]))
        }
        extents = rest;
    }
    groups
}
