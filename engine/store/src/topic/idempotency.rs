//! A topic's recent idempotency keys, by which a repeated append is known.
//!
//! There can be millions, so they lie in *generations*, each with an index of its own. Only the newest is
//! added to, and the oldest goes whole. So no index is ever large enough to stall the store as it grows,
//! and a checkpoint shares the keys instead of copying them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;
use topics_protocol::Seq;

use crate::format::{Entry, ShortKeyHash, StoredKey};

/// An index is full at seven eighths of a power of two, so those are the sizes of generations.
const SMALLEST_GENERATION: u64 = 7 << 5;
const LARGEST_GENERATION: u64 = 7 << 14;
const KEYS_PER_ENTRY: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct KeyedWrite {
    pub hash: ShortKeyHash,
    pub first_seq: Seq,
    pub count: u64,
    pub ts: u64,
}

/// A [`KeyedWrite`] whose seq and time are counted from those of its generation's first.
#[derive(Clone, Copy, Debug)]
struct Packed {
    hash: ShortKeyHash,
    seq: u32,
    count: u32,
    ts: u32,
}

/// The keys of one generation, oldest first. A copy shares them.
#[derive(Clone, Debug)]
pub(crate) struct KeyList {
    base_seq: Seq,
    base_ts: u64,
    keys: Arc<Vec<Packed>>,
    /// So many at the front have been forgotten.
    expired: usize,
}

#[derive(Debug)]
struct Generation {
    list: KeyList,
    /// For each hash, the place in `list` of its last use.
    places: HashTable<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct IdempotencyKeys {
    oldest_first: VecDeque<Generation>,
    count: u64,
    /// Callers choose their keys, and so could choose hashes that crowd one part of an index.
    hasher: RandomState,
}

impl IdempotencyKeys {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn lists(&self) -> Vec<KeyList> {
        self.oldest_first.iter().map(|generation| generation.list.clone()).collect()
    }

    pub fn insert(&mut self, write: KeyedWrite) {
        // A generation is kept until its last key has expired, so it holds no more than an eighth of them all.
        let size = (7 << (self.count / 8 / 7).max(1).ilog2())
            .clamp(SMALLEST_GENERATION, LARGEST_GENERATION);
        self.count += 1;
        if let Some(newest) = self.oldest_first.back_mut() {
            let has_room = (newest.list.keys.len() as u64) < size && newest.list.expired == 0;
            if has_room && newest.add(write, &self.hasher).is_some() {
                return;
            }
            Arc::get_mut(&mut newest.list.keys).into_iter().for_each(Vec::shrink_to_fit);
        }
        let list = KeyList {
            base_seq: write.first_seq,
            base_ts: write.ts,
            keys: Arc::default(),
            expired: 0,
        };
        let mut generation = Generation { list, places: HashTable::new() };
        generation.add(write, &self.hasher);
        self.oldest_first.push_back(generation);
    }

    pub fn find(&self, hash: ShortKeyHash, window_ms: u64, now_ms: u64) -> Option<KeyedWrite> {
        let hashed = self.hasher.hash_one(hash);
        let (list, place) =
            self.oldest_first.iter().rev().find_map(|Generation { list, places }| {
                let place = places.find(hashed, |place| list.keys[*place as usize].hash == hash)?;
                Some((list, *place as usize))
            })?;
        let write = list.unpack(&list.keys[place]);
        (place >= list.expired && !has_expired(write, window_ms, now_ms)).then_some(write)
    }

    pub fn expire(&mut self, window_ms: u64, now_ms: u64) {
        while let Some(Generation { list, .. }) = self.oldest_first.front_mut() {
            let remembered = &list.keys[list.expired..];
            let expired =
                remembered.partition_point(|key| has_expired(list.unpack(key), window_ms, now_ms));
            self.count -= expired as u64;
            list.expired += expired;
            if list.expired < list.keys.len() {
                return;
            }
            self.oldest_first.pop_front();
        }
        self.oldest_first.shrink_to_fit();
    }
}

fn has_expired(write: KeyedWrite, window_ms: u64, now_ms: u64) -> bool {
    write.ts.saturating_add(window_ms) <= now_ms
}

impl Generation {
    /// `None` if the write lies too far from the first.
    fn add(&mut self, write: KeyedWrite, hasher: &RandomState) -> Option<()> {
        let Generation { list, places } = self;
        let hash = write.hash;
        let seq = write.first_seq.0.checked_sub(list.base_seq.0)?.try_into().ok()?;
        let ts = write.ts.checked_sub(list.base_ts)?.try_into().ok()?;
        let keys = Arc::make_mut(&mut list.keys);
        // A run counts its records in 32 bits too.
        keys.push(Packed { hash, seq, count: write.count as u32, ts });
        let hash_at = |place: &u32| keys[*place as usize].hash;
        let rehash = |place: &u32| hasher.hash_one(hash_at(place));
        places
            .entry(hasher.hash_one(hash), |place| hash_at(place) == hash, rehash)
            .insert(keys.len() as u32 - 1);
        Some(())
    }
}

impl KeyList {
    fn unpack(&self, key: &Packed) -> KeyedWrite {
        KeyedWrite {
            hash: key.hash,
            first_seq: self.base_seq.plus(key.seq.into()),
            count: key.count.into(),
            ts: self.base_ts + u64::from(key.ts),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let chunks = self.keys[self.expired..].chunks(KEYS_PER_ENTRY);
        chunks.map(|keys| KeyedWrite::entry(keys.iter().map(|key| self.unpack(key))))
    }
}

impl KeyedWrite {
    pub fn entry(writes: impl Iterator<Item = KeyedWrite>) -> Entry {
        let mut last = KeyedWrite::default();
        let stored = writes.map(|write| {
            let before = std::mem::replace(&mut last, write);
            StoredKey {
                hash: write.hash,
                seq_step: write.first_seq.0.wrapping_sub(before.first_seq.0),
                count: write.count,
                ts_step: write.ts.wrapping_sub(before.ts),
            }
        });
        Entry::Keys(stored.collect())
    }

    pub fn load(stored: &[StoredKey]) -> impl Iterator<Item = KeyedWrite> {
        stored.iter().scan(KeyedWrite::default(), |last, key| {
            *last = KeyedWrite {
                hash: key.hash,
                first_seq: Seq(last.first_seq.0.wrapping_add(key.seq_step)),
                count: key.count,
                ts: last.ts.wrapping_add(key.ts_step),
            };
            Some(*last)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::format::KeyHash;

    #[test]
    fn keys_are_found_as_in_a_plain_map_and_after_a_checkpoint() {
        const WINDOW_MS: u64 = 20_000;
        let hash_of = |key: u32| KeyHash::of(&key.to_le_bytes()).short();
        let mut random = fastrand::Rng::with_seed(1);
        let (mut keys, mut model) = (IdempotencyKeys::default(), HashMap::new());
        let (mut head, mut now_ms, mut most_generations) = (Seq(0), 0, 0);
        for step in 0..60_000 {
            now_ms += if step == 45_000 { 1 << 33 } else { random.u64(0..3) };
            // A crash moves the head a long way.
            head = head.plus(if step % 7001 == 0 { 1 << 40 } else { 3 });
            let hash = hash_of(random.u32(0..30_000));
            let expected =
                model.get(&hash).copied().filter(|it| !has_expired(*it, WINDOW_MS, now_ms));
            assert_eq!(keys.find(hash, WINDOW_MS, now_ms), expected, "step {step}");
            if expected.is_none() {
                let write =
                    KeyedWrite { hash, first_seq: head, count: random.u64(1..4), ts: now_ms };
                keys.insert(write);
                model.insert(hash, write);
            }
            if step % 1000 == 0 {
                keys.expire(WINDOW_MS, now_ms);
                model.retain(|_, write| !has_expired(*write, WINDOW_MS, now_ms));
                assert_eq!(keys.count(), model.len() as u64);
                most_generations = most_generations.max(keys.oldest_first.len());
            }
            if step % 9000 == 0 {
                let lists = std::mem::take(&mut keys).lists();
                for entry in lists.iter().flat_map(KeyList::entries) {
                    let Entry::Keys(stored) = entry else { panic!("{entry:?}") };
                    KeyedWrite::load(&stored).for_each(|write| keys.insert(write));
                }
            }
        }
        assert!((8..40).contains(&most_generations), "{most_generations}");
    }
}
