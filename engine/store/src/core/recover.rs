//! Opening a store: what the directory holds, and then the gaps that the stop left.

use std::collections::BTreeSet;
use std::sync::Arc;

use topics_protocol::{Reason, Seq};

use super::catalog::Catalog;
use super::checkpoint::Checkpoint;
use super::error::{During, StorageError};
use super::load::Loaded;
use super::manifest::{draft_checkpoint, replace_manifest, upgrade_manifest};
use super::options::Options;
use super::state::State;
use super::store::Store;
use crate::format::{
    DATA_FILES, DOWNLOAD_DRAFT, MANIFEST, Op, Position, RESTORING, SEGMENTS, StoreId, Totals,
};
use crate::log::Urgency;
use crate::platform::{Clock, Disk};
use crate::topic::{Topic, seq_ceiling};

impl Store {
    /// Opens the store on `disk`, making one if there is none. It opens no data file.
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        options: Options,
    ) -> Result<Store, StorageError> {
        let names = disk.list().during("list", "the data directory")?;
        if names.iter().any(|name| name == RESTORING) {
            return Err(StorageError::Restoring);
        } else if !names.iter().any(|name| name == MANIFEST) {
            initialize(&*disk, &names)?;
        }
        let now_ms = clock.now_ms();
        let store = Store::load_directory(disk, clock, options)?;
        let mut unclean = Vec::new();
        let has_logged = log_losses(&mut store.lock(), &mut unclean, now_ms);
        for (topic, from, to) in unclean {
            tracing::warn!(topic = &*topic, %from, %to, "an unclean stop left a gap");
        }
        if has_logged {
            // No reader may learn of a gap that a second crash could take back.
            store.commit()?;
        }
        Ok(store)
    }

    /// The store as the directory has it, before the stop's losses are logged.
    pub(crate) fn load_directory(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        options: Options,
    ) -> Result<Store, StorageError> {
        let mut loaded = Loaded::manifest(&*disk, &options)?;
        let names = loaded.names.clone();
        let now_ms = clock.now_ms();
        let log = loaded.replay(&*disk, now_ms)?.resume(&*disk)?;
        if loaded.is_of_older_format {
            // On a full volume, the spare makes the room.
            upgrade_manifest(&*disk).or_else(|_| {
                let _ = disk.keep_spare(0);
                upgrade_manifest(&*disk)
            })?;
        }
        let listed: BTreeSet<_> = loaded.manifest_files.iter().map(|file| file.number).collect();
        let header = loaded.header;
        let store = loaded.into_store((disk, clock, options), log)?;
        // The replay has synced the directory, so this manifest is the durable one, and what it
        // does not list is left over from a step that was cut short.
        store.remove_log_before(header.log_start);
        let unlisted = DATA_FILES.among(&names).into_iter().filter(|file| !listed.contains(file));
        unlisted.for_each(|file| store.remove_file(&DATA_FILES.name(file)));
        if names.iter().any(|name| name == DOWNLOAD_DRAFT) {
            store.remove_file(DOWNLOAD_DRAFT);
        }
        store.measure_space();
        Ok(store)
    }
}

pub(crate) fn random_id() -> Result<u64, StorageError> {
    getrandom::u64().map_err(std::io::Error::other).during("make an id for", "the store")
}

pub(crate) fn initialize(disk: &dyn Disk, names: &[String]) -> Result<(), StorageError> {
    let first = SEGMENTS.name(0);
    // An empty first segment is what an earlier attempt at this leaves. Anything more is data.
    let blank = match SEGMENTS.among(names)[..] {
        [] => true,
        [0] => disk.open(&first).and_then(|file| file.size()).during("read", &first)? == 0,
        _ => false,
    };
    if !blank || !DATA_FILES.among(names).is_empty() {
        return Err(StorageError::corrupt(MANIFEST, "it is missing, though other files are there"));
    }
    disk.create(&first).and_then(|file| file.sync()).during("create", &first)?;
    let empty = Checkpoint::of(&mut Catalog::default(), StoreId(random_id()?), Position::default());
    draft_checkpoint(disk, &empty)?;
    replace_manifest(disk)
}

/// Forgets an `ephemeral` topic's keys, and returns the op that gives up its records.
pub(crate) fn lose_memory_only_records(topic: &mut Topic, ts: u64) -> Option<Op<'static>> {
    if !topic.is_ephemeral() {
        return None;
    }
    topic.keys = Default::default();
    let head = topic.marks.head;
    let left = Totals::default();
    if head == topic.marks.floor {
        // A repair may have given up all of its records, and does not count such a topic again.
        topic.marks.live = left;
    }
    let reason = Reason::Restart.into();
    (head > topic.marks.floor).then_some(Op::Evict {
        topic: topic.id,
        head,
        through: head,
        left,
        reason,
        written: (0, ts.max(topic.marks.last_ts)),
        ts,
    })
}

/// Turns what the stop took into gaps and ended leases, and says whether it took anything. `unclean` gets
/// the topic and the range of each gap that is worth a warning.
fn log_losses(state: &mut State, unclean: &mut Vec<(Arc<str>, Seq, Seq)>, now_ms: u64) -> bool {
    let before = state.log.end;
    for id in state.catalog.ids() {
        let gone = state.catalog.update(id, |topic| lose_memory_only_records(topic, now_ms));
        let Some(topic) = state.catalog.get(id) else { continue };
        let through = topic
            .may_have_reached(state.catalog.deleted.unknown_heads.map(|_| seq_ceiling(now_ms)));
        let reason = if topic.is_ephemeral() { Reason::Restart } else { Reason::Crash };
        let jump = Op::Jump { topic: id, through, reason: reason.into(), ts: now_ms };
        let jump = (through > topic.marks.head).then_some(jump);
        if jump.is_some() && !topic.is_events() {
            unclean.push((topic.name.clone(), topic.marks.head.next(), through));
        }
        let head = topic.marks.head;
        let is_events = topic.is_events();
        let queues = topic.all_jobs().filter(|_| !topic.config.leases_durable);
        let revoked = Vec::from_iter(queues.map(|(group, queue)| {
            (group.cloned(), queue.leases.revoked(now_ms, topic.backoff(group.map(|name| &**name))))
        }));
        let revoke = revoked.iter().filter(|(_, jobs)| !jobs.is_empty()).map(|(group, jobs)| {
            let group = group.as_deref();
            let jobs = jobs.iter().map(|(seq, job)| (*seq, job.clone().into())).collect();
            Op::Lease { topic: id, head, group, jobs, told_through: None }
        });
        let ops: Vec<_> = gone.flatten().into_iter().chain(jump).chain(revoke).collect();
        if !ops.is_empty() {
            state.log_and_apply(&ops, Urgency::Now);
        }
        if is_events {
            // Now, so that no write has to.
            state.reserve_ahead(id, head.max(through), now_ms);
        }
    }
    state.log.end > before
}
