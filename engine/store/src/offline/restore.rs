//! Making a store out of a backup's files, in such a way that no seq is ever issued again.

use topics_protocol::{Reason, Seq};

use super::verify::Report;
use super::{Directory, Progress};
use crate::core::{Catalog, During, LoggedAt, StorageError, initialize, random_id};
use crate::format::{
    DATA_FILES, MANIFEST, MEMBERSHIP, Op, RESTORING, SEGMENTS, SYNC_MARKER, StoreId, TopicId,
};
use crate::topic::{Topic, seq_ceiling};

impl Catalog {
    /// The ops that move the chosen topics, and every later one, above any seq that they could have issued by now.
    pub fn jumps_past_unknown(
        &self,
        reason: Reason,
        now_ms: u64,
        is_unknown: impl Fn(&Topic) -> bool,
    ) -> Result<Vec<Op<'static>>, StorageError> {
        let floor = seq_ceiling(now_ms);
        if floor <= self.deleted.unknown_heads.map_or(Seq::ZERO, |(head, _)| head) {
            let problem = "the clock is behind that of the last restore, repair or failover, and new seqs are taken from it: set it first";
            return Err(StorageError::Refused(problem.into()));
        }
        let jumps = self.topics().filter(|topic| is_unknown(topic)).map(|topic| {
            let through =
                floor.max(topic.may_have_reached(Some(floor))).max(topic.marks.head.next());
            Op::Jump { topic: topic.id, through, reason: reason.into(), ts: now_ms }
        });
        Ok(jumps.chain([Op::HeadsUnknown { through: floor, reason: reason.into() }]).collect())
    }
}

/// Applies [`Catalog::jumps_past_unknown`] to a catalog that is about to be written out whole.
pub(crate) fn jump_past_unknown(
    catalog: &mut Catalog,
    reason: Reason,
    now_ms: u64,
    is_unknown: impl Fn(TopicId) -> bool,
) -> Result<(), StorageError> {
    let ops = catalog.jumps_past_unknown(reason, now_ms, |topic| is_unknown(topic.id))?;
    ops.iter()
        .try_for_each(|op| catalog.apply(op, LoggedAt::default()))
        .map_err(StorageError::Refused)
}

impl Directory {
    /// Whether it is without a store. An unfinished restore is none.
    pub fn is_blank(&self) -> Result<bool, StorageError> {
        Ok(!self.has(MANIFEST)? || self.is_being_restored()?)
    }

    pub fn is_being_restored(&self) -> Result<bool, StorageError> {
        self.has(RESTORING)
    }

    fn has(&self, file: &str) -> Result<bool, StorageError> {
        Ok(self.disk.list().during("list", "the data directory")?.iter().any(|name| name == file))
    }

    /// Marks the directory as unfinished, for a backup's files to be put in it. It must hold no
    /// store, apart from what an earlier restore left.
    pub fn begin_restore(&self) -> Result<(), StorageError> {
        let names = self.disk.list().during("list", "the data directory")?;
        let mut old = Vec::from_iter(names.iter().filter(|name| *name == MANIFEST).cloned());
        old.extend(SEGMENTS.among(&names).into_iter().map(|start| SEGMENTS.name(start)));
        old.extend(DATA_FILES.among(&names).into_iter().map(|number| DATA_FILES.name(number)));
        if !names.iter().any(|name| name == RESTORING) {
            if !old.is_empty() {
                return Err(StorageError::Refused(
                    "it already holds data; restore into an empty directory".into(),
                ));
            }
            self.disk.create(RESTORING).during("create", RESTORING)?;
        }
        // One that outlived its store would say that the backup's shorter log had lost its end,
        // or that its missing files are in some archive.
        old.extend(names.into_iter().filter(|name| name == SYNC_MARKER || name == MEMBERSHIP));
        old.iter().try_for_each(|name| self.disk.remove(name).during("remove", name))?;
        self.disk.sync().during("sync", "the data directory")
    }

    /// Checks the files, which must be synced, and makes a store of them in which every topic goes on
    /// above a `restored` gap. Damage leaves the restore unfinished, unless it may be repaired.
    pub fn finish_restore(
        &self,
        may_repair: bool,
        progress: Progress<'_>,
    ) -> Result<Report, StorageError> {
        let mut survey = self.survey(progress)?;
        if !may_repair && !survey.report.findings.is_empty() {
            return Ok(survey.report);
        }
        // One more millisecond, since a repair may have just used this one.
        jump_past_unknown(
            &mut survey.loaded.catalog,
            Reason::Restored,
            self.clock.now_ms() + 1,
            |_| true,
        )?;
        // Its files will reuse the numbers of those written after the backup.
        survey.loaded.header.store = StoreId(random_id()?);
        let report = self.rebuild(survey)?;
        self.disk.remove(RESTORING).during("remove", RESTORING)?;
        self.disk.sync().during("sync", "the data directory").map(|()| report)
    }

    /// Makes an empty store in the place of a lost one, so that no seq of that one is issued again.
    pub fn restore_nothing(&self) -> Result<(), StorageError> {
        self.begin_restore()?;
        initialize(&*self.disk, &[])?;
        self.finish_restore(false, &mut |_, _| {}).map(drop)
    }
}
