//! A tag's newest records, for a reader's `last` and a writer's `expect`.
//!
//! The tag tables on disk always have the answer, but need reading. So from its first `expect` on, a
//! topic also remembers the newest seq of each tag that is written or asked for. That is only a cache:
//! it is bounded, and a restart does without it.

use std::collections::BTreeMap;

use topics_protocol::{Seq, TagMatch};

use super::history::Chunks;
use super::live_filter::LiveFilter;
use super::state::Topic;
use super::tag_filter::TagFilter;
use crate::core::{State, StorageError, Store};
use crate::format::{KeyHash, Record, Run, TopicId};
use crate::limits::Resource;

/// A search through more extents than this is moved off the runtime's thread.
const QUICK_EXTENTS: usize = 64;

/// It forgets in two generations, so that it always knows from which seq on it has every tag.
#[derive(Default)]
pub(crate) struct NewestTags {
    young: BTreeMap<KeyHash, Seq>,
    old: BTreeMap<KeyHash, Seq>,
    /// The tag of every record above this is in `young`.
    young_above: Seq,
    /// The tag of every record above this is in one of the two.
    known_above: Seq,
    pub filter: Option<TagFilter>,
    /// Since the filter was begun, or ever.
    pub fruitless_searches: u64,
}

impl NewestTags {
    pub fn count(&self) -> u64 {
        (self.young.len() + self.old.len()) as u64
    }

    fn get(&self, tag: KeyHash) -> Option<Seq> {
        self.young.get(&tag).or_else(|| self.old.get(&tag)).copied()
    }

    pub fn note(&mut self, Run { first_seq, mut encoded, .. }: Run<'_>) {
        let mut seq = first_seq;
        while let Some(record) = Record::decode(&mut encoded) {
            if let Some(tag) = record.tag.map(KeyHash::of) {
                self.young.insert(tag, seq);
                self.filter.iter().for_each(|filter| filter.add(tag));
            }
            seq = seq.next();
        }
    }
}

/// What has to be read to learn a tag's newest record.
pub(crate) struct TagSearch {
    topic: TopicId,
    tag: String,
    /// What was remembered of the tag, which is a record that has been deleted.
    remembered: Option<Seq>,
    through: Seq,
    chunks: Chunks,
    live: LiveFilter,
}

impl Topic {
    /// The tag's newest live record, pending or not, or zero for none. An error says where to look for it.
    pub fn newest_with(&mut self, tag: &str) -> Result<Seq, Box<TagSearch>> {
        let head = self.marks.head;
        let tags = self.newest_tags.get_or_insert_with(|| {
            NewestTags { young_above: head, known_above: head, ..Default::default() }.into()
        });
        let hash = KeyHash::of(tag.as_bytes());
        let remembered = tags.get(hash);
        let through = remembered.unwrap_or(tags.known_above);
        if through <= self.marks.floor
            || remembered.is_none() && tags.filter.as_ref().is_some_and(|it| it.rules_out(hash))
        {
            Ok(Seq::ZERO)
        } else if remembered.is_some() && !self.removed.contains(through) {
            Ok(through)
        } else {
            let chunks = self.history.chunks(self.marks.floor, through);
            let live = self.live_filter();
            Err(TagSearch { topic: self.id, tag: tag.into(), remembered, through, chunks, live }
                .into())
        }
    }

    fn forget_old_tags(&mut self) {
        if let Some(tags) = &mut self.newest_tags {
            tags.old = std::mem::take(&mut tags.young);
            tags.known_above = std::mem::replace(&mut tags.young_above, self.marks.head);
        }
    }
}

impl Store {
    /// Reads, and remembers the answer unless the tag has been written meanwhile. The lock must be free.
    pub(crate) fn search_tag(&self, search: TagSearch) -> Result<(), StorageError> {
        let TagSearch { topic, tag, remembered, through, chunks, live } = search;
        let hash = KeyHash::of(tag.as_bytes());
        let (newest, _) =
            self.newest_matching(&chunks, &TagMatch::Equal(tag), &live, through, 1)?;
        let mut state = self.lock();
        // Before the answer goes in, so that it is not forgotten at once.
        self.bound_newest_tags(&mut state, topic);
        state.catalog.update(topic, |topic| {
            let tags = topic.newest_tags.as_mut()?;
            tags.fruitless_searches += u64::from(newest.is_none());
            let holds = tags.get(hash) == remembered
                && (remembered.is_some() || tags.known_above <= through);
            holds.then(|| tags.young.insert(hash, newest.unwrap_or_default()))
        });
        Ok(())
    }

    /// Call it whenever a topic has remembered more tags.
    pub(crate) fn bound_newest_tags(&self, state: &mut State, id: TopicId) {
        let max = self.options.remembered_tags;
        let catalog = &mut state.catalog;
        let Some(own) = catalog.get(id).and_then(|topic| topic.newest_tags.as_ref()) else {
            return;
        };
        let forgetful = if own.young.len() as u64 > max / 2 {
            Some(id)
        } else if catalog.footprint()[Resource::RememberedTags] > max {
            catalog.largest(Resource::RememberedTags).map(|(topic, _)| topic.id)
        } else {
            None
        };
        forgetful.and_then(|id| catalog.update(id, Topic::forget_old_tags));
    }

    /// Of the newest `count` live records up to `through` that match: the oldest, and how many there are.
    pub(crate) fn newest_matching(
        &self,
        chunks: &Chunks,
        tag: &TagMatch,
        live: &LiveFilter,
        through: Seq,
        count: u64,
    ) -> Result<(Option<Seq>, u64), StorageError> {
        let search = || {
            let mut oldest = None;
            let mut missing = count as usize;
            for chunk in Vec::from_iter(chunks.iter()).iter().rev() {
                if missing == 0 {
                    break;
                }
                let mut seqs = Vec::new();
                self.reader.find_tagged(chunk, tag, &mut |seq, _| {
                    seqs.extend((seq <= through && live.keeps(seq)).then_some(seq))
                })?;
                seqs.sort_unstable();
                let taken = seqs.len().min(missing);
                oldest = seqs.get(seqs.len() - taken).copied().or(oldest);
                missing -= taken;
            }
            Ok((oldest, count - missing as u64))
        };
        let is_long = chunks.extents_above(live.floor).nth(QUICK_EXTENTS).is_some();
        if is_long { self.run_blocking(search) } else { search() }
    }
}
