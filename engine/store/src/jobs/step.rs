//! A *step*: an ack or a commit together with the appends that are its outputs. They share one frame, so a
//! worker that is killed at any point has either done all of it, or gets its input again.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use topics_protocol::Seq;

use super::error::{GroupError, QueueError};
use crate::core::{State, StateGuard, Store, Ticket};
use crate::format::{GroupChange, Op, Totals};
use crate::limits::OfCallers;
use crate::log::Urgency;
use crate::topic::{Append, AppendError, AppendIdentity, Conflict, Frame, Safety, Staged};

/// An append that is part of a step. Its idempotency key is not used.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Output<'a> {
    pub topic: &'a str,
    pub append: Append<'a>,
}

impl<'a> Output<'a> {
    pub fn new(topic: &'a str, append: Append<'a>) -> Self {
        Output { topic, append }
    }

    fn failed(&self, error: impl Into<AppendError>) -> QueueError {
        QueueError::Output { topic: self.topic.into(), error: error.into() }
    }
}

/// The first and the last seq of each output. When a step is sent again after a restart, those of an
/// `ephemeral` topic are no longer known.
pub type Written = Vec<Option<(Seq, Seq)>>;

fn topics<'a>(source: &'a str, outputs: &'a [Output<'_>]) -> impl Iterator<Item = &'a str> + Clone {
    outputs.iter().map(|output| output.topic).chain([source])
}

impl Store {
    /// Commits a group up to `seq` and appends the outputs, all or none. It is a conflict if the cursor is not
    /// `expect_cursor` or, without that, if the group has already come as far as `seq`.
    pub fn commit_with(
        &self,
        name: &str,
        group: &str,
        (expect_cursor, seq): (Option<Seq>, Seq),
        outputs: &[Output<'_>],
    ) -> Result<(Written, Ticket), QueueError> {
        let now_ms = self.clock.now_ms();
        let mut state = self.lock_for_step(name, outputs, now_ms)?;
        state.check_readable(name)?;
        state.check_changeable(name)?;
        if let Some(earlier) = self.earlier_step(&mut state, name, outputs)? {
            return Ok(earlier);
        }
        let topic = state.log_for_groups(name)?;
        let (id, head) = (topic.id, topic.marks.head);
        if seq > topic.visible_head() {
            return Err(GroupError::AboveHead { seq, head: topic.visible_head() }.into());
        }
        let cursor =
            state.catalog.update(id, |topic| topic.with_group(group, |_, group| group.cursor()));
        let cursor = cursor.flatten().ok_or_else(|| GroupError::NotFound(group.into()))?;
        if expect_cursor.map_or(seq == cursor, |expected| expected != cursor) || seq < cursor {
            let what = format!("the cursor of group {group:?} is {cursor}");
            return Err(self.step_conflict(
                &mut state,
                name,
                outputs,
                what,
                json!({"cursor": cursor}),
            ));
        }
        let commit = Op::Group { topic: id, head, group, change: GroupChange::Commit(seq) };
        self.take_step(&mut state, name, (commit, Totals::default()), outputs, now_ms)
    }

    pub(crate) fn lock_for_step(
        &self,
        source: &str,
        outputs: &[Output<'_>],
        now_ms: u64,
    ) -> Result<StateGuard<'_>, QueueError> {
        for Output { topic, append } in outputs {
            drop(match append.expect {
                Some(_) => self.lock_after_eviction(topic, now_ms),
                None => self.lock_for_append(topic, now_ms),
            });
        }
        let conditions =
            outputs.iter().filter_map(|output| Some((output.topic, output.append.expect?)));
        Ok(self.lock_knowing(source, conditions, now_ms)?)
    }

    /// Due once nothing can take back what has happened so far to any of the step's topics.
    fn ticket_for_all(&self, state: &mut State, source: &str, outputs: &[Output<'_>]) -> Ticket {
        let strictest = topics(source, outputs).find(|name| state.awaits_archive(name));
        self.ticket_for(state, strictest.unwrap_or(source))
    }

    pub(crate) fn step_conflict(
        &self,
        state: &mut State,
        source: &str,
        outputs: &[Output<'_>],
        what: String,
        detail: Value,
    ) -> QueueError {
        QueueError::Conflict(Conflict::new(
            what,
            detail,
            self.ticket_for_all(state, source, outputs),
        ))
    }

    /// The answer that an earlier try at this step got or would have got, if a sidecar has sent it again.
    pub(crate) fn earlier_step(
        &self,
        state: &mut State,
        source: &str,
        outputs: &[Output<'_>],
    ) -> Result<Option<(Written, Ticket)>, QueueError> {
        let written = Vec::from_iter(outputs.iter().map(|output| {
            let attempt = output.append.attempt?;
            state
                .catalog
                .receipts
                .find(attempt.producer, attempt.number)
                .map(|it| (it.first_seq, it.last_seq))
        }));
        if written.iter().any(Option::is_some) {
            return Ok(Some((written, self.ticket_for_all(state, source, outputs))));
        }
        for output @ Output { topic, append } in outputs {
            let checked = append
                .attempt
                .map(|attempt| self.answer_from_receipt(state, topic, attempt, append.creator));
            checked.transpose().map_err(|error| output.failed(error))?;
        }
        // Each output was checked as if it were alone, and one receipt that goes makes room for only one.
        if let [first, more @ ..] = outputs
            && first.append.attempt.is_some()
            && !more.is_empty()
        {
            self.check_caller_share(
                state,
                first.append.creator,
                OfCallers::Receipts,
                outputs.len() as u64,
            )
            .map_err(|error| first.failed(error))?;
        }
        Ok(None)
    }

    /// Checks the outputs, and logs them with the op that settles. `freed` is what that takes out of its topic.
    pub(crate) fn take_step(
        &self,
        state: &mut State,
        source: &str,
        (settling, freed): (Op<'_>, Totals),
        outputs: &[Output<'_>],
        now_ms: u64,
    ) -> Result<(Written, Ticket), QueueError> {
        for (at, output @ &Output { topic, append }) in outputs.iter().enumerate() {
            let earlier = outputs[..at].iter().filter(|it| it.topic == topic);
            let frame = Frame {
                added: earlier.map(|it| it.append.batch.totals).sum(),
                freed: if topic == source { freed } else { Totals::default() },
                ..Frame::default()
            };
            state.check_readable(topic)?;
            let is_writable = state.config_for(topic, append, now_ms).map(drop);
            is_writable
                .and_then(|()| self.check_append(state, topic, append, frame, now_ms))
                .map_err(|error| output.failed(error))?;
        }

        let missing = outputs.iter().filter(|output| state.catalog.named(output.topic).is_none());
        let new_topics =
            BTreeSet::from_iter(missing.clone().map(|output| output.topic)).len() as u64;
        if let Some(first) = missing.clone().next() {
            self.check_new_topics(state, first.append.creator, new_topics)
                .map_err(|error| first.failed(error))?;
        }

        let mut staged = Vec::new();
        for output @ &Output { topic, append } in outputs {
            let batch = state.find_or_create(topic, append, now_ms).and_then(|(id, created)| {
                let identity = AppendIdentity { key: None, attempt: append.attempt, created };
                self.stage(state, id, append.batch, identity, &staged, now_ms)
            });
            staged.push(batch.ok_or_else(|| output.failed(AppendError::TopicNotFound))?);
        }
        let classes = topics(source, outputs)
            .filter_map(|name| Some(state.catalog.named(name)?.config.class()));
        let urgency = classes.map(Urgency::of).fold(Urgency::Never, Urgency::max);
        let safety = match urgency {
            _ if !outputs.is_empty()
                && topics(source, outputs).any(|name| state.awaits_archive(name)) =>
            {
                Safety::Archived
            }
            Urgency::Now => Safety::Synced,
            _ => Safety::OfItsClass,
        };
        let visible_at = self.add_staged(state, &staged, Some((settling, urgency)), safety, now_ms);
        for Append { attempt, creator, .. } in outputs.iter().map(|output| output.append) {
            attempt.zip(creator.name.as_ref()).inspect(|(attempt, owner)| {
                state.catalog.receipts.note_owner(attempt.producer, owner)
            });
        }
        let waits =
            visible_at.is_some() || safety != Safety::OfItsClass || state.awaits_archive(source);
        let ticket = if waits { self.ticket_for_all(state, source, outputs) } else { Ticket::DUE };
        Ok((
            staged
                .iter()
                .map(|&Staged { first_seq, last_seq, .. }| Some((first_seq, last_seq)))
                .collect(),
            ticket,
        ))
    }
}
