//! The one rule by which topics and callers share each of an engine's limits.
//!
//! A holder that is alone may have all of a limit. Beyond the limit lies a reserve of one eighth, of
//! which a holder may use the less, the more it already holds. So whoever has used a limit up is
//! refused first, and is never the one to take what is left.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde_json::json;

use crate::ApiError;

/// The reserve is this part of a limit.
pub const RESERVE_PART: u64 = 8;

/// How much more may be taken by a holder that has `own` of the `used`. It is the most that keeps
/// what is used beyond `max` within an eighth of what this holder then lacks of `max`.
pub fn room(max: u64, used: u64, own: u64) -> u64 {
    // With nothing to share, the reserve adds nothing, and the division is spared.
    if own == used {
        return max.saturating_sub(used);
    }
    let [max, used, own, part] = [max, used, own, RESERVE_PART].map(u128::from);
    let in_reserve = ((part + 1) * max).saturating_sub(own + part * used) / (part + 1);
    max.saturating_sub(used).max(in_reserve) as u64
}

/// Who holds how much of one limit.
#[derive(Debug)]
pub struct Holdings<Key> {
    used: u64,
    by_holder: BTreeMap<Key, u64>,
}

impl<Key> Default for Holdings<Key> {
    fn default() -> Self {
        Holdings { used: 0, by_holder: BTreeMap::new() }
    }
}

impl<Key: Ord + Clone> Holdings<Key> {
    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn of<Name: Ord + ?Sized>(&self, holder: &Name) -> u64
    where
        Key: Borrow<Name>,
    {
        self.by_holder.get(holder).copied().unwrap_or(0)
    }

    pub fn room(&self, holder: &Key, max: u64) -> u64 {
        room(max, self.used, self.of(holder))
    }

    pub fn largest(&self) -> Option<(&Key, u64)> {
        self.by_holder.iter().map(|(holder, held)| (holder, *held)).max_by_key(|(_, held)| *held)
    }

    /// Notes that a holder now has `new` where it had `old`.
    pub fn exchange(&mut self, holder: &Key, old: u64, new: u64) {
        if old == new {
            return;
        }
        self.used = self.used + new - old;
        match self.by_holder.get_mut(holder) {
            Some(held) if *held + new == old => _ = self.by_holder.remove(holder),
            Some(held) => *held = *held + new - old,
            None => _ = self.by_holder.insert(holder.clone(), new),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Holder {
    Topic(Arc<str>),
    /// As in "key 2" or "service account shop/billing".
    Caller(Arc<str>),
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Holder::Topic(name) => write!(formatter, "topic {name:?}"),
            Holder::Caller(name) => formatter.write_str(name),
        }
    }
}

/// One limit at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    pub limit: &'static str,
    /// Zero if the limit is lifted.
    pub max: u64,
    pub used: u64,
    /// Who holds most of it, and how much, if they have a name.
    pub largest: Option<(Holder, u64)>,
}

impl Usage {
    pub fn new(limit: &'static str, max: u64, used: u64, largest: Option<(Holder, u64)>) -> Self {
        Usage { limit, max, used, largest }
    }

    /// Adds to a refusal who holds the limit. A topic that the caller may not know of stays unnamed.
    pub fn explain(&self, mut error: ApiError, may_know: impl Fn(&str) -> bool) -> ApiError {
        let Some((holder, held)) = &self.largest else { return error };
        let holder = match holder {
            Holder::Topic(name) if !may_know(name) => "a topic that is not yours".to_owned(),
            holder => holder.to_string(),
        };
        error.message =
            format!("{}; {holder} holds {held} of the {} in use", error.message, self.used);
        let detail = error.detail.get_or_insert_with(|| json!({}));
        detail["holder"] = json!(holder);
        detail["held"] = json!(held);
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_gets_all_of_a_limit_and_each_later_one_a_ninth_of_what_is_left() {
        let mut holdings = Holdings::default();
        let taken = ["a", "b", "c", "a", "b"].map(|holder| {
            let before = holdings.of(&holder);
            while holdings.room(&holder, 8100) > 0 {
                holdings.exchange(&holder, 0, 1);
            }
            holdings.of(&holder) - before
        });
        assert_eq!(taken, [8100, 900, 100, 0, 0]);
        assert_eq!((holdings.largest(), room(8100, 8100, 0)), (Some((&"a", 8100)), 900));
        holdings.exchange(&"a", 8100, 0);
        assert_eq!((holdings.used(), holdings.largest()), (1000, Some((&"b", 900))));
        assert_eq!(room(u64::MAX, 1, 1), u64::MAX - 1);
    }
}
