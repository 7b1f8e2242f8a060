//! Opening a store: the manifest, then the log after it, then the gaps that the stop left.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use topics_protocol::{Durability, Reason, Seq};

use crate::data::{DATA_FILES, DataReader, Files, Source};
use crate::error::During;
use crate::log::{self, Op, Position, SEGMENTS, StoreId, Urgency};
use crate::manifest::{self, Header, MANIFEST, Manifest};
use crate::progress::Progress;
use crate::records::Totals;
use crate::state::{Catalog, State, Topic, TopicId};
use crate::{Clock, Disk, Options, StorageError, Store};

impl Store {
    /// Opens the store on `disk`, making one if there is none. It opens no data file.
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        options: Options,
    ) -> Result<Store, StorageError> {
        let list = || disk.list().during("list", "the data directory");
        if !list()?.iter().any(|name| name == MANIFEST) {
            initialize(&*disk, &list()?)?;
        }
        let (names, now_ms) = (list()?, clock.now_ms());
        let mut catalog = Catalog::new(options.block_bytes, options.max_graves);
        let mut files = Files::default();
        let (header, manifest_files) = manifest::load(&*disk, &mut catalog, &mut files)?;
        let mut left_ram = BTreeSet::new();
        let apply = |op: Op<'_>| replay_op(&mut catalog, &op, &mut left_ram, now_ms);
        let (queue, writer) = log::replay(&*disk, &names, header.store, header.log_start, apply)?;
        left_ram.into_iter().for_each(|id| _ = catalog.update(id, recount));

        let progress =
            Progress { synced: queue.synced, flushed: queue.flushed, ..Progress::default() };
        let mut state = State::default();
        (state.log, state.catalog, state.upkeep.last_flush_ms) = (queue, catalog, now_ms);
        state.upkeep.rewrite_wanted = true;
        let lost = record_losses(&mut state, now_ms);
        let listed: BTreeSet<_> = manifest_files.iter().map(|file| file.number).collect();
        let store = Store {
            manifest_files: manifest_files.into(),
            forwarding: ().into(),
            rewriting: None.into(),
            syncing: ().into(),
            writer: writer.into(),
            state: state.into(),
            files: files.into(),
            id: header.store,
            start_id: random_id()?,
            leases_issued: 0.into(),
            reader: DataReader::new(disk.clone(), options.cache_bytes),
            progress: watch::Sender::new(progress),
            signals: Default::default(),
            options,
            disk,
            clock,
        };
        // The replay has synced the directory, so this manifest is the durable one, and what it
        // does not list is left over from a step that was cut short.
        store.remove_log_before(header.log_start);
        let unlisted = DATA_FILES.among(&names).into_iter().filter(|file| !listed.contains(file));
        unlisted.for_each(|file| store.remove_file(&DATA_FILES.name(file)));
        if lost {
            // No reader may learn of a gap that a second crash could take back.
            store.commit()?;
        }
        Ok(store)
    }
}

fn random_id() -> Result<u64, StorageError> {
    getrandom::u64().map_err(std::io::Error::other).during("make an id for", "the store")
}

fn initialize(disk: &dyn Disk, names: &[String]) -> Result<(), StorageError> {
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
    let header = Header {
        store: StoreId(random_id()?),
        log_start: Position::default(),
        next_topic: TopicId::default(),
        next_file: 0,
        forgotten_head: Seq::ZERO,
    };
    Manifest::of(header, &Catalog::default(), Vec::new()).draft(disk)?;
    manifest::publish(disk)
}

fn replay_op(
    catalog: &mut Catalog,
    op: &Op<'_>,
    left_ram: &mut BTreeSet<TopicId>,
    now_ms: u64,
) -> Result<(), String> {
    let start = Position::default();
    // A topic that stopped being `ephemeral` had records that only a finished flush would have kept.
    if let Op::Configure { topic, config, .. } = op
        && config.0.class() != Durability::Ephemeral
        && let Some(gone) = catalog.update(*topic, |topic| lose_ram(topic, now_ms)).flatten()
    {
        catalog.apply(&gone, start, start)?;
        left_ram.insert(*topic);
    }
    catalog.apply(op, start, start)
}

/// Later ops counted the records that such a topic has lost. All that it still has is in memory.
fn recount(topic: &mut Topic) {
    let sieve = topic.sieve();
    let live_in = |source| match source {
        Source::Block(block) => {
            let live = block.records_above(sieve.floor).filter(|it| sieve.keeps(it.seq));
            live.map(|stamped| stamped.span().totals).sum()
        }
        Source::Extent(_) => Totals::default(),
    };
    topic.marks.live = topic.history.sources(sieve.floor, topic.marks.head).map(live_in).sum();
}

/// Forgets an `ephemeral` topic's keys, and returns the op that gives up its records.
fn lose_ram(topic: &mut Topic, ts: u64) -> Option<Op<'static>> {
    if !topic.is_ephemeral() {
        return None;
    }
    topic.keys = Default::default();
    let (head, left, reason) = (topic.marks.head, Totals::default(), Reason::Restart);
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

/// Turns what the stop took into gaps and ended leases, and says whether it took anything.
fn record_losses(state: &mut State, now_ms: u64) -> bool {
    let before = state.log.end;
    for id in state.catalog.ids() {
        let gone = state.catalog.update(id, |topic| lose_ram(topic, now_ms));
        let Some(topic) = state.catalog.get(id) else { continue };
        let through = topic.reservation.through;
        let reason = if topic.is_ephemeral() { Reason::Restart } else { Reason::Crash };
        let jump = Op::Jump { topic: id, through, reason, ts: now_ms };
        let jump = (through > topic.marks.head).then_some(jump);
        if jump.is_some() && !topic.is_events() {
            let (name, from) = (&*topic.name, topic.marks.head.next());
            tracing::warn!(topic = name, %from, to = %through, "an unclean stop left a gap");
        }
        let (head, is_events) = (topic.marks.head, topic.is_events());
        let groups = topic.groups.all().map(|(name, group)| (Some(name.clone()), &group.queue));
        let queues = groups.chain([(None, &topic.queue)]).filter(|_| !topic.config.leases_durable);
        let revoked = Vec::from_iter(queues.map(|(group, queue)| (group, queue.leases.revoked())));
        let revoke = revoked.iter().filter(|(_, jobs)| !jobs.is_empty()).map(|(group, jobs)| {
            let (group, jobs) = (group.as_deref(), jobs.clone());
            Op::Lease { topic: id, head, group, jobs, told_through: None }
        });
        let ops: Vec<_> = gone.flatten().into_iter().chain(jump).chain(revoke).collect();
        if !ops.is_empty() {
            state.record(&ops, Urgency::Now);
        }
        if is_events {
            // Now, so that no write has to.
            state.reserve_ahead(id, head.max(through), now_ms);
        }
    }
    state.log.end > before
}
