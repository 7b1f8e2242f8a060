//! Reading every byte of a directory that is in use, and reporting what is damaged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Directory, Progress};
use crate::core::{Loaded, StorageError};
use crate::data::{DataReader, Extent, Unreadable};
use crate::format::{RESTORING, TopicId};

/// One damaged piece.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finding {
    /// `None` for the log, which all topics share.
    pub topic: Option<String>,
    /// It names the file, and the seqs if they are known.
    pub error: StorageError,
    /// The live records that cannot be read because of it, as far as is known.
    pub records: u64,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    pub topics: u64,
    pub checked_bytes: u64,
    /// What is only in the archive, and was not checked.
    pub archive_only_bytes: u64,
    pub findings: Vec<Finding>,
    /// After a repair: the files that hold what it and earlier ones removed.
    pub set_aside: Vec<String>,
}

/// A directory as far as it can be read, and what is wrong with it.
pub(crate) struct Survey {
    pub loaded: Loaded,
    pub report: Report,
    pub log_is_damaged: bool,
    pub damaged: Vec<(TopicId, Arc<Extent>, Vec<Unreadable>)>,
}

impl Directory {
    /// Reads and checks every byte that is in use, and changes nothing. A damaged manifest is an
    /// error, since nothing else can be read without it.
    pub fn verify(&self, progress: Progress<'_>) -> Result<Report, StorageError> {
        self.survey_whole(progress).map(|survey| survey.report)
    }

    pub(crate) fn survey_whole(&self, progress: Progress<'_>) -> Result<Survey, StorageError> {
        if self.disk.open(RESTORING).is_ok() {
            return Err(StorageError::Restoring);
        }
        self.survey(progress)
    }

    pub(crate) fn survey(&self, progress: Progress<'_>) -> Result<Survey, StorageError> {
        let mut loaded = Loaded::manifest(&*self.disk, &self.options)?;
        let mut report = Report::default();
        match loaded.replay(&*self.disk, self.clock.now_ms()) {
            Err(error @ StorageError::Corrupt { .. }) => {
                report.findings.push(Finding { topic: None, error, records: 0 });
                loaded = self.load_around_damage()?;
            }
            replayed => _ = replayed?,
        }
        let log_is_damaged = !report.findings.is_empty();
        let catalog = &loaded.catalog;
        let topics = Vec::from_iter(catalog.topics());
        let extents = topics
            .iter()
            .flat_map(|topic| topic.history.extents().iter().map(move |it| (topic, it)));
        let total_bytes =
            extents.clone().map(|(_, it)| it.placement.size_bytes).fold(0, u64::saturating_add);

        let reader = DataReader::new(self.disk.clone(), 0);
        let mut damaged = Vec::new();
        for (topic, extent) in extents {
            if !extent.file.is_local.load(Relaxed) {
                report.archive_only_bytes += extent.placement.size_bytes;
                continue;
            }
            let mut unreadable = Vec::new();
            reader.check(extent, |checked| unreadable.extend(checked.err()))?;
            report.findings.extend(unreadable.iter().map(|it| Finding {
                topic: Some(topic.name.to_string()),
                error: it.error.clone(),
                records: it.records.map_or(0, |span| topic.live_in(span)),
            }));
            report.checked_bytes += extent.placement.size_bytes;
            progress(report.checked_bytes, total_bytes);
            if !unreadable.is_empty() {
                damaged.push((topic.id, extent.clone(), unreadable));
            }
        }
        report.topics = catalog.count();
        Ok(Survey { loaded, report, log_is_damaged, damaged })
    }
}
