use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use topics_protocol::Seq;

use super::graves::Graves;
use super::{KeyEntry, Topic, TopicId};
use crate::log::{Op, Position};
use crate::records::Run;

/// The deletes whose bytes may still be in some file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unerased {
    /// None of them is older.
    pub since_ms: u64,
    pub last_at: Position,
}

/// All topics, living and deleted. Ordered maps keep a seeded run repeatable.
#[derive(Default)]
pub(crate) struct Catalog {
    topics: BTreeMap<TopicId, Box<Topic>>,
    names: BTreeMap<Arc<str>, TopicId>,
    pub graves: Graves,
    pub next_id: TopicId,
    pub unerased: Option<Unerased>,
    block_bytes: usize,
    /// The sum over all topics, kept by [`Self::update`].
    footprint: Footprint,
}

/// What topics hold that the engine has a limit on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub live_bytes: u64,
    pub ephemeral_bytes: u64,
    pub keys: u64,
    pub leases: u64,
}

impl Footprint {
    fn of(topic: &Topic) -> Self {
        let (keys, leases) = (topic.keys.count(), topic.queue.leases.count());
        Footprint {
            live_bytes: topic.marks.live.bytes,
            ephemeral_bytes: topic.ephemeral_bytes(),
            keys,
            leases,
        }
    }

    fn exchange(&mut self, old: Footprint, new: Footprint) {
        self.live_bytes = self.live_bytes - old.live_bytes + new.live_bytes;
        self.ephemeral_bytes = self.ephemeral_bytes - old.ephemeral_bytes + new.ephemeral_bytes;
        self.keys = self.keys - old.keys + new.keys;
        self.leases = self.leases - old.leases + new.leases;
    }
}

impl Catalog {
    pub fn new(block_bytes: usize, max_graves: usize) -> Self {
        Catalog { block_bytes, graves: Graves::new(max_graves), ..Catalog::default() }
    }

    pub fn count(&self) -> u64 {
        self.topics.len() as u64
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    pub fn get(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id).map(Box::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&Topic> {
        self.get(*self.names.get(name)?)
    }

    pub fn ids_from(&self, first: TopicId) -> impl Iterator<Item = TopicId> {
        self.topics.range(first..).map(|(id, _)| *id)
    }

    pub fn ids(&self) -> Vec<TopicId> {
        self.ids_from(TopicId::default()).collect()
    }

    pub fn names_from(&self, start: Bound<&str>) -> impl Iterator<Item = &Arc<str>> {
        self.names.range::<str, _>((start, Bound::Unbounded)).map(|(name, _)| name)
    }

    /// Changes a topic, if it still exists.
    pub fn update<T>(&mut self, id: TopicId, change: impl FnOnce(&mut Topic) -> T) -> Option<T> {
        let topic = self.topics.get_mut(&id)?;
        let before = Footprint::of(topic);
        let outcome = change(topic);
        self.footprint.exchange(before, Footprint::of(topic));
        Some(outcome)
    }

    pub fn insert(&mut self, topic: Topic) -> Result<(), String> {
        if self.topics.contains_key(&topic.id) || self.names.contains_key(&topic.name) {
            return Err(format!("topic {:?} exists twice", topic.name));
        }
        self.next_id = self.next_id.max(topic.id.next());
        self.footprint.exchange(Footprint::default(), Footprint::of(&topic));
        self.names.insert(topic.name.clone(), topic.id);
        self.topics.insert(topic.id, Box::new(topic));
        Ok(())
    }

    fn remove(&mut self, id: TopicId) -> Option<Arc<str>> {
        let topic = self.topics.remove(&id)?;
        self.names.remove(&topic.name);
        self.footprint.exchange(Footprint::of(&topic), Footprint::default());
        Some(topic.name)
    }

    fn note_delete(&mut self, at: Position, ts: u64) {
        self.unerased.get_or_insert(Unerased { since_ms: ts, last_at: at }).last_at = at;
    }

    /// Applies an op from the frame that ends at `at`. An error means that the log and the state
    /// disagree.
    pub fn apply(&mut self, op: &Op<'_>, at: Position, synced: Position) -> Result<(), String> {
        let applied = match *op {
            Op::Create { topic, name, ref config, ts } => {
                let mut topic = Topic::new(topic, name.into(), config.0.clone());
                topic.created_at = at;
                topic.succeed(self.graves.take(name), ts);
                return self.insert(topic);
            }
            Op::Configure { topic, ref config, ts } => self.update(topic, |topic| {
                // A longer window must not bring back keys that have already lapsed.
                topic.keys.expire(topic.config.idempotency_window_ms, ts);
                if topic.is_ephemeral() && topic.marks.live.records > 0 {
                    topic.kept_at = at;
                }
                topic.config = config.0.clone();
            }),
            Op::Delete { topic, grave, ts } => {
                self.note_delete(at, ts);
                self.remove(topic).map(|name| self.graves.add(name, grave))
            }
            Op::Remove { topic, head, ref seqs, left, ts } => {
                self.note_delete(at, ts);
                self.update(topic, |topic| {
                    raise_head(topic, head);
                    topic.remove(seqs, left);
                    topic.removed_at = Some(at);
                })
            }
            Op::Settle { topic, head, ref seqs, left, dead_letters } => {
                self.update(topic, |topic| {
                    raise_head(topic, head);
                    topic.remove(seqs, left);
                    topic.queue.dead_lettered += dead_letters;
                })
            }
            Op::Lease { topic, ref jobs, told_through } => {
                self.update(topic, |topic| topic.set_jobs(jobs, told_through))
            }
            Op::Append { topic, first_seq, ts, totals, key, encoded } => {
                let key = key.map(|hash| KeyEntry { hash, first_seq, count: totals.records, ts });
                let (run, block_bytes) = (Run { first_seq, ts, totals, encoded }, self.block_bytes);
                self.update(topic, |topic| topic.append(run, key, block_bytes)).transpose()?
            }
            Op::Reserve { topic, head, through } => self.update(topic, |topic| {
                raise_head(topic, head);
                topic.reservation.set(through, at, synced);
            }),
            Op::Evict { topic, head, through, left, reason, ts } => self.update(topic, |topic| {
                raise_head(topic, head);
                topic.evict(through, left, reason, ts);
            }),
            Op::Jump { topic, through, reason, ts } => {
                self.update(topic, |topic| topic.jump(through, reason, ts))
            }
        };
        applied.ok_or_else(|| "an entry names a topic that does not exist".to_owned())
    }
}

/// Only a replay moves the head this way, over `ephemeral` records that the log never held.
fn raise_head(topic: &mut Topic, head: Seq) {
    topic.marks.head = topic.marks.head.max(head);
}
