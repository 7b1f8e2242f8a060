//! A thorough check of a running store, for its tests.
//!
//! It holds the store to the third rule of its lock: stored state changes only by applying an op.
//! So the manifest and the log on disk, replayed, must give the state that is in memory.
//!
//! The manifest also carries a few things that no op records, which the comparison leaves out:
//!
//! - where records lie in data files, and what is still to be erased;
//! - the records of `ephemeral` and `events` topics, and all that follows from them;
//! - how far watches have been sent, and when each group was last seen;
//! - that old idempotency keys, receipts, routers' arrivals and ended waits for the archive have been forgotten.
//!
//! Losing one of the last two kinds in a crash only repeats records, or remembers something for longer.

use std::collections::BTreeSet;

use topics_protocol::Durability;

use super::checkpoint::Checkpoint;
use super::error::StorageError;
use super::load::Loaded;
use super::store::Store;
use crate::format::{Entry, Op, Position, TopicId};
use crate::jobs::{LossCount, Queue};
use crate::log::replay_log;
use crate::platform::Disk;
use crate::topic::{KeyedWrite, Marks, Topic};

impl Store {
    /// Writes the queued log, and checks all of the state. No other thread may be using the store.
    /// The inner error says what is wrong, and the outer one that the disk could not be asked.
    #[doc(hidden)]
    pub fn check_against_log(&self) -> Result<Result<(), String>, StorageError> {
        self.write_log()?;
        let mut replayed = Loaded::manifest(&*self.disk, &self.options)?;
        let mut in_memory = topics_in_memory(&replayed, &*self.disk)?;
        replayed.replay(&*self.disk, self.clock.now_ms())?;
        let replayed = Checkpoint::of(&mut replayed.catalog, self.id, Position::default());

        let mut state = self.lock();
        let live = Checkpoint::of(&mut state.catalog, self.id, Position::default());
        let sums = state.catalog.check_sums();
        drop(state);
        in_memory.extend(ephemeral(&live));
        Ok(sums.and_then(|()| compare(&live, &replayed, &in_memory)))
    }
}

fn ephemeral(checkpoint: &Checkpoint) -> impl Iterator<Item = TopicId> {
    let topics = checkpoint.topics.iter();
    topics.filter(|topic| topic.config.class() == Durability::Ephemeral).map(|topic| topic.id)
}

/// The topics that have been `ephemeral` at any time since the manifest.
fn topics_in_memory(loaded: &Loaded, disk: &dyn Disk) -> Result<BTreeSet<TopicId>, StorageError> {
    let mut ids = BTreeSet::from_iter(loaded.catalog.ids());
    ids.retain(|id| loaded.catalog.get(*id).is_some_and(Topic::is_ephemeral));
    replay_log(disk, &loaded.names, (loaded.header.store, loaded.header.log_start), |op| {
        if let Op::Create { topic, config, .. } | Op::Configure { topic, config, .. } = op
            && config.0.class() == Durability::Ephemeral
        {
            ids.insert(topic);
        }
        Ok(())
    })?;
    Ok(ids)
}

/// The entries of a checkpoint that ops account for.
#[derive(Default)]
struct Logged {
    /// The live and the replayed state must agree on these.
    exact: Vec<Entry>,
    /// The live state may have forgotten some of these.
    remembered: Vec<Entry>,
}

impl Logged {
    fn of(checkpoint: &Checkpoint, in_memory: &BTreeSet<TopicId>) -> Self {
        let mut logged = Logged::default();
        let mut is_in_memory = false;
        checkpoint.for_each_entry(&mut |entry| {
            let mut entry = entry.clone();
            match &mut entry {
                Entry::File { .. }
                | Entry::Extent { .. }
                | Entry::Unerased { .. }
                | Entry::Arrived { .. } => return,
                Entry::Topic { id, marks, .. } => {
                    is_in_memory = in_memory.contains(id);
                    if is_in_memory {
                        *marks = Marks { origin: marks.origin, ..Marks::default() }.into();
                    }
                }
                Entry::Group(group) => {
                    group.last_seen_ts = None;
                    if is_in_memory {
                        group.queue = Queue::default().stored();
                        group.lost = LossCount::default().into();
                    }
                }
                Entry::Session(watch) => {
                    watch.cursors.values_mut().for_each(|cursor| *cursor = None)
                }
                Entry::Receipt(receipt) if in_memory.contains(&receipt.topic) => return,
                Entry::Receipt(_) | Entry::AwaitEnding { .. } => {
                    return logged.remembered.push(entry);
                }
                Entry::Config(_)
                | Entry::DeletedTopic { .. }
                | Entry::Router(_)
                | Entry::Owned { .. } => {}
                // The rest belong to the last topic.
                _ if is_in_memory => return,
                Entry::Keys(keys) => {
                    let singly =
                        KeyedWrite::load(keys).map(|key| KeyedWrite::entry([key].into_iter()));
                    return logged.remembered.extend(singly);
                }
                Entry::Removed { seqs, .. } if seqs.is_empty() => return,
                Entry::Removed { unerased, .. } => *unerased = false,
                Entry::Gap(_)
                | Entry::Key(_)
                | Entry::OldTrims(_)
                | Entry::Queue(_)
                | Entry::QueueLost(_)
                | Entry::Waiting { .. }
                | Entry::Failure { .. }
                | Entry::Unconfirmed { .. } => {}
            }
            logged.exact.push(entry);
        });
        logged
    }
}

fn compare(
    live: &Checkpoint,
    replayed: &Checkpoint,
    in_memory: &BTreeSet<TopicId>,
) -> Result<(), String> {
    if live.header != replayed.header {
        return Err(format!("live: {:?}\nreplayed: {:?}", live.header, replayed.header));
    }
    let live = Logged::of(live, in_memory);
    let replayed = Logged::of(replayed, in_memory);
    let length = live.exact.len().max(replayed.exact.len());
    if let Some(at) = (0..length).find(|&at| live.exact.get(at) != replayed.exact.get(at)) {
        let topic = live.exact[..at].iter().rfind(|entry| matches!(entry, Entry::Topic { .. }));
        return Err(format!(
            "after: {topic:?}\nlive: {:?}\nreplayed: {:?}",
            live.exact.get(at),
            replayed.exact.get(at)
        ));
    }
    match live.remembered.iter().find(|entry| !replayed.remembered.contains(entry)) {
        Some(entry) => Err(format!("the log does not have {entry:?}")),
        None => Ok(()),
    }
}
