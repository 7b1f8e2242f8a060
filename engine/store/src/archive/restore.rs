//! Restoring a store from an archive as it was at some moment. The archive is only read.

use super::cache::download;
use super::chain::{Tip, is_fence, list_links, tip_at};
use super::error::ArchiveError;
use super::objects::Objects;
use super::takeover::fetch_state;
use crate::core::{During, StorageError};
use crate::format::DATA_FILES;
use crate::offline::Directory;

/// What [`Directory::fetch_from_archive`] found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Moment {
    /// This store was fetched, as it was at this time.
    Fetched { store: u64, ts: u64 },
    /// The archive reaches back only to this time.
    TooEarly { earliest_ms: u64 },
    /// There is no archive, or it holds no whole copy of a store yet.
    NoArchive,
}

/// The last of the links that `is_early` holds for, and how many those are. They must come before all others.
async fn split_links(
    objects: &dyn Objects,
    numbers: &[u64],
    is_early: impl Fn(&Tip) -> bool,
) -> Result<(Option<Tip>, usize), ArchiveError> {
    let mut last_early = None;
    let mut low = 0;
    let mut high = numbers.len();
    while low < high {
        let middle = low.midpoint(high);
        let tip = tip_at(objects, numbers[middle]).await?;
        if is_early(&tip) {
            last_early = Some(tip);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok((last_early, low))
}

impl Directory {
    /// Fetches the store as it was at `ts`, or as late as the archive has it. Call it between
    /// [`Self::begin_restore`] and [`Self::finish_restore`].
    pub async fn fetch_from_archive(
        &self,
        objects: &dyn Objects,
        ts: Option<u64>,
        progress: &mut (dyn FnMut(u64, u64) + Send),
    ) -> Result<Moment, ArchiveError> {
        let links = list_links(objects, None).await?;
        // Only the unbroken run of links at the end is of use. Before it lie the fences of long ago.
        let starts_run =
            |number: &&u64| number.checked_sub(1).is_none_or(|before| !links.contains_key(&before));
        let Some(&first) = links.keys().rfind(starts_run) else { return Ok(Moment::NoArchive) };
        let numbers = Vec::from_iter(
            links.range(first..).filter(|(_, link)| !is_fence(link)).map(|(number, _)| *number),
        );
        let is_cleaned_up =
            |tip: &Tip| tip.contents.base.is_none_or(|base| base.first_link < first);
        let (_, cleaned_up) = split_links(objects, &numbers, is_cleaned_up).await?;
        let whole = &numbers[cleaned_up..];
        let Some(&earliest) = whole.first() else { return Ok(Moment::NoArchive) };
        let (chosen, _) =
            split_links(objects, whole, |tip| ts.is_none_or(|ts| tip.header.ts <= ts)).await?;
        let Some(tip) = chosen else {
            return Ok(Moment::TooEarly {
                earliest_ms: tip_at(objects, earliest).await?.header.ts,
            });
        };
        if tip.header.ts > self.clock.now_ms() {
            let problem =
                "the clock is behind the archive's, and new seqs are taken from it: set it first";
            return Err(StorageError::Refused(problem.into()).into());
        }

        let disk = &*self.disk;
        let (_, files) = fetch_state(objects, disk, &tip).await?;
        let needed_bytes =
            files.values().map(|(_, size_bytes)| *size_bytes).fold(0, u64::saturating_add);
        let free_bytes = disk.space().during("measure", "the volume")?.free_bytes;
        if needed_bytes > free_bytes {
            return Err(StorageError::Full { free_bytes, needed_bytes }.into());
        }
        let mut done_bytes = 0;
        for (object, (number, size_bytes)) in files {
            progress(done_bytes, needed_bytes);
            download(objects, disk, &object, (&DATA_FILES.name(number), size_bytes)).await?;
            done_bytes += size_bytes;
        }
        Ok(Moment::Fetched { store: tip.header.store.0, ts: tip.header.ts })
    }
}
