//! A consistent copy of a directory that an engine may be using. It is what a crash would leave:
//! data files never change and the log only grows, so the engine need not take part.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;

use crate::archive::Objects;
use crate::core::{During, Loaded, Options, StorageError, list_extents, read_manifest};
use crate::data::{ArchivedFile, DataReader, Extent};
use crate::format::{MANIFEST, Position, RESTORING, SEGMENTS, StoreId, data_object_name};
use crate::log::replay_log;
use crate::platform::{Disk, DiskFile, View, Viewed, read_rest};

/// How often a flush may get in the way.
const ATTEMPTS: usize = 20;

/// The first bytes of one file.
#[non_exhaustive]
pub struct Part {
    pub name: String,
    pub size_bytes: u64,
    /// For a data file. Its name and this stand for one content.
    pub stamp: Option<u64>,
    /// Keeps it readable after the engine has removed it.
    pub file: Option<Arc<dyn DiskFile>>,
    extents: Vec<Extent>,
}

#[non_exhaustive]
pub struct Image {
    pub store: u64,
    /// The manifest and the log. All are open.
    pub state: Vec<Part>,
    pub data: Vec<Part>,
    log_start: Position,
}

fn view<'a>(parts: impl IntoIterator<Item = &'a Part>) -> View {
    let viewed = |part: &Part| {
        let file =
            Viewed { file: part.file.clone()?, size_bytes: part.size_bytes, is_lenient: false };
        Some((part.name.clone(), Arc::new(file) as Arc<dyn DiskFile>))
    };
    View(parts.into_iter().filter_map(viewed).collect())
}

/// The data files that still hold a record once the log is replayed.
fn live_files(state: &[Part]) -> Result<BTreeSet<u64>, StorageError> {
    let disk = view(state);
    let mut loaded = Loaded::manifest(&disk, &Options::for_memory(0))?;
    loaded.replay(&disk, 0)?;
    let topics = loaded.catalog.topics();
    Ok(topics.flat_map(|topic| topic.history.extents().iter()).map(|it| it.file.number).collect())
}

impl Part {
    /// Opens a data file on the volume, or else in the archive. It says whether it had to do the latter.
    pub fn open(
        &mut self,
        disk: &dyn Disk,
        archive: Option<&Arc<dyn Objects>>,
    ) -> Result<bool, StorageError> {
        let (file, is_archived): (Arc<dyn DiskFile>, _) =
            match (disk.open(&self.name), archive.zip(self.stamp)) {
                (Err(error), Some((objects, stamp))) if error.kind() == ErrorKind::NotFound => {
                    let name = data_object_name(&self.name, stamp);
                    (
                        Arc::new(ArchivedFile {
                            objects: objects.clone(),
                            name,
                            size_bytes: self.size_bytes,
                        }),
                        true,
                    )
                }
                (opened, _) => (opened.during("open", &self.name)?, false),
            };
        self.file = Some(file);
        Ok(is_archived)
    }

    /// Reads what is in use of an open data file, and fails at any damage.
    pub fn check(&self) -> Result<(), StorageError> {
        let reader = DataReader::new(Arc::new(view([self])), 0);
        let mut damage = None;
        for extent in &self.extents {
            reader.check(extent, |checked| damage = damage.take().or(checked.err()))?;
        }
        damage.map_or(Ok(()), |damage| Err(damage.error))
    }
}

impl Image {
    /// Opens the data files that `hold` picks.
    pub fn take(disk: &dyn Disk, hold: impl Fn(&Part) -> bool) -> Result<Image, StorageError> {
        Image::take_with_archive(disk, None, hold)
    }

    /// As [`Self::take`], for a directory whose data files may be only in this archive.
    pub fn take_with_archive(
        disk: &dyn Disk,
        archive: Option<&Arc<dyn Objects>>,
        hold: impl Fn(&Part) -> bool,
    ) -> Result<Image, StorageError> {
        for _ in 1..ATTEMPTS {
            match Image::try_take(disk, archive, &hold, false) {
                Err(StorageError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
                taken => return taken,
            }
        }
        // No flush explains it, but a full volume gives up dead files that its manifest still lists.
        Image::try_take(disk, archive, hold, true)
    }

    /// Fails if its log is damaged.
    pub fn check_log(&self) -> Result<(), StorageError> {
        let names = Vec::from_iter(self.state.iter().map(|part| part.name.clone()));
        replay_log(&view(&self.state), &names, (StoreId(self.store), self.log_start), |_| Ok(()))
            .map(drop)
    }

    fn try_take(
        disk: &dyn Disk,
        archive: Option<&Arc<dyn Objects>>,
        hold: impl Fn(&Part) -> bool,
        skips_dead: bool,
    ) -> Result<Image, StorageError> {
        let open = |name: &str| disk.open(name).during("open", name);
        let mut state = Vec::new();
        let mut add = |name: String| {
            let file = open(&name)?;
            let size_bytes = file.size().during("read", &name)?;
            // Or a power cut could take back what the copy holds, and its seqs be issued again.
            file.sync().during("sync", &name)?;
            state.push(Part {
                name,
                size_bytes,
                stamp: None,
                file: Some(file.clone()),
                extents: Vec::new(),
            });
            Ok::<_, StorageError>(file)
        };
        let manifest = read_rest(&*add(MANIFEST.into())?, 0).during("read", MANIFEST)?;
        let (header, files) = list_extents(&manifest)?;
        let names = disk.list().during("list", "the data directory")?;
        if names.iter().any(|name| name == RESTORING) {
            return Err(StorageError::Restoring);
        }
        // The newest is measured first: a segment is complete once a later one exists.
        let later = SEGMENTS.among(&names).into_iter().filter(|start| *start > header.log_start.0);
        later
            .rev()
            .chain([header.log_start.0])
            .try_for_each(|start| add(SEGMENTS.name(start)).map(drop))?;
        let mut data = Vec::new();
        let mut uses_archive = false;
        let live = skips_dead.then(|| live_files(&state)).transpose()?;
        for extents in files {
            let Some(file) = extents.first().map(|extent| extent.file.clone()) else { continue };
            if live.as_ref().is_some_and(|live| !live.contains(&file.number)) {
                continue;
            }
            let name = file.name();
            let size_bytes = file.size_bytes();
            let stamp = Some(file.stamp);
            let mut part = Part { name, size_bytes, stamp, file: None, extents };
            uses_archive |= hold(&part) && part.open(disk, archive)?;
            data.push(part);
        }
        if uses_archive && read_manifest(disk)? != manifest {
            // A flush may have removed that file, which then need not be in the archive.
            return Err(std::io::Error::from(ErrorKind::NotFound)).during("open", "a data file");
        }
        disk.sync().during("sync", "the data directory")?;
        Ok(Image { store: header.store.0, state, data, log_start: header.log_start })
    }
}
