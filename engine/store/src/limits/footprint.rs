//! What topics hold that the engine has a limit on.

use std::ops::Index;

use crate::format::TopicId;
use crate::topic::Topic;

#[derive(Clone, Copy)]
pub(crate) enum Resource {
    LiveBytes,
    EphemeralBytes,
    EventBytes,
    UnflushedBytes,
    VolumeBytes,
    /// One for each topic that is not kept in RAM.
    TopicsOnVolume,
    Groups,
    IdempotencyKeys,
    LookaheadBytes,
    RememberedTags,
    TagFilterBytes,
    Leases,
}

const KINDS: usize = Resource::Leases as usize + 1;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Footprint([u64; KINDS]);

impl Index<Resource> for Footprint {
    type Output = u64;

    fn index(&self, held: Resource) -> &u64 {
        &self.0[held as usize]
    }
}

impl Footprint {
    pub fn of(topic: &Topic) -> Self {
        let is_events = topic.is_events();
        let is_in_ram = topic.is_ephemeral();
        let only = |applies: bool, amount: u64| if applies { amount } else { 0 };
        let memory_bytes = topic.history.memory_bytes();
        let held = topic.queue.held() + topic.groups.held();
        // In the order of `Resource`.
        Footprint([
            only(!is_events, topic.marks.live.bytes),
            only(is_in_ram && !is_events, memory_bytes),
            only(is_events, memory_bytes),
            only(!is_in_ram, memory_bytes),
            only(!is_in_ram, memory_bytes + topic.history.extents().size_bytes()),
            only(!is_in_ram, 1),
            topic.groups.count(),
            topic.keys.count(),
            held.lookahead_bytes,
            topic.newest_tags.as_ref().map_or(0, |tags| tags.count()),
            topic
                .newest_tags
                .as_ref()
                .and_then(|tags| tags.filter.as_ref())
                .map_or(0, |filter| filter.memory_bytes()),
            held.leases,
        ])
    }
}

/// The sum over all topics, and who holds most of each kind.
#[derive(Default)]
pub(crate) struct Footprints {
    pub total: Footprint,
    /// When that topic shrinks, a larger one takes its place only at its own next change. The sweep
    /// makes one every second.
    largest: [(TopicId, u64); KINDS],
}

impl Footprints {
    pub fn exchange(&mut self, topic: TopicId, old: &Footprint, new: &Footprint) {
        for (kind, (total, largest)) in self.total.0.iter_mut().zip(&mut self.largest).enumerate() {
            *total = *total - old.0[kind] + new.0[kind];
            if largest.0 == topic || new.0[kind] > largest.1 {
                *largest = (topic, new.0[kind]);
            }
        }
    }

    pub fn largest(&self, held: Resource) -> (TopicId, u64) {
        self.largest[held as usize]
    }
}
