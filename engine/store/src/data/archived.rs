//! Reading pieces of data files from the archive: those that are not on the volume, and those that
//! are damaged there.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use topics_protocol::Seq;

use super::extent::Extent;
use super::files::DataFile;
use super::reader::{DataReader, unreadable};
use crate::archive::Objects;
use crate::core::StorageError;
use crate::format::{Piece, Placement, Span, share};
use crate::platform::{DiskFile, run_blocking};

/// How far a sequential reader's next pages are fetched ahead of it.
const READ_AHEAD_BYTES: u64 = 12 << 20;
const READ_AHEAD_EXTENTS: usize = 12;

impl DataReader {
    pub fn use_archive(&self, objects: Arc<dyn Objects>) {
        let _ = self.archive.set(objects);
    }

    pub fn healed_pieces(&self) -> u64 {
        self.healed_pieces.load(Relaxed)
    }

    /// Reads a piece from wherever there is a sound copy of it.
    pub fn read(&self, extent: &Extent, span: Span, piece: Piece) -> Result<Bytes, StorageError> {
        let read = self.read_any_copy(extent, span, piece);
        if let Err(StorageError::Corrupt { .. }) = read {
            self.note_damage(extent);
        }
        read
    }

    fn read_any_copy(
        &self,
        extent: &Extent,
        span: Span,
        piece: Piece,
    ) -> Result<Bytes, StorageError> {
        let Some(objects) = self.archive.get() else { return self.read_local(extent, span, piece) };
        let file = &extent.file;
        let local_damage =
            match file.is_local.load(Relaxed).then(|| self.read_local(extent, span, piece)) {
                Some(Err(damage @ StorageError::Corrupt { .. })) => Some(damage),
                Some(outcome) => return outcome,
                None => None,
            };
        let mut bytes = vec![0; piece.length as usize];
        let read = run_blocking(&*self.disk, || {
            objects.read_now(&file.object_name(), file.size_bytes(), piece.offset, &mut bytes)
        });
        // The file may have been offloaded while it was being read.
        let local_damage = local_damage.filter(|_| file.is_local.load(Relaxed));
        let problem = match read {
            Ok(()) if crc_fast::crc32_iscsi(&bytes) == piece.checksum => {
                if let Some(damage) = local_damage {
                    self.heal(file, piece, &bytes, &damage);
                }
                return Ok(bytes.into());
            }
            Ok(()) => "its copy in the archive is damaged",
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                "the archive does not have it"
            }
            Err(error) => {
                let message = format!(
                    "seqs {} to {} must be read from the archive: {error}",
                    span.first_seq, span.last_seq
                );
                return Err(StorageError::ArchiveUnavailable(message));
            }
        };
        Err(local_damage.unwrap_or_else(|| unreadable(extent, span, problem)))
    }

    /// Writes the right bytes over the wrong ones. If that fails, the archive is asked again next time.
    fn heal(&self, file: &DataFile, piece: Piece, bytes: &[u8], damage: &StorageError) {
        let write = || -> io::Result<()> {
            let handle = self.disk.open(&file.name())?;
            handle.write_at(piece.offset, bytes)?;
            handle.sync()
        };
        if run_blocking(&*self.disk, write).is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            // The whole file is fetched again in the background.
            file.is_local.store(false, Relaxed);
        }
        self.healed_pieces.fetch_add(1, Relaxed);
        tracing::warn!(%damage, "a damaged piece was read from the archive, and put back");
    }

    /// Has the archive begin to send what a reader who goes on from `cursor` will need.
    pub fn read_ahead<'a>(&self, extents: impl Iterator<Item = &'a Arc<Extent>>, cursor: Seq) {
        let Some(objects) = self.archive.get() else { return };
        let mut left_bytes = READ_AHEAD_BYTES;
        for extent in extents.take(READ_AHEAD_EXTENTS) {
            let Placement { span, size_bytes, index } = extent.placement;
            let end = index.offset + u64::from(index.length);
            // Records are taken to be of one size, which is near enough to find the place.
            let passed = share(
                size_bytes,
                cursor.since(span.first_seq),
                span.last_seq.since(span.first_seq.previous()),
            );
            let start = end.saturating_sub(size_bytes) + passed;
            let ahead = start..end.min(start + left_bytes);
            left_bytes -= ahead.end.saturating_sub(ahead.start);
            if !extent.file.is_local.load(Relaxed) {
                let name = extent.file.object_name();
                if cursor < span.first_seq {
                    objects.prefetch(&name, extent.file.size_bytes(), index.offset..end);
                }
                objects.prefetch(&name, extent.file.size_bytes(), ahead);
            }
            if left_bytes == 0 {
                break;
            }
        }
    }
}

/// A data file that is read from the archive, from start to end.
pub(crate) struct ArchivedFile {
    pub objects: Arc<dyn Objects>,
    pub name: String,
    pub size_bytes: u64,
}

impl DiskFile for ArchivedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size_bytes)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.objects.prefetch(
            &self.name,
            self.size_bytes,
            offset..self.size_bytes.min(offset + READ_AHEAD_BYTES),
        );
        self.objects.read_now(&self.name, self.size_bytes, offset, buffer)
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
