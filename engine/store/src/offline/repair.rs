//! A repair changes the state in memory and writes it out as one flush, over a new log. Until that
//! manifest is in place, the directory is as it was.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use super::verify::{Report, Survey};
use super::{Directory, Progress};
use crate::core::{During, StorageError, Store};
use crate::data::Packer;
use crate::format::{DATA_FILES, Position, SEGMENTS, SET_ASIDE, TopicId, Totals};
use crate::log::{LogQueue, LogWriter, read_sync_marker};
use crate::platform::{DiskFile, Viewed};
use crate::topic::Topic;

const COPY_BYTES: u64 = 64 << 10;

impl Directory {
    /// Turns what is unreadable into `corrupt` gaps, having set its bytes aside. A sound directory is
    /// left as it is.
    pub fn repair(&self, progress: Progress<'_>) -> Result<Report, StorageError> {
        let survey = self.survey_whole(progress)?;
        if survey.report.findings.is_empty() {
            return Ok(survey.report);
        } else if survey.report.archive_only_bytes > 0 {
            let problem = "some of its records are only in its archive. Start the engine with that archive, which mends damage by itself";
            return Err(StorageError::Refused(problem.into()));
        }
        self.rebuild(survey)
    }

    pub(crate) fn rebuild(&self, survey: Survey) -> Result<Report, StorageError> {
        let Survey { loaded, mut report, log_is_damaged, damaged } = survey;
        let mut log_end =
            loaded.header.log_start.max(read_sync_marker(&*self.disk, loaded.header.store));
        for start in SEGMENTS.among(&loaded.names) {
            let name = SEGMENTS.name(start);
            let size = self.disk.open(&name).and_then(|file| file.size()).during("read", &name)?;
            log_end = log_end.max(Position(start + size));
            if log_is_damaged {
                self.set_aside(&name, (0, size))?;
            }
        }
        for (_, extent, pieces) in &damaged {
            pieces.iter().try_for_each(|it| {
                self.set_aside(&DATA_FILES.name(extent.file.number), it.place)
            })?;
        }

        // No log tells of what follows, so no file may go before the new manifest is in place.
        loaded.manifest_files.iter().for_each(|file| file.was_copied.store(true, Relaxed));
        let start = log_end.plus(1);
        let all = loaded.catalog.ids();
        let writer = LogWriter::begin(&*self.disk, loaded.header.store, start)?;
        let Directory { disk, clock, options } = self.clone();
        let store =
            loaded.into_store((disk, clock, options), (LogQueue::resume(start, start), writer))?;
        let mut packer = Packer::new(&store);
        let mut changed = BTreeSet::from_iter(all.into_iter().filter(|_| log_is_damaged));
        for (id, extent, pieces) in damaged {
            let kept = store.lock().catalog.update(id, |topic| {
                pieces
                    .iter()
                    .filter_map(|it| it.records)
                    .for_each(|span| topic.give_up(span, self.clock.now_ms()));
                (topic.live_filter(), topic.config.compression)
            });
            // Should a piece read well this time, it has still been given up.
            let is_kept = |seq| {
                !pieces
                    .iter()
                    .filter_map(|it| it.records)
                    .any(|it| (it.first_seq..=it.last_seq).contains(&seq))
            };
            let mut blocks = Vec::new();
            let mut unreadable = Vec::new();
            store.reader.check(&extent, |checked| match checked {
                Ok(block) => blocks.extend(is_kept(block.span.first_seq).then_some(block)),
                Err(piece) => unreadable
                    .extend(piece.records.filter(|it| is_kept(it.first_seq)).map(|_| piece.error)),
            })?;
            unreadable.pop().map_or(Ok(()), Err)?;
            let (live_filter, compression) = kept.unwrap_or_default();
            packer.add(id, blocks, &live_filter, compression)?;
            changed.insert(id);
        }
        packer.install()?;
        changed.into_iter().try_for_each(|id| store.recount(id))?;
        // An interrupted repair may have left some too.
        report.set_aside = self.files_set_aside()?;
        store.flush().map(|()| report)
    }

    fn files_set_aside(&self) -> Result<Vec<String>, StorageError> {
        let mut names = self.disk.list().during("list", "the data directory")?;
        names.retain(|name| name.starts_with(SET_ASIDE));
        names.sort();
        Ok(names)
    }

    /// Deletes the files that repairs have set aside, and returns their names.
    pub fn delete_set_aside(&self) -> Result<Vec<String>, StorageError> {
        let names = self.files_set_aside()?;
        names.iter().try_for_each(|name| self.disk.remove(name).during("remove", name))?;
        self.disk.sync().during("sync", "the data directory").map(|()| names)
    }

    /// Copies a part of a file to one of its own.
    fn set_aside(&self, name: &str, (offset, length): (u64, u64)) -> Result<(), StorageError> {
        let Ok(chunk) = self.disk.open(name).and_then(Viewed::leniently) else { return Ok(()) };
        let length = length.min(chunk.size_bytes.saturating_sub(offset));
        let aside = format!("{SET_ASIDE}-{}-{name}-{offset}", self.clock.now_ms());
        let file = self.disk.create(&aside).during("create", &aside)?;
        for at in (0..length).step_by(COPY_BYTES as usize) {
            let mut bytes = vec![0; COPY_BYTES.min(length - at) as usize];
            chunk.read_at(offset + at, &mut bytes).during("read", name)?;
            file.write_at(at, &bytes).during("write", &aside)?;
        }
        file.sync().during("sync", &aside)
    }
}

impl Store {
    fn recount(&self, id: TopicId) -> Result<(), StorageError> {
        let copy = self.lock().catalog.get(id).map(Topic::copy_with_blocks);
        let Some(topic) = copy.filter(|topic| !topic.is_ephemeral()) else { return Ok(()) };
        let live_filter = topic.live_filter();
        let mut live = Totals::default();
        for chunk in topic.history.chunks(live_filter.floor, topic.marks.head).iter() {
            self.reader.visit(&chunk, live_filter.floor, |block| {
                let records =
                    block.records_above(live_filter.floor).filter(|it| live_filter.keeps(it.seq));
                live = live + records.map(|it| it.span().totals).sum();
                true
            })?;
        }
        self.lock().catalog.update(id, |topic| topic.marks.live = live);
        Ok(())
    }
}
