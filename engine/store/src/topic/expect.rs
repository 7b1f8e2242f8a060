//! The condition of an append, and the conflict when it does not hold.

use serde_json::{Value, json};
use topics_protocol::{ApiError, ErrorCode, Expect, Seq, excerpt};

use super::error::{AppendError, ConfigureError};
use super::state::Topic;
use super::tags::TagSearch;
use crate::core::{State, StateGuard, StorageError, Store, Ticket};

/// A condition did not hold, and nothing was done. It may not be told until `ticket` is due, since it
/// tells of changes that a crash could otherwise take back.
#[derive(Debug, thiserror::Error)]
#[error("{what}, so nothing was done")]
#[non_exhaustive]
pub struct Conflict {
    what: String,
    /// How things really stand.
    pub detail: Value,
    pub ticket: Ticket,
}

impl Conflict {
    pub(crate) fn new(what: String, detail: Value, ticket: Ticket) -> Box<Self> {
        Conflict { what, detail, ticket }.into()
    }
}

impl From<Box<Conflict>> for ApiError {
    fn from(conflict: Box<Conflict>) -> Self {
        ApiError::new(ErrorCode::Conflict, conflict.to_string()).with_detail(conflict.detail)
    }
}

impl State {
    /// What has to be read before a condition can be checked, if anything.
    pub(crate) fn search_for(&mut self, name: &str, expect: &Expect) -> Option<Box<TagSearch>> {
        let Expect::Newest(tag, _) = expect else { return None };
        let id = self.catalog.named(name).filter(|topic| !topic.is_events())?.id;
        self.catalog.update(id, |topic| topic.newest_with(tag).err())?
    }
}

impl Store {
    /// Locks the state, with the named topic within its limits, and with each of these conditions ready to
    /// be checked without the disk.
    pub(crate) fn lock_knowing<'a>(
        &self,
        name: &str,
        conditions: impl Iterator<Item = (&'a str, &'a Expect)> + Clone,
        now_ms: u64,
    ) -> Result<StateGuard<'_>, StorageError> {
        loop {
            let mut state = self.lock_after_eviction(name, now_ms);
            let search =
                conditions.clone().find_map(|(topic, expect)| state.search_for(topic, expect));
            let Some(search) = search else { return Ok(state) };
            drop(state);
            self.search_tag(*search)?;
        }
    }

    /// The lock must be from [`Self::lock_knowing`]. A topic that does not exist has nothing in it.
    pub(crate) fn check_expected(
        &self,
        state: &mut State,
        name: &str,
        expect: &Expect,
    ) -> Result<(), AppendError> {
        let topic = state.catalog.named(name);
        let visible_at = topic.and_then(Topic::pending_until);
        let (what, detail) = match expect {
            Expect::Head(expected) => match topic.map_or(Seq::ZERO, |topic| topic.marks.head) {
                head if head == *expected => return Ok(()),
                head => (
                    format!("the head of {name} is {head}, not {expected}"),
                    json!({"topic": name, "head_seq": head}),
                ),
            },
            Expect::Newest(tag, expected) if !topic.is_some_and(Topic::is_events) => {
                let newest = topic
                    .map(|topic| topic.id)
                    .and_then(|id| state.catalog.update(id, |topic| topic.newest_with(tag).ok()));
                assert!(newest != Some(None), "a tag is looked up before it is expected");
                match newest.flatten().unwrap_or_default() {
                    newest if newest == *expected => return Ok(()),
                    newest => (
                        format!(
                            "the last seq of tag {:?} in {name} is {newest}, not {expected}",
                            excerpt(tag)
                        ),
                        json!({"topic": name, "tag": tag, "last_seq": newest}),
                    ),
                }
            }
            _ => return Err(ConfigureError::NotForEvents("expect with a tag").into()),
        };
        // A topic that was made a moment ago has a head that rests on its creation.
        let is_hidden = state.visible(name).is_none();
        let ticket =
            if is_hidden { self.ticket_for(state, name) } else { self.ticket_at(visible_at) };
        Err(AppendError::Conflict(Conflict::new(what, detail, ticket)))
    }
}
