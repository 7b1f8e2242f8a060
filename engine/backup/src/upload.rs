//! Sending a file to an object store, for backups and for the archive.

use anyhow::Result;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::task::block_in_place;
use topics_store::DiskFile;

/// One is in memory at a time. S3 takes no part under 5 MiB but the last.
const PART_BYTES: u64 = 8 << 20;

/// Copies the first bytes of a file, and shows each part to `on_part` with its offset. The object
/// appears whole or not at all.
pub(crate) async fn upload(
    objects: &dyn ObjectStore,
    path: &Path,
    (file, size_bytes): (&dyn DiskFile, u64),
    mut on_part: impl FnMut(u64, &[u8]),
) -> Result<()> {
    let mut read = |offset: u64| {
        let mut bytes = vec![0; PART_BYTES.min(size_bytes - offset) as usize];
        block_in_place(|| file.read_at(offset, &mut bytes))?;
        on_part(offset, &bytes);
        anyhow::Ok(bytes.into())
    };
    if size_bytes <= PART_BYTES {
        objects.put(path, read(0)?).await?;
        return Ok(());
    }
    let mut upload = objects.put_multipart(path).await?;
    let sent = async {
        for offset in (0..size_bytes).step_by(PART_BYTES as usize) {
            upload.put_part(read(offset)?).await?;
        }
        anyhow::Ok(upload.complete().await?)
    };
    if let Err(error) = sent.await {
        // The first error is the one that says what happened.
        let _ = upload.abort().await;
        return Err(error);
    }
    Ok(())
}
