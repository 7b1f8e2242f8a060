//! From a topic in memory to its stored form, and back.

use std::sync::Arc;

use topics_protocol::{Seq, TopicConfig};

use super::deleted::DeletedTopic;
use super::extents::Extents;
use super::gaps::Gap;
use super::idempotency::{KeyList, KeyedWrite};
use super::live_filter::LiveFilter;
use super::receipts::Receipt;
use super::state::{Marks, Topic};
use crate::format::{
    Block, Entry, SeqSet, StoredDeletedTopic, StoredGap, StoredKeyedWrite, StoredMarks,
    StoredReceipt, TopicId,
};
use crate::jobs::JobsCheckpoint;

stored_as!(Marks, StoredMarks, { origin, floor, head, live, last_ts });
stored_as!(DeletedTopic, StoredDeletedTopic, { floor, head, records });
stored_as!(Receipt, StoredReceipt, {
    producer, number, answered_below, topic, first_seq, last_seq, created,
});
stored_as!(Gap, StoredGap, {
    gap_from, gap_to, reason, missed_estimate, first_ts, last_ts, written_from_ts, written_to_ts,
});

impl From<StoredKeyedWrite> for KeyedWrite {
    fn from(StoredKeyedWrite { hash, first_seq, count, ts }: StoredKeyedWrite) -> Self {
        KeyedWrite { hash: hash.short(), first_seq, count, ts }
    }
}

/// One topic's part of a checkpoint.
pub(crate) struct TopicCheckpoint {
    pub id: TopicId,
    pub config: Arc<TopicConfig>,
    pub live_filter: LiveFilter,
    pub extents: Extents,
    /// The records that are only in memory, if the checkpoint is a flush's.
    pub unflushed: Vec<Block>,
    name: Arc<str>,
    marks: Marks,
    reserved: Seq,
    has_unerased_deletes: bool,
    gaps: Vec<Gap>,
    old_trims: SeqSet,
    keys: Vec<KeyList>,
    jobs: JobsCheckpoint,
}

impl TopicCheckpoint {
    pub fn of(topic: &mut Topic) -> Self {
        topic.removed.compact();
        // An `ephemeral` topic restarts empty, and a retry must then write its records again.
        let keeps_records = !topic.is_ephemeral();
        TopicCheckpoint {
            id: topic.id,
            config: topic.config.clone(),
            live_filter: topic.live_filter(),
            extents: if keeps_records {
                topic.history.extents().clone()
            } else {
                Extents::default()
            },
            unflushed: Vec::new(),
            name: topic.name.clone(),
            marks: topic.marks,
            reserved: topic.reservation.through,
            has_unerased_deletes: topic.removed_at.is_some(),
            gaps: if topic.is_events() { Vec::new() } else { topic.gaps.all().to_vec() },
            old_trims: topic.gaps.old_trims.clone(),
            keys: if keeps_records { topic.keys.lists() } else { Vec::new() },
            jobs: topic.jobs_checkpoint(),
        }
    }

    pub fn for_flush(topic: &mut Topic) -> Self {
        let unflushed = if topic.is_ephemeral() { Vec::new() } else { topic.history.unflushed() };
        TopicCheckpoint { unflushed, ..TopicCheckpoint::of(topic) }
    }

    pub fn for_each_entry(&self, put: &mut dyn FnMut(&Entry)) {
        let name = self.name.clone();
        put(&Entry::Topic { id: self.id, name, marks: self.marks.into(), reserved: self.reserved });
        let removed = &self.live_filter.removed;
        if self.has_unerased_deletes || !removed.is_empty() {
            put(&Entry::Removed { seqs: removed.clone(), unerased: self.has_unerased_deletes });
        }
        for &gap in &self.gaps {
            put(&Entry::Gap(gap.into()));
        }
        if !self.old_trims.is_empty() {
            put(&Entry::OldTrims(self.old_trims.clone()));
        }
        for extent in self.extents.iter() {
            put(&Entry::Extent { file: extent.file.number, placement: extent.placement });
        }
        self.keys.iter().flat_map(KeyList::entries).for_each(|entry| put(&entry));
        self.jobs.for_each_entry(put);
    }
}

impl Topic {
    /// The topic of a manifest's entry. The entries that follow it fill in the rest.
    pub fn load(
        id: TopicId,
        name: Arc<str>,
        config: Arc<TopicConfig>,
        marks: StoredMarks,
        reserved: Seq,
    ) -> Self {
        let mut topic = Topic::new(id, name, config);
        topic.marks = marks.into();
        topic.reservation.through = reserved;
        topic
    }
}
