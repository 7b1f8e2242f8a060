use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topics_protocol::{Discard, Durability, LEASE_RANGE_MS, TopicConfig, TopicType, check_name};

use crate::{Count, Period, Size, Status};

/// The engine that the operator creates by itself.
pub const DEFAULT_ENGINE: &str = "default";

/// The config of the topic with this object's name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "topics.dev", version = "v1alpha1", kind = "Topic", namespaced, status = "Status")]
#[kube(doc = "A durable event log. Deleting this object keeps its records.")]
#[kube(printcolumn = r#"{"name": "Engine", "type": "string", "jsonPath": ".spec.engine"}"#)]
#[kube(printcolumn = r#"{"name": "TTL", "type": "string", "jsonPath": ".spec.retention.ttl"}"#)]
#[kube(
    printcolumn = r#"{"name": "Cap", "type": "integer", "jsonPath": ".spec.retention.capRecords"}"#
)]
#[kube(validation = Rule::new("!has(self.spec.queue) || self.spec.type == 'queue'").message("spec.queue needs spec.type: queue"))]
#[kube(validation = Rule::new("self.spec.?queue.?deadLetter.orValue('') != self.metadata.name").message("spec.queue.deadLetter must name another topic"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicSpec {
    /// The kind of topic. It cannot be changed.
    #[serde(rename = "type")]
    #[schemars(with = "Option<String>", extend("enum" = ["log", "queue"], "default" = "log"))]
    pub kind: Option<TopicType>,

    /// When a write is acknowledged. The default is fsync: after it is on the disk.
    #[schemars(with = "Option<String>", extend("enum" = ["ephemeral", "memory", "disk", "fsync"]))]
    pub durability: Option<Durability>,

    /// What is kept. With no limits, everything is.
    pub retention: Option<Retention>,

    /// How jobs are leased. Only for type queue.
    pub queue: Option<QueueSpec>,

    /// The TopicEngine in this namespace that holds the topic. It cannot be changed.
    #[schemars(length(max = 40), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("default" = DEFAULT_ENGINE))]
    pub engine: Option<String>,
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
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SpecError {
    field: &'static str,
    problem: String,
}

impl TopicSpec {
    pub fn engine_name(&self) -> &str {
        self.engine.as_deref().unwrap_or(DEFAULT_ENGINE)
    }

    /// The whole config, so that a line removed from the manifest removes its setting.
    pub fn to_config(&self, name: &str) -> Result<TopicConfig, SpecError> {
        let Retention { ttl, cap_records, cap_bytes, discard } =
            self.retention.clone().unwrap_or_default();
        let mut config = TopicConfig::of(self.durability.unwrap_or(Durability::Fsync));
        config.kind = self.kind.unwrap_or_default();
        match (config.kind, &self.queue) {
            (TopicType::Log, None) => {}
            (TopicType::Log, Some(_)) => {
                return Err(at("spec.queue")("it needs spec.type: queue".into()));
            }
            (TopicType::Queue, queue) => {
                queue.clone().unwrap_or_default().fill(&mut config, name)?
            }
            _ => return Err(at("spec.type")("this version has log and queue only".into())),
        }
        config.ttl_ms = ttl.map_or(Ok(0), |ttl| ttl.to_ms()).map_err(at("spec.retention.ttl"))?;
        config.cap_records = cap_records.map_or(0, |count| count.0);
        config.cap_bytes = cap_bytes
            .map_or(Ok(0), |size| size.to_bytes())
            .map_err(at("spec.retention.capBytes"))?;
        config.discard = discard.unwrap_or(config.discard);
        Ok(config)
    }
}

impl QueueSpec {
    fn fill(self, config: &mut TopicConfig, name: &str) -> Result<(), SpecError> {
        // An evicted job is work that is never done.
        config.discard = Discard::Reject;
        let lease_ms = self.lease.map_or(Ok(config.lease_ms), |lease| lease.to_ms());
        config.lease_ms = lease_ms.map_err(at("spec.queue.lease"))?;
        if !LEASE_RANGE_MS.contains(&config.lease_ms) {
            return Err(at("spec.queue.lease")("it must be from 100ms to 1d".into()));
        }
        if let Some(dead_letter) = &self.dead_letter {
            let refuse = at("spec.queue.deadLetter");
            match check_name("the value", dead_letter) {
                Err(error) => return Err(refuse(error.message)),
                Ok(()) if dead_letter == name => {
                    return Err(refuse("it must name another topic".into()));
                }
                Ok(()) => {}
            }
        }
        config.max_deliveries = self.max_deliveries.map_or(0, |count| count.0);
        config.dead_letter = self.dead_letter;
        config.leases_durable = self.leases_durable.unwrap_or(false);
        Ok(())
    }
}

fn at(field: &'static str) -> impl FnOnce(String) -> SpecError {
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
        let yaml = "{durability: disk, retention: {ttl: 1m, capRecords: 1e+06, capBytes: 1Ki, discard: reject}}";
        let mut expected = TopicConfig::of(Durability::Disk);
        (expected.ttl_ms, expected.cap_records, expected.cap_bytes) = (60_000, 1_000_000, 1024);
        expected.discard = Discard::Reject;
        assert_eq!(convert(yaml), Ok(expected));
    }

    #[test]
    fn a_queue_rejects_by_default_and_takes_its_own_fields() {
        let yaml = "{type: queue, queue: {lease: 1m, maxDeliveries: 5, deadLetter: dead, leasesDurable: true}}";
        let mut expected = TopicConfig::of(Durability::Fsync);
        (expected.kind, expected.discard) = (TopicType::Queue, Discard::Reject);
        assert_eq!(convert("type: queue").as_ref(), Ok(&expected));
        (expected.lease_ms, expected.max_deliveries, expected.leases_durable) = (60_000, 5, true);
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
    fn a_bad_value_names_its_field() {
        assert_eq!(convert("retention: {ttl: 7}").unwrap_err().field, "spec.retention.ttl");
        assert_eq!(
            convert("retention: {capBytes: 5m}").unwrap_err().field,
            "spec.retention.capBytes"
        );
    }
}
