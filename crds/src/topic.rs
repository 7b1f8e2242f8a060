use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topics_protocol::{Discard, Durability, TopicConfig, TopicType};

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
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicSpec {
    /// The kind of topic. It cannot be changed.
    #[serde(rename = "type")]
    #[schemars(with = "Option<String>", extend("enum" = ["log"], "default" = "log"))]
    pub kind: Option<TopicType>,

    /// When a write is acknowledged. The default is fsync: after it is on the disk.
    #[schemars(with = "Option<String>", extend("enum" = ["ephemeral", "memory", "disk", "fsync"]))]
    pub durability: Option<Durability>,

    /// What is kept. With no limits, everything is.
    pub retention: Option<Retention>,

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

    /// What a write does at a cap: evict the oldest records (old, the default), or fail (reject).
    #[schemars(with = "Option<String>", extend("enum" = ["old", "reject"]))]
    pub discard: Option<Discard>,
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
    pub fn to_config(&self) -> Result<TopicConfig, SpecError> {
        let at = |field| move |problem| SpecError { field, problem };
        if self.kind.is_some_and(|kind| kind != TopicType::Log) {
            return Err(at("spec.type")("this version has topics of type log only".into()));
        }
        let Retention { ttl, cap_records, cap_bytes, discard } =
            self.retention.clone().unwrap_or_default();
        let mut config = TopicConfig::of(self.durability.unwrap_or(Durability::Fsync));
        config.ttl_ms = ttl.map_or(Ok(0), |ttl| ttl.to_ms()).map_err(at("spec.retention.ttl"))?;
        config.cap_records = cap_records.map_or(0, |count| count.0);
        config.cap_bytes = cap_bytes
            .map_or(Ok(0), |size| size.to_bytes())
            .map_err(at("spec.retention.capBytes"))?;
        config.discard = discard.unwrap_or_default();
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(yaml: &str) -> Result<TopicConfig, SpecError> {
        serde_yaml::from_str::<TopicSpec>(yaml).unwrap().to_config()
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
    fn a_bad_value_names_its_field() {
        assert_eq!(convert("retention: {ttl: 7}").unwrap_err().field, "spec.retention.ttl");
        assert_eq!(
            convert("retention: {capBytes: 5m}").unwrap_err().field,
            "spec.retention.capBytes"
        );
    }
}
