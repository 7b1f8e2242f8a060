//! Which tags a topic has never had, so that an append which begins a new tag needs no search.
//!
//! It is a Bloom filter. A topic gets one when searches keep finding nothing, and the sweep fills it from the
//! tag tables, a little at a time. One that is too small for its topic only saves fewer searches.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use topics_protocol::Seq;

use crate::core::Store;
use crate::data::Chunk;
use crate::format::{KeyHash, TopicId};
use crate::limits::Resource;

/// This many searches that found nothing make a filter worth its reading.
const FRUITLESS_SEARCHES: u64 = 16;
/// Room for twice the records that the topic has, at ten bits each.
const BITS_PER_RECORD: u64 = 20;
const BITS_PER_TAG: usize = 6;
const EXTENTS_PER_SWEEP: usize = 16;

pub(crate) struct TagFilter {
    /// The sweep sets bits with the store's lock free.
    words: Arc<[AtomicU64]>,
    /// The seqs whose tags are still to be read lie above the first of these, up to the second.
    unread: (Seq, Seq),
}

/// Each of a tag's bits, as a word and a mask.
fn bits(words: &[AtomicU64], tag: KeyHash) -> impl Iterator<Item = (&AtomicU64, u64)> {
    let (first, step) = (tag.bits() as u64, (tag.bits() >> 64) as u64);
    (0..BITS_PER_TAG as u64).map(move |turn| {
        let bit = first.wrapping_add(step.wrapping_mul(turn));
        (&words[(bit / 64 % words.len() as u64) as usize], 1 << (bit % 64))
    })
}

fn add(words: &[AtomicU64], tag: KeyHash) {
    bits(words, tag).for_each(|(word, mask)| _ = word.fetch_or(mask, Relaxed));
}

impl TagFilter {
    pub fn memory_bytes(&self) -> u64 {
        size_of_val(&*self.words) as u64
    }

    pub fn add(&self, tag: KeyHash) {
        add(&self.words, tag);
    }

    pub fn rules_out(&self, tag: KeyHash) -> bool {
        self.unread.0 >= self.unread.1
            && bits(&self.words, tag).any(|(word, mask)| word.load(Relaxed) & mask == 0)
    }
}

impl Store {
    /// The sweep's part: begins a filter if the topic wants one or a larger one, and goes on filling it.
    pub(crate) fn fill_tag_filter(&self, id: TopicId) -> Option<()> {
        let mut state = self.lock();
        let others = state.catalog.footprint()[Resource::TagFilterBytes];
        let (words, cursor, chunks, through) = state.catalog.update(id, |topic| {
            let tags = topic.newest_tags.as_mut()?;
            let own = tags.filter.as_ref().map_or(0, TagFilter::memory_bytes);
            // Half of what is free stays for the next topic.
            let room = (self.options.tag_filter_bytes + own).saturating_sub(others) / 2;
            let bytes = (topic.marks.live.records * BITS_PER_RECORD / 8).max(64).min(room) / 8 * 8;
            if tags.fruitless_searches >= FRUITLESS_SEARCHES && bytes > 2 * own {
                tags.fruitless_searches = 0;
                let words = (0..bytes / 8).map(|_| AtomicU64::new(0)).collect();
                tags.filter =
                    Some(TagFilter { words, unread: (topic.marks.floor, topic.marks.head) });
            }
            let TagFilter { words, unread: (cursor, through) } =
                tags.filter.as_ref().filter(|it| it.unread.0 < it.unread.1)?;
            Some((words.clone(), *cursor, topic.history.chunks(*cursor, *through), *through))
        })??;
        drop(state);

        let mut reached = through;
        let mut read_through = cursor;
        for (count, chunk) in chunks.iter().enumerate() {
            let has_done_enough = count >= EXTENTS_PER_SWEEP && matches!(chunk, Chunk::Extent(_));
            if has_done_enough
                || self.reader.find_tags(&chunk, &mut |tag| add(&words, KeyHash::of(tag))).is_err()
            {
                reached = read_through;
                break;
            }
            read_through = chunk.span().last_seq;
        }
        self.lock().catalog.update(id, |topic| {
            let filter = topic
                .newest_tags
                .as_mut()?
                .filter
                .as_mut()
                .filter(|it| Arc::ptr_eq(&it.words, &words))?;
            filter.unread.0 = reached;
            Some(())
        })?
    }
}
