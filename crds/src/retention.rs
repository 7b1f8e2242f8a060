//! RetentionPolicy, and what policies make of a Topic's retention.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use topics_protocol::policy::digest;
use topics_protocol::{TopicConfig, TopicType};

use crate::{Count, Period, PolicyStatus, Size, TopicSpec};

/// The annotation that lets a held change through. It holds tokens, with commas between them.
pub const APPROVE: &str = "topics.dev/approve";

/// Which Topics it covers, and their defaults and ceilings. Topics of type events take none.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "topics.dev",
    version = "v1alpha1",
    kind = "RetentionPolicy",
    status = "PolicyStatus"
)]
#[kube(doc = "Retention defaults and ceilings for Topics, across namespaces.")]
#[kube(
    printcolumn = r#"{"name": "Default TTL", "type": "string", "jsonPath": ".spec.defaults.ttl"}"#
)]
#[kube(printcolumn = r#"{"name": "Max TTL", "type": "string", "jsonPath": ".spec.limits.ttl"}"#)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RetentionPolicySpec {
    /// Namespaces, by their labels. Without it, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,

    /// Topics, by their labels. Without it, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_selector: Option<LabelSelector>,

    /// Fills what a Topic leaves out. Of several policies, the strictest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaults: Option<Limits>,

    /// Ceilings, also on a Topic that asks for no limit. Of several policies, the strictest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Limits {
    /// How long a record is kept, such as 30d.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Period>,

    /// The most records kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap_records: Option<Count>,

    /// The most bytes of data and meta kept, such as 50Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap_bytes: Option<Size>,
}

/// One of a topic's three limits. For each, 0 is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Ttl,
    Records,
    Bytes,
}

impl Limit {
    pub const ALL: [Limit; 3] = [Limit::Ttl, Limit::Records, Limit::Bytes];

    pub fn get(self, config: &TopicConfig) -> u64 {
        [config.ttl_ms, config.cap_records, config.cap_bytes][self as usize]
    }

    pub fn set(self, config: &mut TopicConfig, value: u64) {
        *[&mut config.ttl_ms, &mut config.cap_records, &mut config.cap_bytes][self as usize] =
            value;
    }

    pub fn name(self) -> &'static str {
        ["ttl", "capRecords", "capBytes"][self as usize]
    }

    /// As a manifest would write it.
    pub fn spell(self, value: u64) -> String {
        match self {
            _ if value == 0 => "none".into(),
            Limit::Ttl => Period::of_ms(value).0,
            Limit::Records => value.to_string(),
            Limit::Bytes => Size::of_bytes(value).0,
        }
    }
}

pub fn is_stricter(limit: u64, than: u64) -> bool {
    limit > 0 && (than == 0 || limit < than)
}

/// Stands for exactly this change.
pub fn approval_token(change: &serde_json::Value) -> String {
    // The letter keeps YAML from reading it as a number.
    format!("a{}", &digest(change.to_string().as_bytes())[..11])
}

pub fn approves(object: &impl ResourceExt, token: &str) -> bool {
    object.annotations().get(APPROVE).is_some_and(|all| all.split(',').any(|it| it.trim() == token))
}

/// A RetentionPolicy that has been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub name: String,
    pub token: String,
    pub is_approved: bool,
    selectors: [Selector; 2],
    defaults: [u64; 3],
    limits: [u64; 3],
}

impl RetentionPolicy {
    /// An error names the field.
    pub fn terms(&self) -> Result<Terms, String> {
        let selector = |field, selector: &Option<LabelSelector>| {
            Selector::try_from(selector.clone().unwrap_or_default())
                .map_err(|error| format!("spec.{field}: {error}"))
        };
        let values = |field, limits: &Option<Limits>| {
            let Limits { ttl, cap_records, cap_bytes } = limits.clone().unwrap_or_default();
            let ttl = ttl
                .map_or(Ok(0), |it| it.to_ms())
                .map_err(|it| format!("spec.{field}.ttl: {it}"))?;
            let bytes = cap_bytes
                .map_or(Ok(0), |it| it.to_bytes())
                .map_err(|it| format!("spec.{field}.capBytes: {it}"))?;
            Ok::<_, String>([ttl, cap_records.map_or(0, |it| it.0), bytes])
        };
        let name = self.name_any();
        let spec = &self.spec;
        let token = approval_token(&json!([name, spec]));
        Ok(Terms {
            is_approved: approves(self, &token),
            selectors: [
                selector("namespaceSelector", &spec.namespace_selector)?,
                selector("topicSelector", &spec.topic_selector)?,
            ],
            defaults: values("defaults", &spec.defaults)?,
            limits: values("limits", &spec.limits)?,
            name,
            token,
        })
    }
}

impl Terms {
    pub fn covers(
        &self,
        namespace_labels: &BTreeMap<String, String>,
        topic_labels: &BTreeMap<String, String>,
    ) -> bool {
        self.selectors[0].matches(namespace_labels) && self.selectors[1].matches(topic_labels)
    }

    pub fn ceiling(&self, limit: Limit) -> u64 {
        self.limits[limit as usize]
    }
}

/// Applies the policies that cover a Topic to its `config`, and says which of them set each limit.
/// A Topic that writes 0 has not left the limit out, so only a ceiling overrules it.
pub fn govern<'a>(
    spec: &TopicSpec,
    config: &mut TopicConfig,
    policies: &'a [Terms],
) -> [Option<&'a Terms>; 3] {
    let own = spec.retention.clone().unwrap_or_default();
    let is_own = [own.ttl.is_some(), own.cap_records.is_some(), own.cap_bytes.is_some()];
    let policies = if config.kind == TopicType::Events { &[] } else { policies };
    if config.protect_unread {
        let ceilings = policies.iter().map(|policy| policy.ceiling(Limit::Ttl));
        config.ttl_ceiling_ms = ceilings.filter(|ttl_ms| *ttl_ms > 0).min().unwrap_or(0);
    }
    Limit::ALL.map(|limit| {
        let defaults = policies
            .iter()
            .filter(|_| !is_own[limit as usize])
            .map(|it| (it.defaults[limit as usize], it));
        let mut origin = None;
        for (value, policy) in defaults.chain(policies.iter().map(|it| (it.ceiling(limit), it))) {
            if is_stricter(value, limit.get(config)) {
                limit.set(config, value);
                origin = Some(policy);
            }
        }
        origin
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(name: &str, yaml: &str) -> Result<Terms, String> {
        RetentionPolicy::new(name, serde_yaml::from_str(yaml).unwrap()).terms()
    }

    #[test]
    fn defaults_fill_ceilings_bind_and_the_strictest_wins() {
        let policies = [
            terms("a", "{defaults: {ttl: 30d, capRecords: 5}, limits: {ttl: 90d}}").unwrap(),
            terms("b", "{defaults: {ttl: 40d}, limits: {ttl: 60d, capBytes: 1Gi}}").unwrap(),
        ];
        let governed = |yaml| {
            let spec: TopicSpec = serde_yaml::from_str(yaml).unwrap();
            let mut config = spec.to_config("t").unwrap();
            let origins = govern(&spec, &mut config, &policies);
            let told = |limit: Limit| {
                limit.spell(limit.get(&config)) + origins[limit as usize].map_or("", |it| &it.name)
            };
            Limit::ALL.map(told).join(" ")
        };
        assert_eq!(governed("{}"), "30da 5a 1Gib");
        assert_eq!(governed("retention: {ttl: 50d, capRecords: 9, capBytes: 1Mi}"), "50d 9 1Mi");
        assert_eq!(
            governed("retention: {ttl: 0s, capRecords: 0, capBytes: 2Gi}"),
            "60db none 1Gib"
        );
        assert_eq!(governed("type: events"), "none none none");
        let spec: TopicSpec =
            serde_yaml::from_str("retention: {ttl: 1d, protectUnread: true}").unwrap();
        let mut config = spec.to_config("t").unwrap();
        govern(&spec, &mut config, &policies);
        assert_eq!(
            [config.ttl_ms, config.ttl_ceiling_ms].map(|ms| Limit::Ttl.spell(ms)),
            ["1d", "60d"]
        );
    }

    #[test]
    fn both_selectors_must_match_and_a_token_is_for_one_spec() {
        let yaml = "{namespaceSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [test]}]}, topicSelector: {matchLabels: {data: personal}}}";
        let policy = terms("a", yaml).unwrap();
        let labels = |key: &str, value: &str| BTreeMap::from([(key.into(), value.into())]);
        assert!(policy.covers(&labels("x", "y"), &labels("data", "personal")));
        assert!(!policy.covers(&labels("tier", "test"), &labels("data", "personal")));
        assert!(!policy.covers(&labels("x", "y"), &labels("data", "public")));
        assert_ne!(policy.token, terms("a", "{}").unwrap().token);
        assert!(
            terms("a", &yaml.replace("NotIn", "Near"))
                .unwrap_err()
                .starts_with("spec.namespaceSelector")
        );
    }
}
