//! One store's use of its archive: joining it, staying in touch with it, and leaving it cleanly.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use topics_protocol::archive::WRITE_LEASE_MS;

use super::awaiting::ArchiveState;
use super::chain::{ChainWriter, Tip, check_conditional_writes, put_fence};
use super::error::ArchiveError;
use super::membership::Membership;
use super::objects::Objects;
use super::ship::Uploads;
use crate::core::{StorageError, Store, random_id};
use crate::format::{ChainContents, LinkHeader, LinkKind, StoredArchiveUse, StoredMembership};
use crate::log::Segment;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ArchiveOptions {
    /// How far back a restore can go.
    pub history_ms: u64,
    /// With this, files of that age leave the volume, and younger ones too when it is short of space.
    pub offload_after_ms: Option<u64>,
    /// Whether a successor may be started without anybody asking this engine. It then takes no writes
    /// while it has heard from neither the archive nor [`Archiver::note_contact`] for a while.
    pub may_be_replaced: bool,
    /// A lost store whose chain this one may end, to begin its own.
    pub replaces: Option<u64>,
    /// Stands for whoever starts this engine's successors, so that they take over nobody else's archive.
    pub owner: u64,
}

/// How an archive stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArchiveStatus {
    /// Whether a successor could continue from it: it holds all that the store had at its start, or more.
    pub is_complete: bool,
    pub lag_ms: u64,
    pub lag_bytes: u64,
    /// The data files that are not on the volume.
    pub archive_only_bytes: u64,
    pub healed_pieces: u64,
    /// Why the last request failed, until one succeeds.
    pub failure: Option<ArchiveError>,
    /// The number of the fence with which this volume took the store over, or 0.
    pub term: u64,
    /// When that was, if it found no clean stop, or 0.
    pub failover_ts: u64,
}

pub struct Archiver {
    pub(crate) store: Arc<Store>,
    pub(crate) objects: Arc<dyn Objects>,
    pub(crate) options: ArchiveOptions,
    writer: u64,
    membership: Mutex<Membership>,
    /// `None` until it has joined. Whoever holds this may write the next link.
    pub(crate) chain: tokio::sync::Mutex<Option<ChainWriter>>,
    /// Held while data files are uploaded or deleted.
    pub(crate) uploads: tokio::sync::Mutex<Uploads>,
    /// The segment that the log was last shipped from.
    pub(crate) segment: Mutex<Option<Segment>>,
}

impl Archiver {
    /// Call it just after opening the store, before any request or step. It makes no request.
    pub fn attach(
        store: Arc<Store>,
        objects: Arc<dyn Objects>,
        options: ArchiveOptions,
    ) -> Result<Self, ArchiveError> {
        let membership = Membership::read(&*store.disk)?;
        let has_joined_before = membership.of(objects.location()).is_some();
        store.reader.use_archive(objects.clone());
        store.is_catching_up.store(true, Relaxed);
        {
            let mut state = store.lock();
            let mut archive = ArchiveState::new(store.clock.clone(), state.log.end);
            archive.offloads = options.offload_after_ms.is_some();
            archive.writes_until_ms = (options.may_be_replaced && has_joined_before).then_some(0);
            state.archive = Some(archive);
        }
        Ok(Archiver {
            store,
            objects,
            options,
            writer: random_id()?,
            membership: membership.into(),
            chain: None.into(),
            uploads: Uploads::default().into(),
            segment: None.into(),
        })
    }

    /// Whether the store may serve while [`Self::join`] has not succeeded. It may not if the chain could
    /// end in a clean stop, since a successor would then assume that nothing has been written since.
    pub fn may_serve_before_joining(&self) -> bool {
        let membership = self.membership.lock();
        match membership.of(self.objects.location()) {
            Some(archive) => archive.is_open,
            None => self.store.files.lock().archive_only_bytes() == 0,
        }
    }

    /// Whether this volume has ever tried to write to this archive.
    pub fn was_in_use(&self) -> bool {
        self.membership.lock().of(self.objects.location()).is_some()
    }

    /// Becomes the chain's writer, unless another volume has continued the store. It does nothing once it has succeeded.
    pub async fn join(&self) -> Result<(), ArchiveError> {
        let mut chain = self.chain.lock().await;
        if chain.is_some() {
            return Ok(());
        }
        let asked_ms = self.store.clock.now_ms();
        let joined = async {
            check_conditional_writes(&*self.objects).await?;
            let fence = put_fence(&*self.objects, |tip| self.fence_after(tip), |_| false).await?;
            self.change_membership(|archive| {
                archive.writers = vec![self.writer];
                archive.is_open = true;
            })?;
            Ok(chain.insert(ChainWriter::after(fence)).tip)
        };
        let joined = joined.await;
        self.note_outcome(joined, asked_ms)
    }

    fn fence_after(&self, tip: Option<&Tip>) -> Result<LinkHeader, ArchiveError> {
        let store = self.store.id;
        let end_at_start = self.with_state(|archive| archive.end_at_start);
        let mut membership = self.membership.lock();
        let contents = match tip {
            Some(tip) if tip.header.store == store => {
                let is_ours = membership.has_writer(tip.header.writer)
                    && tip.contents.log_end <= end_at_start;
                is_ours.then_some(tip.contents).ok_or(ArchiveError::Behind)?
            }
            // Another store has taken this one's place, in an archive that this volume was writing to.
            Some(_)
                if membership
                    .of(self.objects.location())
                    .is_some_and(|archive| archive.is_open) =>
            {
                return Err(ArchiveError::Behind);
            }
            Some(tip) if Some(tip.header.store.0) != self.options.replaces => {
                return Err(ArchiveError::OtherStore(tip.header.store.0));
            }
            _ => match membership
                .latest()
                .filter(|_| self.store.files.lock().archive_only_bytes() > 0)
            {
                Some(earlier) => {
                    return Err(ArchiveError::RecordsElsewhere(earlier.location.clone()));
                }
                None => ChainContents::default(),
            },
        };
        membership.add_writer(self.objects.location(), self.writer);
        self.store.run_blocking(|| membership.write(&*self.store.disk))?;
        let ts = self.store.clock.now_ms();
        Ok(LinkHeader {
            kind: LinkKind::Fence,
            writer: self.writer,
            store,
            owner: self.options.owner,
            ts,
            is_closed: false,
            contents: Some(contents),
        })
    }

    fn change_membership(
        &self,
        change: impl FnOnce(&mut StoredArchiveUse),
    ) -> Result<(), StorageError> {
        let mut membership = self.membership.lock();
        change(membership.use_archive(self.objects.location()));
        self.store.run_blocking(|| membership.write(&*self.store.disk))
    }

    /// Looks whether the engine has been superseded. It writes nothing, unless a link is in doubt.
    pub async fn check(&self) -> Result<(), ArchiveError> {
        self.with_chain(async |chain| chain.check(&*self.objects).await).await
    }

    /// Says that whoever could start a successor has not done so, as of now.
    pub fn note_contact(&self) {
        let now_ms = self.store.clock.now_ms();
        self.with_state(|archive| {
            archive.writes_until_ms =
                archive.writes_until_ms.map(|until_ms| until_ms.max(now_ms + WRITE_LEASE_MS));
        });
    }

    /// Ships all that is left, and then says in the chain that nothing was. The store must be closed.
    pub async fn close(&self) -> Result<(), ArchiveError> {
        let end = self.store.lock().log.end;
        self.join().await?;
        while !self.status().is_complete || self.with_state(|archive| archive.archived < end) {
            if !self.ship_log().await? && !self.ship_checkpoint().await? {
                return Err(ArchiveError::Incomplete);
            }
        }
        self.with_chain(async |chain| {
            // After the next line, a start needs the archive. So an outage must show before it.
            chain.check(&*self.objects).await?;
            self.change_membership(|archive| archive.is_open = false)?;
            chain.prepare(LinkKind::Stop, chain.tip.contents, self.store.clock.now_ms(), b"\n");
            chain.send(&*self.objects).await
        })
        .await
    }

    pub fn status(&self) -> ArchiveStatus {
        let StoredMembership { term, failover_ts, .. } = self.membership.lock().0;
        let archive_only_bytes = self.store.files.lock().archive_only_bytes();
        let synced = self.store.lock().log.synced;
        self.with_state(|archive| ArchiveStatus {
            is_complete: archive.has_caught_up && !archive.has_lost_objects,
            lag_ms: archive.lag_ms(),
            lag_bytes: synced.since(archive.archived),
            archive_only_bytes,
            healed_pieces: self.store.reader.healed_pieces(),
            failure: archive.failure.clone(),
            term,
            failover_ts,
        })
    }

    /// Runs `work` as the chain's writer, once any link that was in doubt is settled.
    pub(crate) async fn with_chain<T>(
        &self,
        work: impl AsyncFnOnce(&mut ChainWriter) -> Result<T, ArchiveError>,
    ) -> Result<T, ArchiveError> {
        self.join().await?;
        let mut chain = self.chain.lock().await;
        let chain = chain.as_mut().ok_or(ArchiveError::Incomplete)?;
        let asked_ms = self.store.clock.now_ms();
        let answers_before = chain.answers;
        let worked = async {
            chain.send(&*self.objects).await?;
            work(chain).await
        };
        let outcome = worked.await;
        // Work that made no request says nothing of the archive.
        if outcome.is_ok() && chain.answers == answers_before {
            return outcome;
        }
        self.note_outcome(outcome.as_ref().map(|_| chain.tip).map_err(Clone::clone), asked_ms)?;
        outcome
    }

    /// Tells the store what a request that was made at `asked_ms` has shown.
    fn note_outcome(
        &self,
        outcome: Result<Tip, ArchiveError>,
        asked_ms: u64,
    ) -> Result<(), ArchiveError> {
        let tip = outcome.inspect_err(|error| self.note_failure(error))?;
        self.with_state(|archive| {
            archive.failure = None;
            if self.options.may_be_replaced {
                archive.writes_until_ms =
                    archive.writes_until_ms.max(Some(asked_ms + WRITE_LEASE_MS));
            }
        });
        if tip.contents.base.is_some() {
            let archived = tip.contents.log_end;
            // Readers first: whoever gets an acknowledgement must find the record there.
            self.store.lock().publish_archived(archived);
            self.store
                .is_catching_up
                .store(self.with_state(|archive| !archive.has_caught_up), Relaxed);
            self.store.progress.send_if_modified(|progress| {
                std::mem::replace(&mut progress.archived, archived) != archived
            });
        }
        Ok(())
    }

    pub(crate) fn note_failure(&self, error: &ArchiveError) {
        self.with_state(|archive| archive.failure = Some(error.clone()));
        if let ArchiveError::Behind = error {
            // From here on, no request is acknowledged and none is taken.
            self.store.fail(&StorageError::Superseded);
        }
    }

    #[expect(
        clippy::expect_used,
        reason = "making an archiver sets the state, and nothing unsets it"
    )]
    pub(crate) fn with_state<T>(&self, change: impl FnOnce(&mut ArchiveState) -> T) -> T {
        change(self.store.lock().archive.as_mut().expect("the archive's state"))
    }
}
