//! Deleting from the archive what no restore within its history can need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};

use super::archiver::Archiver;
use super::chain::{is_fence, list_links, read_link, tip_at};
use super::error::ArchiveError;
use super::objects::Listed;
use super::ship::{Uploads, listed_objects};
use crate::core::StorageError;
use crate::format::{ChainBase, DATA_FOLDER, ManifestDecoder};

const DELETES_AT_ONCE: usize = 16;
/// Some object stores give times in whole seconds.
const TIME_PRECISION_MS: u64 = 1000;

impl Archiver {
    /// Deletes old links and data files, and returns how many. It also notices if somebody else has
    /// deleted objects that are still needed, and has those shipped again.
    pub async fn clean(&self) -> Result<usize, ArchiveError> {
        let mut uploads = self.uploads.lock().await;
        let tip = self.with_chain(async |chain| Ok(chain.tip)).await?;
        let objects = &*self.objects;
        let links = list_links(objects, None).await?;
        let files = objects.list(DATA_FOLDER, None).await?;
        // A successor's uploads are in no checkpoint yet, and would look like garbage. If there is still
        // no successor now, then none had uploaded anything when the files were listed.
        self.check().await?;

        let present = BTreeSet::from_iter(files.iter().map(|file| file.name.clone()));
        let needed_links = tip.contents.base.map_or(0..0, |base| base.first_link..tip.number + 1);
        let lacks_links = needed_links.into_iter().any(|number| !links.contains_key(&number));
        // An earlier engine's cleaner may only now have deleted a file that nothing needs.
        let gone = uploads
            .present
            .as_mut()
            .map(|known| Vec::from_iter(known.extract_if(.., |name| !present.contains(name))));
        let lacks_files = gone.iter().flatten().any(|name| uploads.in_checkpoint.contains(name));
        if lacks_links || lacks_files {
            tracing::error!("objects have gone from the archive; shipping them again");
            *uploads = Uploads::default();
            for file in
                self.store.files.lock().all().filter(|file| !present.contains(&file.object_name()))
            {
                file.is_archived.store(false, Relaxed);
            }
            return self.ship_again().await.map(|()| 0);
        }

        let Some((base, mut needed)) = self.oldest_restorable(&links).await? else { return Ok(0) };
        needed.extend(uploads.in_checkpoint.iter().cloned());
        needed.extend(self.store.files.lock().all().map(|file| file.object_name()));
        // A file that a later checkpoint lists, and this one does not, was uploaded after this one.
        let base_ms = links.get(&base.checkpoint_link).map_or(0, |link| link.modified_ms);
        let is_old = |file: &&Listed| file.modified_ms + TIME_PRECISION_MS < base_ms;
        let old_files = files.iter().filter(is_old).filter(|file| !needed.contains(&file.name));
        // A writer that has stalled will one day try the number of the fence that follows it, and must fail.
        let old_links =
            links.range(..base.first_link).map(|(_, link)| link).filter(|link| !is_fence(link));
        let names = Vec::from_iter(old_links.chain(old_files).map(|object| object.name.clone()));
        for name in &names {
            uploads.present.as_mut().map(|present| present.remove(name));
        }
        let count = names.len();
        let delete = async |name: String| objects.delete(&name).await;
        stream::iter(names)
            .map(delete)
            .buffer_unordered(DELETES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        Ok(count)
    }

    /// The checkpoint that a restore to the start of the history would load, with its data files.
    async fn oldest_restorable(
        &self,
        links: &BTreeMap<u64, Listed>,
    ) -> Result<Option<(ChainBase, BTreeSet<String>)>, ArchiveError> {
        let cutoff_ms = self.store.clock.now_ms().saturating_sub(self.options.history_ms);
        let then = links.iter().rfind(|(_, link)| link.modified_ms <= cutoff_ms && !is_fence(link));
        let Some((&number, _)) = then else { return Ok(None) };
        let base = tip_at(&*self.objects, number).await?.contents.base;
        let Some(base) = base.filter(|base| links.contains_key(&base.checkpoint_link)) else {
            return Ok(None);
        };
        let (_, manifest) = read_link(&*self.objects, base.checkpoint_link).await?;
        let files =
            ManifestDecoder::new(&manifest).and_then(listed_objects).map_err(StorageError::from)?;
        Ok(Some((base, files.into_keys().collect())))
    }

    /// Has a new checkpoint shipped that needs none of the links before it.
    async fn ship_again(&self) -> Result<(), ArchiveError> {
        self.with_chain(async |chain| {
            chain.log_links.clear();
            chain.tip.contents.base = None;
            Ok(())
        })
        .await?;
        self.with_state(|archive| archive.has_lost_objects = true);
        self.store.lock().request_flush();
        Ok(())
    }
}
