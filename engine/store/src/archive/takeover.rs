//! Continuing a store from its archive, on a volume that does not have it.
//!
//! The successor fences the old writer, and fetches the newest checkpoint and the log after it. It
//! needs no data file to begin serving, so the time that this takes does not grow with the store.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use topics_protocol::Reason;

use super::chain::{Tip, check_conditional_writes, find_tip, put_fence, read_link};
use super::error::ArchiveError;
use super::membership::Membership;
use super::objects::Objects;
use super::ship::listed_objects;
use crate::core::{
    During, State, StorageError, Store, draft_manifest, random_id, replace_manifest,
};
use crate::format::{
    DATA_FILES, LinkHeader, LinkKind, MANIFEST, ManifestDecoder, ManifestHeader, RESTORING,
    SEGMENTS, SET_ASIDE, SYNC_MARKER, link_name,
};
use crate::log::Urgency;
use crate::offline::Directory;
use crate::platform::{Disk, run_blocking};
use crate::topic::Topic;

/// Most links are small, and the time goes into round trips. Few are ever as large as a piece can be.
const FETCHES_AT_ONCE: usize = 32;

/// On what condition an archive is continued.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum TakeOver {
    /// Only if its writer stopped cleanly, so that nothing is lost.
    Closed,
    /// Whatever became of its writer.
    Force,
    /// As `Force`, for an archive that the store may have gone on without. Every topic then has a gap.
    Salvage,
    /// As `Force`, but only if this very volume was its last writer. The volume's manifest or log is damaged.
    Damaged,
}

/// What a successor knows of the archive that it is to continue.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Expected {
    pub store: Option<u64>,
    /// The successor's own [`ArchiveOptions::owner`](super::ArchiveOptions::owner).
    pub owner: u64,
    /// Whether the last writer may have had another, as when the store has moved to another cluster.
    pub may_change_owner: bool,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TakenOver {
    pub store: u64,
    /// Whether there was no clean stop, so that the topics which do not await the archive have a gap.
    pub is_failover: bool,
}

/// The store that an archive holds, if it holds one. It also checks that the server can keep writers apart.
pub async fn find_archived_store(objects: &dyn Objects) -> Result<Option<u64>, ArchiveError> {
    check_conditional_writes(objects).await?;
    Ok(find_tip(objects).await?.map(|tip| tip.header.store.0))
}

impl Directory {
    /// Makes this directory the home of the archive's store, if that is as `expected`.
    /// It may be dropped at any point, and called again. Open the store afterwards, and attach the archive.
    pub async fn take_over(
        &self,
        objects: &dyn Objects,
        how: TakeOver,
        expected: Expected,
    ) -> Result<TakenOver, ArchiveError> {
        let disk = &*self.disk;
        if how != TakeOver::Damaged && !self.is_blank()? {
            return Err(StorageError::Refused(
                "it already holds data; take over in an empty directory".into(),
            )
            .into());
        }
        check_conditional_writes(objects).await?;
        let writer = random_id()?;
        let mut membership = Membership::read(disk)?;
        let fence_after = |tip: Option<&Tip>| {
            let tip = tip.ok_or(ArchiveError::Incomplete)?;
            match how {
                _ if expected.store.is_some_and(|store| store != tip.header.store.0) => {
                    return Err(ArchiveError::OtherStore(tip.header.store.0));
                }
                _ if tip.contents.base.is_none() => return Err(ArchiveError::Incomplete),
                _ if tip.header.owner != expected.owner && !expected.may_change_owner => {
                    return Err(ArchiveError::Behind);
                }
                TakeOver::Closed if !tip.header.is_closed => return Err(ArchiveError::NotClosed),
                TakeOver::Damaged if !membership.has_writer(tip.header.writer) => {
                    return Err(ArchiveError::Behind);
                }
                _ => {}
            }
            membership.add_writer(objects.location(), writer);
            membership.use_archive(objects.location()).is_open = false;
            run_blocking(disk, || membership.write(disk))?;
            Ok(LinkHeader {
                kind: LinkKind::Fence,
                writer,
                ts: self.clock.now_ms(),
                owner: expected.owner,
                is_closed: tip.header.is_closed && how != TakeOver::Salvage,
                contents: Some(tip.contents),
                ..tip.header
            })
        };
        let fence = put_fence(objects, fence_after, |header| {
            matches!(how, TakeOver::Force | TakeOver::Salvage) && !header.is_closed
        })
        .await?;

        run_blocking(disk, || self.clear_for_takeover(how))?;
        let next_file = fetch_state(objects, disk, &fence).await?.0.next_file;
        let is_failover = !fence.header.is_closed;
        membership.0.term = fence.number;
        membership.0.failover_ts = if is_failover { self.clock.now_ms() } else { 0 };
        run_blocking(disk, || {
            self.drop_old_data_files(next_file)?;
            membership.write(disk)?;
            self.finish_takeover(&fence, how)
        })?;
        Ok(TakenOver { store: fence.header.store.0, is_failover })
    }

    /// Marks the directory as unfinished, and takes its manifest and log out of use. Damaged ones are
    /// set aside, since they may hold records that were never shipped.
    fn clear_for_takeover(&self, how: TakeOver) -> Result<(), StorageError> {
        let disk = &*self.disk;
        disk.create(RESTORING).and_then(|_| disk.sync()).during("create", RESTORING)?;
        let names = disk.list().during("list", "the data directory")?;
        let segments = SEGMENTS.among(&names).into_iter().map(|start| SEGMENTS.name(start));
        for name in names
            .iter()
            .filter(|name| [MANIFEST, SYNC_MARKER].contains(&name.as_str()))
            .cloned()
            .chain(segments)
        {
            if how == TakeOver::Damaged && name != SYNC_MARKER {
                self.rename_aside(&name)?;
            } else {
                disk.remove(&name).during("remove", &name)?;
            }
        }
        Ok(())
    }

    /// The archive has what the volume's older data files hold. Newer ones may hold more.
    fn drop_old_data_files(&self, next_file: u64) -> Result<(), StorageError> {
        for number in DATA_FILES.among(&self.disk.list().during("list", "the data directory")?) {
            let name = DATA_FILES.name(number);
            if number < next_file {
                self.disk.remove(&name).during("remove", &name)?
            } else {
                self.rename_aside(&name)?
            }
        }
        Ok(())
    }

    fn rename_aside(&self, name: &str) -> Result<(), StorageError> {
        self.disk
            .rename(name, &format!("{SET_ASIDE}-{}-{name}-0", self.clock.now_ms()))
            .during("set aside", name)
    }

    fn finish_takeover(&self, fence: &Tip, how: TakeOver) -> Result<(), StorageError> {
        let Directory { disk, clock, options } = self.clone();
        let store = Store::load_directory(disk, clock, options)?;

        if store.lock().log.end != fence.contents.log_end {
            return Err(StorageError::corrupt(
                "the archive's log",
                "it does not replay to its end",
            ));
        }
        if !fence.header.is_closed {
            store.lock().log_failover(how, self.clock.now_ms())?;
            store.commit()?;
        }
        self.disk.remove(RESTORING).during("remove", RESTORING)?;
        self.disk.sync().during("sync", "the data directory")
    }
}

impl State {
    /// The old writer may have acknowledged anything on a topic that does not await the archive, and may
    /// still be doing so. Each such topic goes on above every seq that it could have reached.
    fn log_failover(&mut self, how: TakeOver, now_ms: u64) -> Result<(), StorageError> {
        let is_unknown = |topic: &Topic| !topic.config.await_archive || how == TakeOver::Salvage;
        // One more millisecond, since an earlier try may have just used this one.
        for op in self.catalog.jumps_past_unknown(Reason::Restored, now_ms + 1, is_unknown)? {
            self.log_and_apply(&[op], Urgency::Now);
        }
        Ok(())
    }
}

/// Writes the manifest and the log that the chain holds as of `tip`, and syncs them. Returns the
/// manifest's header, and the data files that it lists.
pub(crate) async fn fetch_state(
    objects: &dyn Objects,
    disk: &dyn Disk,
    tip: &Tip,
) -> Result<(ManifestHeader, BTreeMap<String, (u64, u64)>), ArchiveError> {
    let base = tip.contents.base.ok_or(ArchiveError::Incomplete)?;
    let segment_name = SEGMENTS.name(base.log_start.0);
    let segment = disk.create(&segment_name).during("create", &segment_name)?;

    let fetch =
        async |number: u64| Ok::<_, ArchiveError>((number, read_link(objects, number).await?));
    let mut links = std::pin::pin!(
        stream::iter(base.first_link..=tip.number).map(fetch).buffered(FETCHES_AT_ONCE)
    );
    let mut manifest = None;
    let mut log_end = base.log_start;
    while let Some((number, (header, body))) = links.try_next().await? {
        match header.kind {
            LinkKind::Checkpoint if number == base.checkpoint_link => manifest = Some(body),
            LinkKind::Log { start } if start == log_end => {
                segment
                    .write_at(start.since(base.log_start), &body)
                    .during("write", &segment_name)?;
                log_end = start.plus(body.len());
            }
            _ => {}
        }
    }
    let manifest = manifest.filter(|_| log_end == tip.contents.log_end);
    let manifest = manifest.ok_or_else(|| {
        ArchiveError::damaged(&link_name(tip.number), "the links before it do not lead up to it")
    })?;
    run_blocking(disk, || {
        segment.sync().during("sync", &segment_name)?;
        draft_manifest(disk, &manifest)?;
        replace_manifest(disk)
    })?;
    let decoded = ManifestDecoder::new(&manifest).map_err(StorageError::from)?;
    Ok((decoded.header, listed_objects(decoded).map_err(StorageError::from)?))
}
