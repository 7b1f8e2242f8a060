//! What is remembered of deleted topics, so that a new topic of the same name never reuses their
//! seqs.

use std::collections::BTreeMap;
use std::sync::Arc;

use topics_protocol::{Reason, Seq};

/// What a deleted topic leaves for its successor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeletedTopic {
    pub floor: Seq,
    pub head: Seq,
    pub records: u64,
}

/// The most recently deleted topics by name, and one head that stands for all the older ones.
#[derive(Debug, Default)]
pub(crate) struct DeletedTopics {
    by_name: BTreeMap<Arc<str>, u64>,
    by_age: BTreeMap<u64, (Arc<str>, DeletedTopic)>,
    max: usize,
    pub forgotten_head: Seq,
    /// After a restore or a repair: any name may have been used up to here.
    pub unknown_heads: Option<(Seq, Reason)>,
}

impl DeletedTopics {
    pub fn new(max: usize) -> Self {
        DeletedTopics { max, ..DeletedTopics::default() }
    }

    /// Whether no seq was issued by a topic that has gone.
    pub fn is_empty(&self) -> bool {
        self.by_age.is_empty() && self.forgotten_head == Seq::ZERO && self.unknown_heads.is_none()
    }

    pub fn add(&mut self, name: Arc<str>, remains: DeletedTopic) {
        if remains.head == Seq::ZERO {
            return;
        }
        let age = self.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.by_name.insert(name.clone(), age);
        self.by_age.insert(age, (name, remains));
        while self.by_age.len() > self.max
            && let Some((_, (name, oldest))) = self.by_age.pop_first()
        {
            self.by_name.remove(&name);
            self.forgotten_head = self.forgotten_head.max(oldest.head);
        }
    }

    /// What a new topic of this name must start above, and what its readers are told.
    pub fn take(&mut self, name: &str) -> (DeletedTopic, Reason) {
        let known = self.by_name.remove(name).and_then(|age| self.by_age.remove(&age));
        let head = self.forgotten_head;
        let remains =
            known.map_or(DeletedTopic { floor: head, head, records: 0 }, |(_, remains)| remains);
        match self.unknown_heads {
            Some((head, reason)) if head > remains.head => {
                (DeletedTopic { floor: head, head, records: 0 }, reason)
            }
            _ => (remains, Reason::Recreated),
        }
    }

    /// A new topic of this name still starts above every seq that it could have had, in case the
    /// caller is wrong. But those count as a deleted topic's, which new readers are not told of.
    pub fn rule_out_loss(&mut self, name: &str) {
        let (remains, _) = self.take(name);
        self.add(name.into(), remains);
    }

    /// `None` if that would lower the seq that new topics start above.
    pub fn note_unknown_heads(&mut self, through: Seq, reason: Reason) -> Option<()> {
        let is_higher = self.unknown_heads.is_none_or(|(earlier, _)| through > earlier);
        is_higher.then(|| self.unknown_heads = Some((through, reason)))
    }

    pub fn head_of(&self, name: &str) -> Option<Seq> {
        Some(self.by_age.get(self.by_name.get(name)?)?.1.head)
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = &(Arc<str>, DeletedTopic)> {
        self.by_age.values()
    }
}
