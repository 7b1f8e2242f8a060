//! A topic's recent idempotency keys, by which a repeated append is known.

use std::collections::{HashMap, VecDeque};

use topics_protocol::Seq;

use crate::format::KeyHash;

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyedWrite {
    pub hash: KeyHash,
    pub first_seq: Seq,
    pub count: u64,
    pub ts: u64,
}

/// A topic's recent keyed writes.
#[derive(Debug, Default)]
pub(crate) struct IdempotencyKeys {
    oldest_first: VecDeque<KeyedWrite>,
    first_seqs: HashMap<KeyHash, Seq>,
}

impl IdempotencyKeys {
    pub fn count(&self) -> u64 {
        self.oldest_first.len() as u64
    }

    pub fn entries(&self) -> Vec<KeyedWrite> {
        self.oldest_first.iter().copied().collect()
    }

    pub fn insert(&mut self, entry: KeyedWrite) {
        self.first_seqs.insert(entry.hash, entry.first_seq);
        self.oldest_first.push_back(entry);
    }

    pub fn find(&self, hash: KeyHash, window_ms: u64, now_ms: u64) -> Option<KeyedWrite> {
        let first_seq = self.first_seqs.get(&hash)?;
        let at = self.oldest_first.binary_search_by_key(first_seq, |entry| entry.first_seq).ok()?;
        Some(self.oldest_first[at]).filter(|entry| !expired(entry, window_ms, now_ms))
    }

    pub fn expire(&mut self, window_ms: u64, now_ms: u64) {
        let entries = &mut self.oldest_first;
        while let Some(old) = entries.pop_front_if(|entry| expired(entry, window_ms, now_ms)) {
            // The key may have been used again since.
            if self.first_seqs.get(&old.hash) == Some(&old.first_seq) {
                self.first_seqs.remove(&old.hash);
            }
        }
        if entries.len() < entries.capacity() / 4 {
            entries.shrink_to_fit();
            self.first_seqs.shrink_to_fit();
        }
    }
}

fn expired(entry: &KeyedWrite, window_ms: u64, now_ms: u64) -> bool {
    entry.ts.saturating_add(window_ms) <= now_ms
}
