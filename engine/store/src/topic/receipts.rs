//! Receipts: the appends that a sidecar may yet send again, with the seqs that they got.
//!
//! A sidecar numbers its appends, and each one says below which number all have been answered. So
//! little more is kept than what is in flight.

use std::collections::BTreeMap;
use std::sync::Arc;

use topics_protocol::Seq;
use topics_protocol::sharing::Holdings;

use crate::format::TopicId;

/// Twice the longest that a sidecar may be told to keep trying.
const SILENCE_MS: u64 = 600_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub producer: u128,
    pub number: u64,
    pub answered_below: u64,
    pub topic: TopicId,
    pub first_seq: Seq,
    pub last_seq: Seq,
    pub created: bool,
}

#[derive(Default)]
struct Producer {
    answered_below: u64,
    receipts: BTreeMap<u64, Receipt>,
    /// Set by the first sweep after its last append, so a start gives it its full time again.
    silent_since_ms: Option<u64>,
    /// Not stored: it is known again at its next append.
    owner: Option<Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Receipts {
    by_id: BTreeMap<u128, Producer>,
    count: u64,
    /// The receipts of the producers whose caller is known.
    pub holdings: Holdings<Arc<str>>,
}

impl Receipts {
    /// The receipts of all producers.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn all(&self) -> impl Iterator<Item = &Receipt> {
        self.by_id.values().flat_map(|producer| producer.receipts.values())
    }

    pub fn find(&self, producer: u128, number: u64) -> Option<&Receipt> {
        self.by_id.get(&producer)?.receipts.get(&number)
    }

    /// Whether the producer has stopped waiting for this number, whose receipt may have gone.
    pub fn is_answered(&self, producer: u128, number: u64) -> bool {
        self.by_id.get(&producer).is_some_and(|it| number < it.answered_below)
    }

    /// Whether such an append takes the place of an earlier receipt.
    pub fn replaces_a_receipt(&self, producer: u128, answered_below: u64) -> bool {
        let oldest = self.by_id.get(&producer).and_then(|it| it.receipts.keys().next());
        oldest.is_some_and(|oldest| *oldest < answered_below)
    }

    pub fn insert(&mut self, receipt: Receipt) {
        let producer = self.by_id.entry(receipt.producer).or_default();
        let before = producer.receipts.len() as u64;
        producer.answered_below = producer.answered_below.max(receipt.answered_below);
        producer.receipts.insert(receipt.number, receipt);
        while let Some(old) = producer.receipts.first_entry()
            && *old.key() < producer.answered_below
        {
            old.remove();
        }
        producer.silent_since_ms = None;
        let after = producer.receipts.len() as u64;
        self.count = self.count - before + after;
        producer.owner.iter().for_each(|owner| self.holdings.exchange(owner, before, after));
    }

    pub fn note_owner(&mut self, producer: u128, owner: &Arc<str>) {
        if let Some(producer) = self.by_id.get_mut(&producer).filter(|it| it.owner.is_none()) {
            self.holdings.exchange(
                producer.owner.insert(owner.clone()),
                0,
                producer.receipts.len() as u64,
            );
        }
    }

    /// Not logged: a replay brings them back only for another silence.
    pub fn forget_silent(&mut self, now_ms: u64) {
        self.by_id.retain(|_, producer| {
            let silent_ms = now_ms.saturating_sub(*producer.silent_since_ms.get_or_insert(now_ms));
            if silent_ms >= SILENCE_MS {
                let receipts = producer.receipts.len() as u64;
                self.count -= receipts;
                producer.owner.iter().for_each(|owner| self.holdings.exchange(owner, receipts, 0));
            }
            silent_ms < SILENCE_MS
        });
    }
}
