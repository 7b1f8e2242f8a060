//! Replaying a log with holes in it. Later ops say how far a topic had come, and so what a hole
//! held. Where none does, the topic jumps past any seq that it could have reached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use topics_protocol::{Durability, Reason};

use super::Directory;
use super::restore::jump_past_unknown;
use crate::core::{Catalog, Loaded, LoggedAt, StorageError, replay_op};
use crate::format::{Op, SeqSet, StoredConfig, StoredDeletedTopic};
use crate::log::salvage_log;

impl Directory {
    /// The topics' totals are left to be counted again.
    pub(crate) fn load_around_damage(&self) -> Result<Loaded, StorageError> {
        let mut loaded = Loaded::manifest(&*self.disk, &self.options)?;
        let now_ms = self.clock.now_ms();
        let catalog = &mut loaded.catalog;
        let mut known_after = BTreeMap::new();
        let start = (loaded.header.store, loaded.header.log_start);
        let holes = salvage_log(&*self.disk, &loaded.names, start, |mut op, holes| {
            bridge(catalog, &mut op, now_ms);
            // An op that names what was made in a hole does not apply.
            if replay_op(catalog, &op, &mut BTreeSet::new(), now_ms).is_ok() {
                let is_fsync =
                    |id| catalog.get(id).is_some_and(|it| it.config.class() == Durability::Fsync);
                match op {
                    Op::Append { topic, .. } if is_fsync(topic) => {
                        _ = known_after.insert(topic, holes)
                    }
                    Op::Reserve { topic, .. } => _ = known_after.insert(topic, holes),
                    _ => {}
                }
            }
        })?;
        // With no hole inside it, it is the log's end that is missing.
        let is_unknown = |id| holes == 0 || known_after.get(&id) != Some(&holes);
        jump_past_unknown(catalog, Reason::Corrupt, now_ms, is_unknown)?;
        Ok(loaded)
    }
}

/// Does what must have happened in a hole for `op` to follow, and fits `op` to what is left.
fn bridge(catalog: &mut Catalog, op: &mut Op<'_>, ts: u64) {
    if let Op::Append { topic, .. } = *op
        && catalog.get(topic).is_none()
    {
        // Its name went with the frame that made it, but its records need not.
        let name = &format!("recovered-{}", topic.0);
        let config = StoredConfig(Arc::default());
        let _ = catalog.apply(&Op::Create { topic, name, config, ts }, LoggedAt::default());
    }
    let missed = match *op {
        Op::Create { name, .. } => catalog.named(name).map(|old| {
            let remains =
                StoredDeletedTopic { floor: old.marks.floor, head: old.marks.head, records: 0 };
            Op::Delete { topic: old.id, remains, ts }
        }),
        _ => op.head_before().and_then(|(topic, through)| {
            let was_logged = !catalog.get(topic)?.is_ephemeral() || matches!(op, Op::Append { .. });
            was_logged.then_some(Op::Jump { topic, through, reason: Reason::Corrupt.into(), ts })
        }),
    };
    missed.iter().for_each(|missed| _ = catalog.apply(missed, LoggedAt::default()));
    if let Op::Remove { topic, seqs, .. } | Op::Finish { topic, seqs, .. } = op
        && let Some(topic) = catalog.get(*topic)
    {
        *seqs = SeqSet::of(
            seqs.iter().filter(|seq| topic.gaps.seqs_between(seq.previous(), *seq) == 0),
        );
    }
}
