//! Where each op goes. A request and a replay both change the stored state through here.

use super::catalog::Catalog;
use crate::format::{Op, Position, Run, TopicId};
use crate::topic::Topic;

/// Where in the log an op was made. A replay passes the default, since all that it reads is synced.
#[derive(Clone, Copy, Default)]
pub(crate) struct LoggedAt {
    /// The end of the op's frame.
    pub end: Position,
    /// How far the log was synced at that moment.
    pub synced: Position,
}

impl Catalog {
    /// An error means that the op does not fit the state, which only a damaged log can cause.
    pub fn apply(&mut self, op: &Op<'_>, at: LoggedAt) -> Result<(), String> {
        // The log never holds an `ephemeral` topic's records, so a replay learns its head from other ops.
        if let Some((topic, head)) = op.head_before().filter(|_| !matches!(op, Op::Append { .. })) {
            self.raise_head(topic, head);
        }
        self.check_op(op)?;
        let applied = match *op {
            Op::Create { topic, name, ref config, ts } => {
                return self.create_topic(Topic::new(topic, name.into(), config.0.clone()), at, ts);
            }
            Op::Configure { topic, ref config, ts } => {
                self.configure_topic(topic, &config.0, at, ts)
            }
            Op::Delete { topic, remains, ts } => self.delete_topic(topic, remains.into(), at, ts),
            Op::NotLost { name } => {
                self.deleted.rule_out_loss(name);
                Some(())
            }
            Op::HeadsUnknown { through, reason } => {
                self.deleted.note_unknown_heads(through, reason.0)
            }
            Op::Append { topic, first_seq, ts, totals, key, encoded } => {
                let run = Run { first_seq, ts, totals, encoded };
                let block_bytes = self.block_bytes;
                self.update(topic, |topic| topic.append(run, key, block_bytes)).transpose()?
            }
            Op::Receipt(receipt) => {
                self.receipts.insert(receipt.into());
                Some(())
            }
            Op::Reserve { topic, through, .. } => {
                self.update(topic, |topic| topic.reservation.set(through, at))
            }
            Op::Jump { topic, through, reason, ts } => {
                self.update(topic, |topic| topic.jump(through, reason.0, 0, ts))
            }

            Op::Evict { topic, through, left, reason, written, ts, .. } => {
                self.make_room_in(topic, |topic| topic.evict(through, left, reason.0, written, ts))
            }
            Op::Remove { topic, ref seqs, left, ts, .. } => {
                self.delete_records(topic, seqs, left, at, ts)
            }

            Op::Finish { .. }
            | Op::Lease { .. }
            | Op::Schedule { .. }
            | Op::Due { .. }
            | Op::Fail { .. }
            | Op::Tell { .. }
            | Op::Group { .. } => self.apply_to_jobs(op),

            Op::Route(ref router) => self.put_router(router.clone().into()),
            Op::Unroute { router } => self.remove_router(router),
            Op::Forward { router, cursor, records, ref origins } => {
                self.routers.advance(router, cursor, records, origins)
            }
            Op::Trim { topic, seq, missed, ref losses, ts } => {
                self.routers.note_trim(topic, seq, losses);
                self.update(topic, |topic| topic.add_source_trim(seq, missed, ts))
            }

            Op::Watch(ref watch) => {
                self.sessions.insert(watch.clone().into());
                Some(())
            }
            Op::Unwatch { id } => self.end_session(id),
            Op::Own { ref item, ref owner } => self.set_owner(item, owner),
        };
        applied.ok_or_else(|| "an entry names something that does not exist".to_owned())
    }

    fn apply_to_jobs(&mut self, op: &Op<'_>) -> Option<()> {
        match *op {
            Op::Finish { topic, ref seqs, left, dead_letters, .. } => {
                self.make_room_in(topic, |topic| topic.finish_jobs(seqs, left, dead_letters))
            }
            Op::Lease { topic, group, ref jobs, told_through, .. } => {
                self.update_jobs(topic, group, |topic, queue| {
                    queue.set_jobs(topic, jobs, told_through)
                })
            }
            Op::Schedule { topic, head, ref seqs } => {
                self.update_jobs(topic, None, |topic, queue| queue.schedule(topic, seqs, head))
            }
            Op::Due { topic, ref seqs, .. } => {
                self.update_jobs(topic, None, |_, queue| queue.make_due(seqs))
            }
            Op::Fail { topic, group, ref seqs, ref failure } => {
                self.update_jobs(topic, group, |_, queue| {
                    queue.note_failure(seqs.iter(), failure.clone())
                })
            }
            Op::Tell { topic, group, step } => {
                self.update_jobs(topic, group, |_, queue| queue.advance_tombstone(step))
            }
            Op::Group { topic, group, ref change, .. } => self.change_group(topic, group, change),
            _ => None,
        }
    }

    /// For a change after which a topic may have room again, so that routers into it go on.
    pub fn make_room_in(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) -> Option<()> {
        self.routers.resume_into(id);
        self.update(id, change)
    }
}
