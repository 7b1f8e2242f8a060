//! The Topic resource, and the config, groups and routers that its spec declares.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topics_protocol::{
    Compression, Discard, Durability, GroupConfig, LEASE_RANGE_MS, MAX_DELAY_MS, RouterConfig,
    Start, TopicConfig, TopicType, check_name,
};

use crate::{AccessSpec, Count, GroupSpec, Period, RouteSpec, Size, TopicStatus, readers};

/// The engine that the operator creates by itself.
pub const DEFAULT_ENGINE: &str = "default";

const AWAITS_ONLY_FSYNC: &str = "it needs a log or a queue with durability: fsync";
const EVENTS_STORE_NOTHING: &str = "an events topic stores nothing to compress";
const EVENTS_KEEP_NOTHING: &str = "events are not kept, so they take no durability, retention or routes; a reader who must catch up needs a log";

/// The config of the topic with this object's name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "topics.dev",
    version = "v1alpha1",
    kind = "Topic",
    namespaced,
    status = "TopicStatus"
)]
#[kube(
    doc = "A durable event log. Deleting this object keeps its records, unless deletionPolicy says otherwise."
)]
#[kube(printcolumn = r#"{"name": "Engine", "type": "string", "jsonPath": ".spec.engine"}"#)]
#[kube(
    printcolumn = r#"{"name": "TTL", "type": "string", "jsonPath": ".status.retention.ttl.value"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Cap", "type": "string", "jsonPath": ".status.retention.capRecords.value"}"#
)]
#[kube(validation = Rule::new("!has(self.spec.queue) || self.spec.type == 'queue'").message("spec.queue needs spec.type: queue"))]
#[kube(validation = Rule::new("self.spec.?queue.?deadLetter.orValue('') != self.metadata.name").message("spec.queue.deadLetter must name another topic"))]
#[kube(validation = Rule::new("!has(self.spec.groups) || size(self.spec.groups) == 0 || self.spec.type == 'log'").message("spec.groups needs spec.type: log"))]
#[kube(validation = Rule::new("!has(self.spec.groups) || self.spec.groups.all(it, !has(it.deadLetter) || it.deadLetter != self.metadata.name)").message("spec.groups[].deadLetter must name another topic"))]
#[kube(validation = Rule::new("!self.spec.?retention.?protectUnread.orValue(false) || self.spec.type == 'log'").message("spec.retention.protectUnread needs spec.type: log"))]
#[kube(validation = Rule::new("!has(self.spec.routes) || self.spec.routes.all(it, it.to != self.metadata.name)").message("spec.routes[].to must name another topic"))]
#[kube(validation = Rule::new("self.spec.type != 'events' || !has(self.spec.durability) && !has(self.spec.retention) && size(self.spec.?routes.orValue([])) == 0").message(&*format!("spec.type: {EVENTS_KEEP_NOTHING}")))]
#[kube(validation = Rule::new("!self.spec.?awaitArchive.orValue(false) || self.spec.type != 'events' && self.spec.?durability.orValue('fsync') == 'fsync'").message(&*format!("spec.awaitArchive: {AWAITS_ONLY_FSYNC}")))]
#[kube(validation = Rule::new("self.spec.type != 'events' || self.spec.?compression.orValue('none') == 'none'").message(&*format!("spec.compression: {EVENTS_STORE_NOTHING}")))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicSpec {
    /// The kind of topic. It cannot be changed.
    #[serde(rename = "type")]
    #[schemars(with = "Option<String>", extend("enum" = ["log", "queue", "events"], "default" = "log"))]
    pub kind: Option<TopicType>,

    /// When a write is acknowledged. The default is fsync: after it is on the disk.
    #[schemars(with = "Option<String>", extend("enum" = ["ephemeral", "memory", "disk", "fsync"]))]
    pub durability: Option<Durability>,

    /// Acknowledge and show a change only once the engine's archive has it, so that a lost node loses nothing. It needs fsync.
    pub await_archive: Option<bool>,

    /// What is kept. With no limits, everything is.
    pub retention: Option<Retention>,

    /// With zstd, records are compressed on their way to data files and the archive. Caps count the bytes before that. The default is none.
    #[schemars(with = "Option<String>", extend("enum" = ["none", "zstd"]))]
    pub compression: Option<Compression>,

    /// How long an idempotency key is remembered, such as 10m. The default is 2m, and 0s turns keys off.
    pub idempotency_window: Option<Period>,

    /// How jobs are leased. Only for type queue.
    pub queue: Option<QueueSpec>,

    /// Named positions on a log. Removing one forgets it; groups made on first use are left alone.
    #[schemars(length(max = 1000), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub groups: Option<Vec<GroupSpec>>,

    /// Other topics that get a copy of each later record.
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["to"]))]
    pub routes: Option<Vec<RouteSpec>>,

    /// Who may use it. Without this field, every pod of the namespace may read and write. With an
    /// empty list or null, none may.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100))]
    pub access: Option<Vec<AccessSpec>>,

    /// The TopicEngine in this namespace that holds the topic. It cannot be changed.
    #[schemars(length(max = 40), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("default" = DEFAULT_ENGINE))]
    pub engine: Option<String>,

    /// What deleting this object does to the records. The default is Retain.
    #[schemars(with = "Option<String>", extend("enum" = ["Retain", "Delete"]))]
    pub deletion_policy: Option<DeletionPolicy>,
}

/// A template that ranges over no grants leaves `access:` with nothing after it, and means nobody.
fn null_as_empty<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Option<Vec<AccessSpec>>, D::Error> {
    Option::deserialize(input).map(|list| Some(list.unwrap_or_default()))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DeletionPolicy {
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Retention {
    /// How long a record is kept, such as 90s, 1h30m or 7d.
    pub ttl: Option<Period>,

    /// The most records kept.
    pub cap_records: Option<Count>,

    /// The most bytes of data and meta kept, such as 10Gi.
    pub cap_bytes: Option<Size>,

    /// What a write does at a cap: evict the oldest records (old), or fail (reject). The default is
    /// old for a log, and reject for a queue.
    #[schemars(with = "Option<String>", extend("enum" = ["old", "reject"]))]
    pub discard: Option<Discard>,

    /// Whether the TTL and the caps take only what every group under spec.groups has settled. Writes
    /// fail at a cap that unread records fill. A RetentionPolicy's limit on the TTL still holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protect_unread: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueSpec {
    /// How long a worker has for a job, from 100ms to 1d. The default is 30s.
    pub lease: Option<Period>,

    /// How often a job is delivered before it moves to deadLetter. Without both, it is for ever.
    pub max_deliveries: Option<Count>,

    /// Another topic on the same engine.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub dead_letter: Option<String>,

    /// Whether leases outlive a restart of the engine.
    pub leases_durable: Option<bool>,

    /// Whether each tag has one job out at a time, in the order in which they were written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordered: Option<bool>,

    /// Whether claims take turns among tenants. A tenant is a tag up to its first colon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fair: Option<bool>,

    /// The wait before a first retry, such as 1s. It doubles for each later one. The default is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Period>,

    /// The longest such wait, of a year at most. The default is 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_backoff: Option<Period>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SpecError {
    field: &'static str,
    problem: String,
}

/// All that one Topic asks of its engine.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Declaration {
    pub config: TopicConfig,
    pub groups: BTreeMap<String, (GroupConfig, Start)>,
    pub routers: BTreeMap<String, RouterConfig>,
}

impl TopicSpec {
    pub fn declare(&self, name: &str) -> Result<Declaration, SpecError> {
        let config = self.to_config(name)?;
        let groups = readers::groups(name, self.groups.as_deref().unwrap_or_default())?;
        if !groups.is_empty() && config.kind != TopicType::Log {
            return Err(at("spec.groups")("it needs spec.type: log".into()));
        }
        Ok(Declaration { config, groups, routers: readers::routers(name, self.routes())? })
    }

    /// What is valid, but does not do what it seems to.
    pub fn warnings(&self) -> Vec<String> {
        let of_queue =
            self.queue.iter().map(|it| ("spec.queue".into(), it.max_deliveries, &it.dead_letter));
        let groups = self.groups.iter().flatten();
        let of_groups =
            groups.map(|it| (format!("group {}", it.name), it.max_deliveries, &it.dead_letter));
        let protects = self.retention.as_ref().is_some_and(|it| it.protect_unread == Some(true));
        let protects_nobody = (protects && self.groups.iter().flatten().next().is_none())
            .then(|| "spec.retention.protectUnread waits only for groups under spec.groups, and there are none".into());
        of_queue
            .chain(of_groups)
            .filter(|(_, max, dead_letter)| max.is_some_and(|max| max.0 > 0) && dead_letter.is_none())
            .map(|(owner, ..)| format!("{owner} has maxDeliveries and no deadLetter, so a job that keeps failing is delivered for ever")).chain(protects_nobody).collect()
    }

    pub fn routes(&self) -> &[RouteSpec] {
        self.routes.as_deref().unwrap_or_default()
    }

    pub fn engine_name(&self) -> &str {
        self.engine.as_deref().unwrap_or(DEFAULT_ENGINE)
    }

    /// The whole config, so that a line removed from the manifest removes its setting.
    pub(crate) fn to_config(&self, name: &str) -> Result<TopicConfig, SpecError> {
        let Retention { ttl, cap_records, cap_bytes, discard, protect_unread } =
            self.retention.clone().unwrap_or_default();
        let mut config = TopicConfig::of(self.durability.unwrap_or(Durability::Fsync));
        config.kind = self.kind.unwrap_or_default();
        config.await_archive = self.await_archive.unwrap_or(false);
        if config.await_archive
            && (config.durability != Durability::Fsync || config.kind == TopicType::Events)
        {
            return Err(at("spec.awaitArchive")(AWAITS_ONLY_FSYNC.into()));
        }
        match (config.kind, &self.queue) {
            (TopicType::Queue, queue) => {
                queue.clone().unwrap_or_default().fill(&mut config, name)?
            }
            (_, Some(_)) => return Err(at("spec.queue")("it needs spec.type: queue".into())),
            (TopicType::Events, None) => {
                if self.durability.is_some()
                    || self.retention.is_some()
                    || !self.routes().is_empty()
                {
                    return Err(at("spec.type")(EVENTS_KEEP_NOTHING.into()));
                }
                config.durability = Default::default();
                config.durable = Default::default();
            }
            _ => {}
        }
        config.ttl_ms = ttl.map_or(Ok(0), |ttl| ttl.to_ms()).map_err(at("spec.retention.ttl"))?;
        config.cap_records = cap_records.map_or(0, |count| count.0);
        config.cap_bytes = cap_bytes
            .map_or(Ok(0), |size| size.to_bytes())
            .map_err(at("spec.retention.capBytes"))?;
        config.discard = discard.unwrap_or(config.discard);
        config.protect_unread = protect_unread.unwrap_or(false);
        if config.protect_unread && config.kind != TopicType::Log {
            return Err(at("spec.retention.protectUnread")("it needs spec.type: log".into()));
        }
        config.compression = self.compression.unwrap_or_default();
        if config.kind == TopicType::Events && config.compression != Compression::None {
            return Err(at("spec.compression")(EVENTS_STORE_NOTHING.into()));
        }
        if let Some(window) = &self.idempotency_window {
            config.idempotency_window_ms = window.to_ms().map_err(at("spec.idempotencyWindow"))?;
        }
        Ok(config)
    }
}

impl QueueSpec {
    fn fill(self, config: &mut TopicConfig, name: &str) -> Result<(), SpecError> {
        // An evicted job is work that is never done.
        config.discard = Discard::Reject;
        let lease = self.lease.as_ref().map_or(Ok(config.lease_ms), lease_ms);
        config.lease_ms = lease.map_err(at("spec.queue.lease"))?;
        let checked = self.dead_letter.iter().try_for_each(|other| check_other_topic(other, name));
        checked.map_err(at("spec.queue.deadLetter"))?;
        config.max_deliveries = self.max_deliveries.map_or(0, |count| count.0);
        config.dead_letter = self.dead_letter;
        config.leases_durable = self.leases_durable.unwrap_or(false);
        config.ordered = self.ordered.unwrap_or(false);
        config.fair = self.fair.unwrap_or(false);
        let backoff = backoff_ms(
            [&self.backoff, &self.max_backoff],
            ["spec.queue.backoff", "spec.queue.maxBackoff"],
        )?;
        [config.backoff_ms, config.max_backoff_ms] = backoff.map(Option::unwrap_or_default);
        Ok(())
    }
}

pub(crate) fn lease_ms(lease: &Period) -> Result<u64, String> {
    let in_range = Some(lease.to_ms()?).filter(|lease_ms| LEASE_RANGE_MS.contains(lease_ms));
    in_range.ok_or_else(|| "it must be from 100ms to 1d".into())
}

/// The first wait and the longest, from the fields with these names.
pub(crate) fn backoff_ms(
    periods: [&Option<Period>; 2],
    fields: [&'static str; 2],
) -> Result<[Option<u64>; 2], SpecError> {
    let in_ms = |period: &Period| {
        Some(period.to_ms()?)
            .filter(|ms| *ms <= MAX_DELAY_MS)
            .ok_or_else(|| String::from("it must be a year at most"))
    };
    let [first, max] =
        [0, 1].map(|it| periods[it].as_ref().map(in_ms).transpose().map_err(at(fields[it])));
    match [first?, max?] {
        [Some(first), Some(max @ 1..)] if max < first => {
            Err(at(fields[1])("it must not be less than backoff".into()))
        }
        both => Ok(both),
    }
}

pub(crate) fn check_other_topic(other: &str, own: &str) -> Result<(), String> {
    check_name("the value", other).map_err(|error| error.message)?;
    if other == own { Err("it must name another topic".into()) } else { Ok(()) }
}

pub(crate) fn at(field: &'static str) -> impl FnOnce(String) -> SpecError {
    move |problem| SpecError { field, problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(yaml: &str) -> Result<TopicConfig, SpecError> {
        serde_yaml::from_str::<TopicSpec>(yaml).unwrap().to_config("t")
    }

    #[test]
    fn an_empty_spec_is_durable_and_unlimited() {
        assert_eq!(convert("{}"), Ok(TopicConfig::of(Durability::Fsync)));
    }

    #[test]
    fn every_field_reaches_the_config() {
        let yaml = "{durability: disk, idempotencyWindow: 1h, retention: {ttl: 1m, capRecords: 1e+06, capBytes: 1Ki, discard: reject}}";
        let mut expected = TopicConfig::of(Durability::Disk);
        expected.ttl_ms = 60_000;
        expected.idempotency_window_ms = 3_600_000;
        expected.cap_records = 1_000_000;
        expected.cap_bytes = 1024;
        expected.discard = Discard::Reject;
        assert_eq!(convert(yaml), Ok(expected));
    }

    #[test]
    fn a_queue_rejects_by_default_and_takes_its_own_fields() {
        let yaml = "{type: queue, queue: {lease: 1m, maxDeliveries: 5, deadLetter: dead, leasesDurable: true}}";
        let mut expected = TopicConfig::of(Durability::Fsync);
        expected.kind = TopicType::Queue;
        expected.discard = Discard::Reject;
        assert_eq!(convert("type: queue").as_ref(), Ok(&expected));
        expected.lease_ms = 60_000;
        expected.max_deliveries = 5;
        expected.leases_durable = true;
        expected.dead_letter = Some("dead".into());
        assert_eq!(convert(yaml), Ok(expected));
        for (yaml, field) in [
            ("queue: {}", "spec.queue"),
            ("{type: queue, queue: {lease: 2d}}", "spec.queue.lease"),
            ("{type: queue, queue: {deadLetter: t}}", "spec.queue.deadLetter"),
        ] {
            assert_eq!(convert(yaml).unwrap_err().field, field);
        }
    }

    #[test]
    fn groups_routes_and_events_are_declared_or_refused_by_field() {
        let declare = |yaml| serde_yaml::from_str::<TopicSpec>(yaml).unwrap().declare("t");
        let yaml =
            "{groups: [{name: g, start: latest, lease: 1s}], routes: [{to: u, tagPrefix: 'a*'}]}";
        let Declaration { groups, routers, .. } = declare(yaml).unwrap();
        let (group, start) = &groups["g"];
        assert_eq!((group.lease_ms, group.declared, *start), (Some(1000), true, Start::Latest));
        assert_eq!(
            routers["route:t->u"].filter,
            Some(topics_protocol::TagMatch::Prefix("a*".into()))
        );
        assert_eq!(convert("type: events").unwrap().unfit_for_events(), None);
        for (yaml, field) in [
            ("{type: events, durability: fsync}", "spec.type"),
            ("{durability: disk, awaitArchive: true}", "spec.awaitArchive"),
            ("{type: events, awaitArchive: true}", "spec.awaitArchive"),
            ("{type: events, routes: [{to: u}]}", "spec.type"),
            ("{type: queue, groups: [{name: g}]}", "spec.groups"),
            ("groups: [{name: g}, {name: g}]", "spec.groups[].name"),
            ("groups: [{name: g, deadLetter: t}]", "spec.groups[].deadLetter"),
            ("routes: [{to: t}]", "spec.routes[].to"),
            ("routes: [{to: u}, {to: u}]", "spec.routes[].to"),
        ] {
            assert_eq!(declare(yaml).unwrap_err().field, field, "{yaml}");
        }
    }

    #[test]
    fn a_limit_on_deliveries_with_no_dead_letter_is_warned_of() {
        let warnings = |yaml| serde_yaml::from_str::<TopicSpec>(yaml).unwrap().warnings();
        assert!(warnings("queue: {maxDeliveries: 3}")[0].starts_with("spec.queue has"));
        let groups = "groups: [{name: a, maxDeliveries: 3, deadLetter: d}, {name: b, maxDeliveries: 0}, {name: c, maxDeliveries: 1}]";
        assert!(matches!(&warnings(groups)[..], [only] if only.starts_with("group c has")));
    }

    #[test]
    fn order_backoff_and_protection_reach_the_config() {
        let queue = convert(
            "{type: queue, queue: {ordered: true, fair: true, backoff: 1s, maxBackoff: 1m}}",
        )
        .unwrap();
        assert_eq!(
            (queue.ordered, queue.fair, queue.backoff_ms, queue.max_backoff_ms),
            (true, true, 1000, 60_000)
        );
        let yaml =
            "{retention: {protectUnread: true}, groups: [{name: g, ordered: true, backoff: 2s}]}";
        let log = serde_yaml::from_str::<TopicSpec>(yaml).unwrap().declare("t").unwrap();
        let group = &log.groups["g"].0;
        assert_eq!(
            (log.config.protect_unread, group.ordered, group.fair, group.backoff_ms),
            (true, Some(true), None, Some(2000))
        );
        for (yaml, field) in [
            ("{type: queue, queue: {backoff: 400d}}", "spec.queue.backoff"),
            ("{type: queue, queue: {backoff: 1m, maxBackoff: 1s}}", "spec.queue.maxBackoff"),
            ("{type: queue, retention: {protectUnread: true}}", "spec.retention.protectUnread"),
        ] {
            assert_eq!(convert(yaml).unwrap_err().field, field);
        }
    }

    #[test]
    fn a_bad_value_names_its_field() {
        assert_eq!(convert("retention: {ttl: 7}").unwrap_err().field, "spec.retention.ttl");
        assert_eq!(
            convert("retention: {capBytes: 5m}").unwrap_err().field,
            "spec.retention.capBytes"
        );
    }
}
