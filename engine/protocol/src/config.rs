//! A topic's config: as a request gives it, and with its defaults filled in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::queue::{check_backoff, clamp_lease};
use crate::{ApiError, Whole, check_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TopicType {
    #[default]
    Log,
    Queue,
    Events,
}

/// When a write is acknowledged, and so what a crash can take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Durability {
    /// Kept in RAM only.
    Ephemeral,
    /// Written to the log, which it never asks to sync.
    Memory,
    /// Written to the log and synced within 100 ms.
    #[default]
    Disk,
    /// Synced before it is acknowledged or visible.
    Fsync,
}

/// What a write does to a topic that is at its cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Discard {
    /// The oldest records are evicted.
    #[default]
    Old,
    /// The write is refused.
    Reject,
}

/// How a topic's records are stored in data files, and so in backups and the archive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compression {
    #[default]
    None,
    Zstd,
}

impl Compression {
    fn is_none(&self) -> bool {
        *self == Compression::None
    }
}

/// A topic's whole config, as replies echo it. Zero turns a TTL or a cap off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicConfig {
    #[serde(rename = "type")]
    pub kind: TopicType,
    pub durability: Durability,
    /// Whether `durability` is `fsync`.
    pub durable: bool,
    pub ttl_ms: u64,
    pub cap_records: u64,
    pub cap_bytes: u64,
    pub discard: Discard,
    pub idempotency_window_ms: u64,
    pub dedupe_node: bool,
    pub auto_create: bool,
    pub lease_ms: u64,
    pub max_deliveries: u64,
    pub dead_letter: Option<String>,
    pub claim_jitter_ms: u64,
    pub leases_durable: bool,
    pub priority: Option<i64>,
    pub auto_priority: bool,
    /// Whether a change is acknowledged and visible only once the archive has it.
    // This and the later ones are left out when off, so that an older engine takes the config that a newer operator sends.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub await_archive: bool,
    /// Whether each tag has one job out at a time, in the order of their seqs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ordered: bool,
    /// Whether claims take turns among tenants. A tenant is a tag up to its first colon.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fair: bool,
    /// The wait before a job's first retry. It doubles for each later one.
    #[serde(skip_serializing_if = "is_zero")]
    pub backoff_ms: u64,
    /// The longest such wait. Zero stands for an hour, or for backoff_ms if that is longer.
    #[serde(skip_serializing_if = "is_zero")]
    pub max_backoff_ms: u64,
    /// Whether the caps and the TTL take only what every declared group has settled.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub protect_unread: bool,
    /// With protect_unread: the age at which a record goes, read or not.
    #[serde(skip_serializing_if = "is_zero")]
    pub ttl_ceiling_ms: u64,
    /// The topic is deleted once it has been empty and unused for this long.
    #[serde(skip_serializing_if = "is_zero")]
    pub delete_when_idle_ms: u64,
    /// For what is written to data files from now on. Caps count the bytes before it.
    #[serde(skip_serializing_if = "Compression::is_none")]
    pub compression: Compression,
}

fn is_zero(value: &u64) -> bool {
    *value == 0
}

impl Default for TopicConfig {
    fn default() -> Self {
        TopicConfig {
            kind: TopicType::Log,
            durability: Durability::Disk,
            durable: false,
            ttl_ms: 0,
            cap_records: 0,
            cap_bytes: 0,
            discard: Discard::Old,
            idempotency_window_ms: 120_000,
            dedupe_node: true,
            auto_create: true,
            lease_ms: 30_000,
            max_deliveries: 0,
            dead_letter: None,
            claim_jitter_ms: 0,
            leases_durable: false,
            priority: None,
            auto_priority: true,
            await_archive: false,
            ordered: false,
            fair: false,
            backoff_ms: 0,
            max_backoff_ms: 0,
            protect_unread: false,
            ttl_ceiling_ms: 0,
            delete_when_idle_ms: 0,
            compression: Compression::None,
        }
    }
}

impl TopicConfig {
    /// The default config in the given class.
    pub fn of(durability: Durability) -> Self {
        TopicConfig { durability, durable: durability == Durability::Fsync, ..Self::default() }
    }

    /// The class that its records are kept in. Those of an `events` topic never leave RAM.
    pub fn class(&self) -> Durability {
        if self.kind == TopicType::Events { Durability::Ephemeral } else { self.durability }
    }

    /// The first field that asks an `events` topic to keep something.
    pub fn unfit_for_events(&self) -> Option<&'static str> {
        let changed = [
            ("durability", self.durability != Durability::default()),
            ("ttl_ms", self.ttl_ms > 0),
            ("cap_records", self.cap_records > 0),
            ("cap_bytes", self.cap_bytes > 0),
            ("discard", self.discard != Discard::default()),
            ("compression", !self.compression.is_none()),
        ];
        let first = changed.into_iter().find(|(_, changed)| *changed);
        first.filter(|_| self.kind == TopicType::Events).map(|(field, _)| field)
    }
}

/// A config as a caller sends it: an omitted or null field takes its default.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfigRequest {
    #[serde(rename = "type")]
    kind: Option<TopicType>,
    durability: Option<Durability>,
    durable: Option<bool>,
    ttl_ms: Option<Whole<u64>>,
    cap_records: Option<Whole<u64>>,
    cap_bytes: Option<Whole<u64>>,
    discard: Option<Discard>,
    idempotency_window_ms: Option<Whole<u64>>,
    dedupe_node: Option<bool>,
    auto_create: Option<bool>,
    lease_ms: Option<Whole<u64>>,
    max_deliveries: Option<Whole<u64>>,
    #[schemars(pattern(crate::NAME_PATTERN))]
    dead_letter: Option<String>,
    claim_jitter_ms: Option<Whole<u64>>,
    leases_durable: Option<bool>,
    priority: Option<Whole<i64>>,
    auto_priority: Option<bool>,
    await_archive: Option<bool>,
    ordered: Option<bool>,
    fair: Option<bool>,
    backoff_ms: Option<Whole<u64>>,
    max_backoff_ms: Option<Whole<u64>>,
    protect_unread: Option<bool>,
    ttl_ceiling_ms: Option<Whole<u64>>,
    delete_when_idle_ms: Option<Whole<u64>>,
    compression: Option<Compression>,
}

impl ConfigRequest {
    /// Fills in defaults and clamps, for the topic of this name.
    pub fn resolve(self, topic: &str) -> Result<TopicConfig, ApiError> {
        check_dead_letter(self.dead_letter.as_deref(), topic)?;
        let shorthand = self.durable.unwrap_or(false).then_some(Durability::Fsync);
        let base = TopicConfig::of(self.durability.or(shorthand).unwrap_or_default());
        let await_archive = self.await_archive.unwrap_or(false);
        if await_archive && base.durability != Durability::Fsync {
            return Err(ApiError::invalid("await_archive needs durability fsync"));
        }
        let or = |field: Option<Whole<u64>>, default| field.map_or(default, |whole| whole.0);
        check_backoff(self.backoff_ms, self.max_backoff_ms)?;
        let protect_unread = self.protect_unread.unwrap_or(false);
        if protect_unread && self.kind.unwrap_or(base.kind) != TopicType::Log {
            return Err(ApiError::invalid(
                "protect_unread is for a log; a queue keeps its jobs with discard reject and no TTL",
            ));
        } else if !protect_unread && or(self.ttl_ceiling_ms, 0) > 0 {
            return Err(ApiError::invalid("ttl_ceiling_ms needs protect_unread"));
        }
        Ok(TopicConfig {
            kind: self.kind.unwrap_or(base.kind),
            ttl_ms: or(self.ttl_ms, base.ttl_ms),
            cap_records: or(self.cap_records, base.cap_records),
            cap_bytes: or(self.cap_bytes, base.cap_bytes),
            discard: self.discard.unwrap_or(base.discard),
            idempotency_window_ms: or(self.idempotency_window_ms, base.idempotency_window_ms),
            dedupe_node: self.dedupe_node.unwrap_or(base.dedupe_node),
            auto_create: self.auto_create.unwrap_or(base.auto_create),
            lease_ms: clamp_lease(or(self.lease_ms, base.lease_ms)),
            max_deliveries: or(self.max_deliveries, base.max_deliveries),
            dead_letter: self.dead_letter,
            claim_jitter_ms: or(self.claim_jitter_ms, base.claim_jitter_ms).min(5000),
            leases_durable: self.leases_durable.unwrap_or(base.leases_durable),
            priority: self.priority.map(|priority| priority.0.clamp(-1000, 1000)),
            auto_priority: self.auto_priority.unwrap_or(base.auto_priority),
            await_archive,
            ordered: self.ordered.unwrap_or(base.ordered),
            fair: self.fair.unwrap_or(base.fair),
            backoff_ms: or(self.backoff_ms, base.backoff_ms),
            max_backoff_ms: or(self.max_backoff_ms, base.max_backoff_ms),
            protect_unread,
            ttl_ceiling_ms: or(self.ttl_ceiling_ms, base.ttl_ceiling_ms),
            delete_when_idle_ms: or(self.delete_when_idle_ms, base.delete_when_idle_ms),
            compression: self.compression.unwrap_or(base.compression),
            ..base
        })
    }
}

pub(crate) fn check_dead_letter(dead_letter: Option<&str>, topic: &str) -> Result<(), ApiError> {
    if dead_letter == Some(topic) {
        return Err(ApiError::invalid("dead_letter must name another topic"));
    }
    dead_letter.map_or(Ok(()), |name| check_name("dead_letter", name))
}
