//! Reading a directory into memory: the manifest, then the log after it. It changes no file.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;
use topics_protocol::Durability;

use super::apply::LoggedAt;
use super::catalog::Catalog;
use super::checkpoint::load_checkpoint;
use super::error::{During, StorageError};
use super::manifest::read_manifest;
use super::options::Options;
use super::progress::Progress;
use super::recover::{lose_memory_only_records, random_id};
use super::state::{Maintenance, State};
use super::store::Store;
use crate::data::{Chunk, DataFile, DataReader, Files};
use crate::format::{
    BadManifest, DATA_FILES, FORMAT_VERSION, MEMBERSHIP, ManifestDecoder, ManifestHeader, Op, Run,
    SEGMENTS, TopicId, Totals,
};
use crate::log::{LogQueue, LogWriter, Replayed, replay_log};
use crate::platform::{Clock, Disk};
use crate::topic::Topic;

/// What a directory holds, read into memory.
pub(crate) struct Loaded {
    pub names: Vec<String>,
    pub header: ManifestHeader,
    pub catalog: Catalog,
    files: Files,
    pub manifest_files: Vec<Arc<DataFile>>,
    manifest_bytes: u64,
    pub is_of_older_format: bool,
}

impl Loaded {
    pub fn manifest(disk: &dyn Disk, options: &Options) -> Result<Self, StorageError> {
        let names = disk.list().during("list", "the data directory")?;
        let mut catalog = Catalog::new(options.block_bytes, options.max_graves);
        let mut files = Files::default();
        let bytes = read_manifest(disk)?;
        let manifest = ManifestDecoder::new(&bytes)?;
        let ManifestDecoder { version, header, .. } = manifest;
        let manifest_files =
            load_checkpoint(manifest, &mut catalog, &mut files).map_err(BadManifest::Corrupt)?;
        if names.iter().any(|name| name == MEMBERSHIP) {
            let on_volume = BTreeSet::from_iter(DATA_FILES.among(&names));
            for file in &manifest_files {
                file.is_local.store(on_volume.contains(&file.number), Relaxed);
            }
        }
        Ok(Loaded {
            names,
            header,
            catalog,
            files,
            manifest_files,
            manifest_bytes: bytes.len() as u64,
            is_of_older_format: version < FORMAT_VERSION,
        })
    }

    pub fn replay(&mut self, disk: &dyn Disk, now_ms: u64) -> Result<Replayed, StorageError> {
        let catalog = &mut self.catalog;
        let mut left_ephemeral = BTreeSet::new();
        let apply = |op: Op<'_>| replay_op(catalog, &op, &mut left_ephemeral, now_ms);
        let log = replay_log(disk, &self.names, (self.header.store, self.header.log_start), apply)?;
        left_ephemeral.into_iter().for_each(|id| _ = catalog.update(id, recount));
        for id in catalog.ids() {
            catalog.update(id, |topic| topic.bytes_may_be_estimated = true);
        }
        // The log does not count an `ephemeral` topic's records, which are all about to be given up.
        let checked = catalog.topics().try_for_each(|topic| {
            if topic.is_ephemeral() { topic.check_ranges() } else { topic.check() }
        });
        let first_segment = SEGMENTS.name(self.header.log_start.0);
        checked.map_err(|problem| {
            StorageError::corrupt(&first_segment, format!("{problem}; see topics-engine repair"))
        })?;
        Ok(log)
    }

    pub fn into_store(
        self,
        (disk, clock, mut options): (Arc<dyn Disk>, Arc<dyn Clock>, Options),
        (queue, writer): (LogQueue, LogWriter),
    ) -> Result<Store, StorageError> {
        let volume = disk.space().during("measure", "the volume")?;
        options.fit_to_volume(volume.total_bytes);
        let progress =
            Progress { synced: queue.synced, flushed: queue.flushed, ..Progress::default() };
        let maintenance = Maintenance {
            last_flush_ms: clock.now_ms(),
            rewrite_wanted: true,
            ..Maintenance::default()
        };
        let mut state = State {
            log: queue,
            catalog: self.catalog,
            maintenance,
            flush_bytes: options.flush_bytes,
            ..State::default()
        };
        state.volume.manifest_bytes = self.manifest_bytes;
        Ok(Store {
            manifest_files: self.manifest_files.into(),
            forwarding: ().into(),
            rewriting: None.into(),
            syncing: ().into(),
            writer: writer.into(),
            measuring: ().into(),
            scrubbing: Default::default(),
            state: state.into(),
            files: self.files.into(),
            id: self.header.store,
            start_id: random_id()?,
            leases_issued: 0.into(),
            is_catching_up: false.into(),
            reader: DataReader::new(disk.clone(), options.cache_bytes),
            progress: watch::Sender::new(progress),
            relayed: Default::default(),

            options,
            disk,
            clock,
        })
    }
}

pub(crate) fn replay_op(
    catalog: &mut Catalog,
    op: &Op<'_>,
    left_ephemeral: &mut BTreeSet<TopicId>,
    now_ms: u64,
) -> Result<(), String> {
    if let Op::Append { first_seq, ts, totals, encoded, .. } = *op
        && !(Run { first_seq, ts, totals, encoded }).is_as_described()
    {
        return Err("an append's records do not add up to its totals".into());
    }
    // A topic that stopped being `ephemeral` had records that only a finished flush would have kept.
    if let Op::Configure { topic, config, .. } = op
        && config.0.class() != Durability::Ephemeral
        && let Some(gone) =
            catalog.update(*topic, |topic| lose_memory_only_records(topic, now_ms)).flatten()
    {
        catalog.apply(&gone, LoggedAt::default())?;
        left_ephemeral.insert(*topic);
    }
    catalog.apply(op, LoggedAt::default())
}

/// Later ops counted the records that such a topic has lost. All that it still has is in memory.
fn recount(topic: &mut Topic) {
    let live_filter = topic.live_filter();
    let live_in = |chunk| match chunk {
        Chunk::Block(block) => {
            let live =
                block.records_above(live_filter.floor).filter(|it| live_filter.keeps(it.seq));
            live.map(|stamped| stamped.span().totals).sum()
        }
        Chunk::Extent(_) => Totals::default(),
    };
    topic.marks.live =
        topic.history.chunks(live_filter.floor, topic.marks.head).iter().map(live_in).sum();
}
