//! Tombstones that a claim has been given, and that are not yet known to have reached its worker.
//! A reply can be lost in a crash or on its way, so each is kept until it is confirmed.

use std::sync::Arc;

use topics_protocol::Seq;

use crate::topic::Gap;

const MAX_UNCONFIRMED: usize = 64;
/// How long a caller that promised to confirm has to do so, before another worker is told.
const CONFIRM_WITHIN_MS: u64 = 5000;
/// A worker that made no such promise may never come back. This long after, its reply has left.
const ASSUME_RECEIVED_AFTER_MS: u64 = 60_000;

/// What a claim says of the tombstones that its node was given before.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PreviousReply {
    /// The worker is asking again, so it got the last reply.
    Received,
    /// They are to be given again.
    MaybeLost,
    /// The worker has not asked again: this is one more try for the same request.
    SameRequest,
}

/// Who was given a tombstone. It is not stored, so after a restart the next claim gets it again.
#[derive(Debug)]
pub(crate) struct Recipient {
    pub node: Arc<str>,
    pub given_ms: u64,
    pub will_confirm: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Unconfirmed(Vec<(Gap, Option<Recipient>)>);

impl Unconfirmed {
    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        self.0.iter().map(|(gap, _)| *gap)
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_UNCONFIRMED
    }

    pub fn add(&mut self, gap: Gap) {
        self.0.push((gap, None));
    }

    pub fn retain(&mut self, keep: impl Fn(&Gap) -> bool) {
        self.0.retain(|(gap, _)| keep(gap));
    }

    pub fn note_recipient(&mut self, gap_to: Seq, recipient: Recipient) {
        if let Some((_, slot)) = self.0.iter_mut().find(|(gap, _)| gap.gap_to == gap_to) {
            *slot = Some(recipient);
        }
    }

    /// The ends of those that count as received with no word from their worker, now that `heard_from`
    /// has made another request. When the list is full, that includes the oldest.
    pub fn implied(&self, heard_from: Option<&str>, now_ms: u64) -> Vec<Seq> {
        let unpromised = self.0.iter().filter_map(|(gap, recipient)| {
            Some((gap.gap_to, recipient.as_ref().filter(|it| !it.will_confirm)?))
        });
        let received = unpromised.enumerate().filter(|(place, (_, recipient))| {
            heard_from == Some(&recipient.node)
                || now_ms >= recipient.given_ms + ASSUME_RECEIVED_AFTER_MS
                || *place == 0 && self.is_full()
        });
        received.map(|(_, (gap_to, _))| gap_to).collect()
    }

    /// The one that `node` is to be given again soonest, and the time from which it is.
    pub fn next_for(&self, node: &str, previous_reply: PreviousReply) -> Option<(u64, Gap)> {
        let due_ms = |recipient: &Option<Recipient>| match recipient {
            None => Some(0),
            Some(it) if *it.node == *node => {
                (previous_reply == PreviousReply::MaybeLost).then_some(0)
            }
            Some(it) => it.will_confirm.then_some(it.given_ms + CONFIRM_WITHIN_MS),
        };
        let due = self.0.iter().filter_map(|(gap, recipient)| Some((due_ms(recipient)?, *gap)));
        due.min_by_key(|(due_ms, _)| *due_ms)
    }
}
