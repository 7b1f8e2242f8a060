//! Which changes are held, and what stays in force meanwhile. Nothing here does I/O.
//!
//! A change that would destroy too much is *held*: its risky parts are not applied until someone
//! approves it. Too much is over half of the records, or any record that a queue or an active group
//! has not read. Making a topic with records `ephemeral` is held too.

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use topics_crds::{APPROVE, Hold, Limit, Topic, approval_token, is_stricter};
use topics_protocol::{
    Discard, Durability, GroupState, TopicConfig, TopicState, TopicType, WouldDrop,
};

use crate::status::now_in_seconds;

pub const ACCESS_REMOVAL: &str =
    "removing spec.access would let every pod of the namespace read and write the topic";
/// A group that is not declared counts for this long after it was last seen.
const SEEN_WITHIN_MS: u64 = 86_400_000;
/// The cost moves with every write, and the status must not.
const REPRICE_AFTER: SignedDuration = SignedDuration::from_mins(5);
const MAX_NAMED_GROUPS: usize = 3;

fn turns_ephemeral(from: &TopicConfig, to: &TopicConfig) -> bool {
    to.durability == Durability::Ephemeral && from.durability != Durability::Ephemeral
}

fn starts_evicting(from: &TopicConfig, to: &TopicConfig) -> bool {
    (from.discard, to.discard) == (Discard::Reject, Discard::Old)
}

fn stops_protecting(from: &TopicConfig, to: &TopicConfig) -> bool {
    from.protect_unread && !to.protect_unread
}

/// The age at which a record goes though nobody has read it.
fn ttl_of_unread(config: &TopicConfig) -> u64 {
    if config.protect_unread { config.ttl_ceiling_ms } else { config.ttl_ms }
}

fn lowers_ceiling(from: &TopicConfig, to: &TopicConfig) -> bool {
    is_stricter(to.ttl_ceiling_ms, ttl_of_unread(from))
}

/// The parts of a change that could destroy records, such as `ttl 7d to 7s`.
pub fn risks(from: &TopicConfig, to: &TopicConfig) -> Vec<String> {
    let tightened = Limit::ALL.into_iter().filter(|it| is_stricter(it.get(to), it.get(from)));
    let mut risks =
        Vec::from_iter(tightened.map(|it| {
            format!("{} {} to {}", it.name(), it.spell(it.get(from)), it.spell(it.get(to)))
        }));
    risks.extend(starts_evicting(from, to).then(|| "discard reject to old".into()));
    risks.extend(stops_protecting(from, to).then(|| "protectUnread off".into()));
    risks.extend(
        lowers_ceiling(from, to).then(|| {
            format!("a ttl of {} for unread records", Limit::Ttl.spell(to.ttl_ceiling_ms))
        }),
    );
    risks.extend(turns_ephemeral(from, to).then(|| "durability to ephemeral".into()));
    risks
}

pub fn token(namespace: &str, name: &str, from: &TopicConfig, to: &TopicConfig) -> String {
    // A cap that stays as it is matters too, once the topic starts evicting.
    let caps = starts_evicting(from, to).then_some([to.cap_records, to.cap_bytes]);
    approval_token(&json!([namespace, name, risks(from, to), caps]))
}

/// The groups whose unread records hold a change.
pub fn active_groups(
    groups: &[GroupState],
    is_declared: impl Fn(&str) -> bool,
    now_ms: u64,
) -> Vec<&GroupState> {
    let is_recent = |at: u64| now_ms.saturating_sub(at) < SEEN_WITHIN_MS;
    groups
        .iter()
        .filter(|it| {
            it.config.declared || is_declared(&it.group) || it.last_seen_ts.is_some_and(is_recent)
        })
        .collect()
}

/// How many of the oldest records can go with no hold.
pub fn max_harmless_drop(state: &TopicState, groups: &[&GroupState]) -> u64 {
    let unread = if state.kind == TopicType::Queue {
        state.count
    } else {
        groups.iter().map(|it| it.lag).max().unwrap_or(0)
    };
    state.count.saturating_sub(unread).min(state.count / 2)
}

/// What the change would destroy, if that is enough to hold it.
pub fn cost(
    state: &TopicState,
    groups: &[&GroupState],
    to: &TopicConfig,
    dropped: &WouldDrop,
) -> Option<String> {
    let unread = groups.iter().filter_map(|it| Some((&it.group, *dropped.unread.get(&it.group)?)));
    let unread = Vec::from_iter(unread.filter(|(_, records)| *records > 0));
    // All that a queue holds is unread.
    let destroys = 2 * dropped.records > state.count
        || !unread.is_empty()
        || state.kind == TopicType::Queue && dropped.records > 0;
    let count = state.count;
    let WouldDrop { records, bytes, .. } = dropped;
    let mut parts = Vec::from_iter(
        destroys.then(|| format!("destroy {records} of {count} records ({bytes} bytes)")),
    );
    parts.extend(
        unread
            .iter()
            .take(MAX_NAMED_GROUPS)
            .map(|(group, records)| format!("{records} of them unread by group {group}")),
    );
    parts.extend(unread.get(MAX_NAMED_GROUPS).map(|_| "and by more groups".into()));
    parts.extend(
        (turns_ephemeral(&state.config, to) && count > 0)
            .then(|| format!("leave {count} records to be lost at the next restart")),
    );
    (!parts.is_empty())
        .then(|| format!("{} would {}", risks(&state.config, to).join(" and "), parts.join(", ")))
}

/// `to`, with each risky part as it was, but for the limits that have been `approved`. Those bind
/// even where the Topic asks for less, or holding its own change would veto a ceiling.
pub fn while_held(
    from: &TopicConfig,
    to: &TopicConfig,
    approved: impl Fn(Limit) -> u64,
    approved_ttl_ceiling: u64,
) -> TopicConfig {
    let mut config = to.clone();
    for limit in Limit::ALL.into_iter().filter(|it| is_stricter(it.get(to), it.get(from))) {
        let approved = Some(approved(limit)).filter(|it| is_stricter(*it, limit.get(from)));
        limit.set(&mut config, approved.unwrap_or(limit.get(from)));
    }
    if stops_protecting(from, to) || lowers_ceiling(from, to) {
        config.protect_unread = true;
        let is_lower = is_stricter(approved_ttl_ceiling, ttl_of_unread(from));
        config.ttl_ceiling_ms = if is_lower { approved_ttl_ceiling } else { ttl_of_unread(from) };
    }
    if starts_evicting(from, to) {
        config.discard = from.discard;
    }
    if turns_ephemeral(from, to) {
        config.durability = from.durability;
        config.durable = from.durable;
    }
    config
}

/// Adds the removal of the Topic's list of grants to what is held, if that waits for approval.
pub fn with_access_removal(hold: Option<Hold>, topic: &Topic) -> Option<Hold> {
    let Some(token) = topic.held_opening() else { return hold };
    Some(match hold {
        // The annotation takes a list.
        Some(hold) => Hold {
            token: format!("{},{token}", hold.token),
            cost: format!("{}, and {ACCESS_REMOVAL}", hold.cost),
            ..hold
        },
        None => Hold {
            token,
            cost: ACCESS_REMOVAL.into(),
            priced_at: now_in_seconds(),
            policies: Vec::new(),
        },
    })
}

pub fn keep_recent_price(before: Option<Hold>, new: Hold) -> Hold {
    let is_fresh = |it: &Hold| {
        it.cost == new.cost || new.priced_at.0.duration_since(it.priced_at.0).abs() < REPRICE_AFTER
    };
    before
        .filter(|it| (&it.token, &it.policies) == (&new.token, &new.policies) && is_fresh(it))
        .unwrap_or(new)
}

pub fn message(Hold { token, cost, policies, .. }: &Hold) -> String {
    let or =
        policies.first().map(|it| format!(", or approve RetentionPolicy {it}")).unwrap_or_default();
    format!("held: {cost}. Revert it, or set the Topic's annotation {APPROVE}: {token}{or}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn config(fields: Value) -> TopicConfig {
        from_value(fields).unwrap()
    }

    #[test]
    fn a_change_is_held_for_over_half_for_an_unread_record_of_a_live_group_and_for_ephemeral() {
        let mut state = TopicState::default();
        state.count = 10;
        let groups =
            [("declared", None), ("recent", Some(2)), ("gone", Some(1))].map(|(name, seen)| {
                let mut group = GroupState::default();
                group.group = name.into();
                group.last_seen_ts = seen;
                group.lag = 7;
                group
            });
        let groups = active_groups(&groups, |it| it == "declared", SEEN_WITHIN_MS + 1);
        assert_eq!(max_harmless_drop(&state, &groups), 3);
        let cost = |state: &TopicState, to: Value, records, group: &str| {
            let dropped = WouldDrop { records, bytes: 7, unread: [(group.to_owned(), 1)].into() };
            cost(state, &groups, &config(to), &dropped)
        };
        let held = |records, group| cost(&state, json!({"ttl_ms": 7000}), records, group);
        assert_eq!([held(5, ""), held(5, "gone")], [None, None]);
        assert_eq!(held(6, "").unwrap(), "ttl none to 7s would destroy 6 of 10 records (7 bytes)");
        assert!(["declared", "recent"].iter().all(|it| held(1, it).unwrap().ends_with(it)));
        assert!(cost(&state, json!({"durability": "ephemeral"}), 0, "").is_some());
        assert!(cost(&TopicState::default(), json!({"durability": "ephemeral"}), 0, "").is_none());
        state.kind = TopicType::Queue;
        assert!(cost(&state, json!({"ttl_ms": 7000}), 1, "").is_some());
    }

    #[test]
    fn meanwhile_only_the_risky_parts_wait_and_an_approved_ceiling_does_not() {
        let from = config(json!({"ttl_ms": 90, "cap_records": 5, "discard": "reject"}));
        let to = config(
            json!({"ttl_ms": 7, "cap_bytes": 3, "durability": "ephemeral", "lease_ms": 100}),
        );
        let expected =
            |ttl_ms| config(json!({"ttl_ms": ttl_ms, "discard": "reject", "lease_ms": 100}));
        assert_eq!(while_held(&from, &to, |_| 0, 0), expected(90));
        assert_eq!(
            while_held(&from, &to, |it| if it == Limit::Ttl { 30 } else { 0 }, 0),
            expected(30)
        );
    }

    #[test]
    fn a_token_is_for_one_change_of_one_topic() {
        let token = |name, from, to| {
            token("shop", name, &config(json!({"ttl_ms": from})), &config(json!({"ttl_ms": to})))
        };
        let all = [token("t", 9, 7), token("u", 9, 7), token("t", 8, 7), token("t", 9, 6)];
        assert_eq!(std::collections::BTreeSet::from(all).len(), 4);
    }

    #[test]
    fn unread_records_stay_protected_until_a_change_or_a_ceiling_is_approved() {
        let protected =
            |ceiling_ms| config(json!({"protect_unread": true, "ttl_ceiling_ms": ceiling_ms}));
        for to in [config(json!({})), protected(50)] {
            assert_eq!(risks(&protected(0), &to).len(), 1);
            assert_eq!(while_held(&protected(0), &to, |_| 0, 0), protected(0));
            assert_eq!(while_held(&protected(0), &to, |_| 0, 50), protected(50));
        }
        // Turning protection on must not bring a ceiling in that was being held.
        let unprotected = |ttl_ms| config(json!({"ttl_ms": ttl_ms}));
        assert_eq!(while_held(&unprotected(90), &protected(7), |_| 0, 0), protected(90));
        assert_eq!(risks(&unprotected(5), &protected(7)), [] as [String; 0]);
    }
}
