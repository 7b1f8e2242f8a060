//! What each op does. A request and a replay both come through here.

use topics_protocol::{Reason, Seq};

use super::catalog::{Catalog, Unerased};
use crate::format::{Op, Run};
use crate::jobs::GroupChange;
use crate::limits::OwnedItem;
use crate::log::Position;
use crate::topic::{KeyedWrite, Topic};

impl Catalog {
    /// Applies an op from the frame that ends at `at`. An error means that the log and the state
    /// disagree.
    pub fn apply(&mut self, op: &Op<'_>, at: Position, synced: Position) -> Result<(), String> {
        let applied = match *op {
            Op::Append { topic, first_seq, ts, totals, key, encoded } => {
                let key = key.map(|hash| KeyedWrite { hash, first_seq, count: totals.records, ts });
                let (run, block_bytes) = (Run { first_seq, ts, totals, encoded }, self.block_bytes);
                self.update(topic, |topic| topic.append(run, key, block_bytes)).transpose()?
            }
            Op::Create { topic, name, ref config, ts } => {
                let mut topic = Topic::new(topic, name.into(), config.0.clone());
                topic.created_at = at;
                topic.continue_after(self.deleted.take(name), ts);
                return self.insert(topic);
            }
            Op::Delete { topic, remains, ts } => {
                self.note_delete(at, ts);
                self.remove(topic).map(|name| self.deleted.add(name, remains))
            }
            Op::Configure { topic, .. }
            | Op::Remove { topic, .. }
            | Op::Settle { topic, .. }
            | Op::Evict { topic, .. } => {
                if let Op::Remove { ts, .. } = *op {
                    self.note_delete(at, ts);
                }
                // Each of these may have made room.
                self.routers.resume_into(topic);
                self.update(topic, |topic| topic.apply(op, at, synced))
            }
            Op::Trim { topic, seq, ref losses, .. } => {
                self.routers.note_trim(topic, seq, losses);
                self.update(topic, |topic| topic.apply(op, at, synced))
            }
            Op::Lease { topic, head, group, ref jobs, told_through } => self
                .update(topic, |topic| {
                    topic.raise_head(head);
                    match group {
                        Some(name) => topic
                            .with_group(name, |topic, it| it.set_jobs(topic, jobs, told_through)),
                        None => topic
                            .with_jobs(None, |topic, it| it.set_jobs(topic, jobs, told_through)),
                    }
                })
                .flatten(),
            Op::Group { topic, head, group, ref change } => {
                if let GroupChange::Forget = change {
                    self.owners.forget(&OwnedItem::Group(topic, group.into()));
                }
                self.update(topic, |topic| {
                    topic.raise_head(head);
                    topic.change_group(group, change)
                })
                .flatten()
            }
            Op::Tell { topic, group, step } => {
                self.update(topic, |topic| topic.with_jobs(group, |_, it| it.tell(step))).flatten()
            }
            Op::Reserve { topic, .. } | Op::Jump { topic, .. } => {
                self.update(topic, |topic| topic.apply(op, at, synced))
            }
            _ => self.apply_beside_topics(op),
        };
        applied.ok_or_else(|| "an entry names something that does not exist".to_owned())
    }

    /// The ops that change no topic.
    fn apply_beside_topics(&mut self, op: &Op<'_>) -> Option<()> {
        match *op {
            Op::Route(ref router) => {
                self.get(router.source).and(self.get(router.dest))?;
                self.routers.put(router.clone());
            }
            Op::Unroute { router } => self.remove_router(router)?,
            Op::Forward { router, cursor, records, ref origins } => {
                let dest = self.routers.advance(router, cursor, records)?;
                self.routers.note_records(dest, origins);
            }
            Op::Watch(ref session) => self.sessions.insert(session.clone()),
            Op::Unwatch { id } => {
                let bytes = self.sessions.remove(id)?;
                self.owners.forget(&OwnedItem::Session(id, bytes));
            }
            Op::Own { ref item, ref owner } => self.owners.insert(item.clone(), owner.clone()),
            Op::Receipt(receipt) => self.receipts.insert(receipt),
            Op::NotLost { name } => self.deleted.rule_out_loss(name),
            _ => return None,
        }
        Some(())
    }

    fn note_delete(&mut self, at: Position, ts: u64) {
        self.unerased.get_or_insert(Unerased { since_ms: ts, last_at: at }).last_at = at;
    }
}

impl Topic {
    /// The ops that change one topic and nothing else.
    fn apply(&mut self, op: &Op<'_>, at: Position, synced: Position) {
        match *op {
            Op::Configure { ref config, ts, .. } => {
                // A longer window must not bring back keys that have already lapsed.
                self.keys.expire(self.config.idempotency_window_ms, ts);
                if self.is_ephemeral() && self.marks.live.records > 0 {
                    self.durable_at = at;
                }
                self.config = config.0.clone();
            }
            Op::Remove { head, ref seqs, left, .. } => {
                self.raise_head(head);
                self.remove(seqs, left);
                self.removed_at = Some(at);
            }
            Op::Settle { head, ref seqs, left, dead_letters, .. } => {
                self.raise_head(head);
                self.remove(seqs, left);
                self.queue.dead_lettered += dead_letters;
            }
            Op::Reserve { head, through, .. } => {
                self.raise_head(head);
                self.reservation.set(through, at, synced);
            }
            Op::Evict { head, through, left, reason, written, ts, .. } => {
                self.raise_head(head);
                self.evict(through, left, reason, written, ts);
            }
            Op::Jump { through, reason, ts, .. } => self.jump(through, reason, 0, ts),
            Op::Trim { seq, missed, ts, .. } => {
                self.raise_head(seq.previous());
                self.jump(seq, Reason::SourceTrim, missed, ts);
                let aged = self.gaps.age_trims(self.marks.floor);
                self.removed.add(&aged);
            }
            _ => {}
        }
    }

    /// Only a replay moves the head this way, over `ephemeral` records that the log never held.
    fn raise_head(&mut self, head: Seq) {
        self.marks.head = self.marks.head.max(head);
    }
}
