//! Who may use a topic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topics_protocol::policy::{Right, Rule};

use crate::TopicSpec;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AccessSpec {
    /// The service account that the pods run as.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub service_account: String,

    /// Its namespace. The default is the Topic's own.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,

    /// Working a queue takes read and write. delete is of records only.
    #[schemars(with = "Vec<String>", length(min = 1, max = 3))]
    #[schemars(extend("items" = {"type": "string", "enum": ["read", "write", "delete"]}))]
    pub allow: Vec<Right>,

    /// The groups that it may read as. Without a list, any.
    #[schemars(length(max = 100), inner(length(max = 255), regex(pattern = topics_protocol::NAME_PATTERN)))]
    pub groups: Option<Vec<String>>,
}

impl TopicSpec {
    /// For a Topic in `namespace`.
    pub fn rules(&self, namespace: &str) -> Vec<Rule> {
        let mut anyone = Rule::default();
        (anyone.namespace, anyone.allow) = (namespace.into(), vec![Right::Read, Right::Write]);
        let Some(access) = self.access.clone() else { return vec![anyone] };
        let rule = |AccessSpec { service_account, namespace: own, allow, groups }| {
            let mut rule = Rule::default();
            rule.namespace = own.unwrap_or_else(|| namespace.into());
            (rule.service_account, rule.allow, rule.groups) =
                (Some(service_account), allow, groups);
            rule
        };
        access.into_iter().map(rule).collect()
    }
}
