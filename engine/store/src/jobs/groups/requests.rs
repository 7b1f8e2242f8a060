//! Making, moving and forgetting groups. Their workers' requests are a queue's.

use topics_protocol::{GroupConfig, Seq, Start, TopicType, Window};

use crate::core::{State, StateGuard, Store, Ticket};
use crate::format::{GroupChange, Op, OwnedItem, StoredConfig, TopicId};
use crate::jobs::error::GroupError;
use crate::limits::{Creator, OfCallers};
use crate::log::Urgency;
use crate::topic::{ConfigureError, Gap, Topic};

impl State {
    /// The topic, if it is one that can have groups.
    pub(crate) fn log_for_groups(&self, name: &str) -> Result<&Topic, GroupError> {
        let topic = self.visible(name).ok_or(GroupError::TopicNotFound)?;
        match topic.config.kind {
            TopicType::Queue => Err(GroupError::OnQueue),
            TopicType::Events => Err(ConfigureError::NotForEvents("groups").into()),
            _ => Ok(topic),
        }
    }

    fn group_ops<'a>(
        &self,
        (topic, group): (TopicId, &'a str),
        changes: impl IntoIterator<Item = GroupChange>,
    ) -> Vec<Op<'a>> {
        let head = self.catalog.get(topic).map_or(Seq::ZERO, |topic| topic.marks.head);
        changes.into_iter().map(|change| Op::Group { topic, head, group, change }).collect()
    }

    fn change_group(&mut self, group: (TopicId, &str), change: GroupChange, urgency: Urgency) {
        self.log_and_apply(&self.group_ops(group, [change]), urgency);
    }
}

struct NewGroup<'a> {
    config: GroupConfig,
    cursor: Seq,
    /// Whether the caller named that place by a seq or a time, and not as one end of the topic.
    is_exact: bool,
    creator: &'a Creator,
}

impl NewGroup<'_> {
    /// Its cursor, and the gap that it is counted as having lost. A group that is made after a
    /// recovery may be a lost one coming back. So it starts before the recovery's gap, unless that
    /// would give it records which it did not ask for.
    fn place(&self, state: &State, topic: TopicId) -> (Seq, Option<Gap>) {
        let returning = || {
            let (unknown_head, _) = state.catalog.deleted.unknown_heads?;
            let topic = state.catalog.get(topic).filter(|_| !self.creator.knows_it_is_new)?;
            let gap = topic.recovery_gap(unknown_head)?;
            let before = gap.gap_from.previous();
            let may_go_back = !self.is_exact && topic.skip_dead(before) >= self.cursor;
            let cursor = if may_go_back { self.cursor.min(before) } else { self.cursor };
            (cursor < gap.gap_to).then_some((cursor, Some(gap)))
        };
        returning().unwrap_or((self.cursor, None))
    }
}

fn check_issued(topic: &Topic, seq: Seq) -> Result<Seq, GroupError> {
    let head = topic.visible_head();
    if seq <= head { Ok(seq) } else { Err(GroupError::AboveHead { seq, head }) }
}

impl Store {
    /// Creates a group at `start`, or replaces its config and leaves it where it is. Says whether
    /// it is new.
    pub fn put_group(
        &self,
        name: &str,
        group: &str,
        config: GroupConfig,
        start: Start,
    ) -> Result<(bool, Ticket), GroupError> {
        self.put_group_by(Creator::UNKNOWN, name, group, config, start)
    }

    /// As [`Self::put_group`], for a caller that is known.
    pub fn put_group_by(
        &self,
        creator: &Creator,
        name: &str,
        group: &str,
        config: GroupConfig,
        start: Start,
    ) -> Result<(bool, Ticket), GroupError> {
        let (mut state, cursor) = self.lock_at(name, start)?;
        let topic = state.log_for_groups(name)?;
        state.check_changeable(name)?;
        let dead_letter = config.dead_letter.as_ref().and_then(|name| state.catalog.named(name));
        if dead_letter.is_some_and(Topic::is_ephemeral) {
            return Err(ConfigureError::EphemeralDeadLetter.into());
        }
        let id = topic.id;
        let differs = topic.groups.get(group).map(|it| *it.config != config);
        match differs {
            None => {
                let cursor = check_issued(topic, cursor)?;
                let is_exact = matches!(start, Start::Above(_) | Start::At(_));
                let new = NewGroup { config, cursor, is_exact, creator };
                self.create_group(&mut state, (id, group), new)?;
            }
            Some(true) => {
                let configure = GroupChange::Configure(StoredConfig(config.into()));
                state.change_group((id, group), configure, Urgency::Now);
            }
            Some(false) => {}
        }
        Ok((differs.is_none(), self.ticket_for(&mut state, name)))
    }

    /// Marks the group as seen, moves it up to `reader_cursor` if `commit`, and returns the cursor to read
    /// from. A missing one is made at the earliest record, or at `reader_cursor` if its reader is further back than that.
    pub fn use_group(
        &self,
        name: &str,
        group: &str,
        reader_cursor: Seq,
        commit: bool,
    ) -> Result<(Seq, Ticket), GroupError> {
        self.use_group_by(Creator::UNKNOWN, name, group, reader_cursor, commit)
    }

    /// As [`Self::use_group`], for a caller that is known.
    pub fn use_group_by(
        &self,
        creator: &Creator,
        name: &str,
        group: &str,
        reader_cursor: Seq,
        commit: bool,
    ) -> Result<(Seq, Ticket), GroupError> {
        let (mut state, earliest) = self.lock_at(name, Start::Earliest)?;
        let topic = state.log_for_groups(name)?;
        let id = topic.id;
        let is_new = topic.groups.get(group).is_none();
        let urgency = Urgency::of(topic.config.durability);
        let origin = topic.marks.origin;
        if commit {
            check_issued(topic, reader_cursor)?;
            state.check_changeable(name)?;
        }
        if is_new {
            let is_exact = reader_cursor > Seq::ZERO;
            let cursor = if is_exact { reader_cursor.min(earliest) } else { earliest };
            let new = NewGroup { config: GroupConfig::default(), cursor, is_exact, creator };
            self.create_group(&mut state, (id, group), new)?;
        }
        let now_ms = self.clock.now_ms();
        let see = |state: &mut State| {
            let seen = state.catalog.update(id, |topic| {
                topic.with_group(group, |_, group| {
                    group.last_seen_ts = Some(now_ms);
                    group.cursor()
                })
            });
            seen.flatten().unwrap_or_default()
        };
        if see(&mut state) < reader_cursor && commit {
            state.change_group((id, group), GroupChange::Commit(reader_cursor), urgency);
        }
        // A commit that changes nothing may repeat one that is not yet synced.
        let waits = is_new || commit && urgency == Urgency::Now;
        // A reader that was on a deleted topic of this name is told, whoever has made the group anew.
        let cursor = if reader_cursor > Seq::ZERO && reader_cursor < origin {
            reader_cursor
        } else {
            reader_cursor.max(see(&mut state))
        };
        Ok((cursor, if waits { self.ticket_for(&mut state, name) } else { Ticket::DUE }))
    }

    /// Moves the cursor anywhere, and forgets what was pending.
    pub fn seek_group(&self, name: &str, group: &str, start: Start) -> Result<Ticket, GroupError> {
        let (mut state, cursor) = self.lock_at(name, start)?;
        let topic = state.log_for_groups(name)?;
        topic.groups.get(group).ok_or_else(|| GroupError::NotFound(group.into()))?;
        state.check_changeable(name)?;
        let id = topic.id;
        let cursor = check_issued(topic, cursor)?;
        state.change_group((id, group), GroupChange::Seek(cursor), Urgency::Now);
        Ok(self.ticket_for(&mut state, name))
    }

    /// Says whether there was one.
    pub fn delete_group(&self, name: &str, group: &str) -> Result<(bool, Ticket), GroupError> {
        let mut state = self.lock();
        state.check_changeable(name)?;
        let topic = state.log_for_groups(name)?;
        let id = topic.id;
        let exists = topic.groups.get(group).is_some();
        if exists {
            state.change_group((id, group), GroupChange::Delete, Urgency::Now);
        }
        Ok((exists, self.ticket_for(&mut state, name)))
    }

    /// Synced in every class: a group that a crash forgot would start over without a tombstone.
    fn create_group(
        &self,
        state: &mut State,
        (topic, group): (TopicId, &str),
        new: NewGroup<'_>,
    ) -> Result<(), GroupError> {
        // Readers can make groups, and must not keep a manifest from having its own.
        if !new.config.declared {
            let fits = self.check_caller_share(state, new.creator, OfCallers::Groups, 1);
            fits.map_err(|refusal| GroupError::TooMany { max: refusal.max })?;
        }
        let (cursor, lost) = new.place(state, topic);
        let configure = GroupChange::Configure(StoredConfig(new.config.into()));
        let changes = [configure, GroupChange::Seek(cursor)].into_iter();
        let mut ops = state.group_ops(
            (topic, group),
            changes.chain(lost.map(|gap| GroupChange::CountLoss(gap.into()))),
        );
        ops.extend(new.creator.owning(OwnedItem::Group(topic, group.into())));
        state.log_and_apply(&ops, Urgency::Now);
        Ok(())
    }

    /// Locks the state for a change, and returns the cursor that `start` stands for.
    fn lock_at(&self, name: &str, start: Start) -> Result<(StateGuard<'_>, Seq), GroupError> {
        let given = match start {
            Start::Above(seq) => Some(seq),
            Start::At(ts) => {
                let mut window = Window::default();
                window.from_ts = Some(ts);
                self.bounds(name, window)?.cursor
            }
            _ => None,
        };
        let state = self.lock_after_eviction(name, self.clock.now_ms());
        state.check_writable()?;
        state.check_readable(name)?;
        let topic = state.log_for_groups(name)?;
        let cursor = match given {
            // As for any reader from 0, a deleted topic of this name does not count.
            Some(Seq::ZERO) => topic.marks.origin,
            Some(seq) => seq,
            None if start == Start::Latest => topic.visible_head(),
            None => topic.visible_floor(),
        };
        Ok((state, cursor))
    }
}
