//! Who may use a topic.

use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use topics_protocol::policy::{Right, Rule};

use crate::{Topic, TopicSpec, approval_token, approves};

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
        rules(self.access.as_deref(), namespace)
    }
}

impl Topic {
    /// The token that would approve taking its list of grants away, while that waits for approval.
    pub fn held_opening(&self) -> Option<String> {
        let before =
            self.status.as_ref()?.details.access.as_ref().filter(|_| self.spec.access.is_none())?;
        let token = approval_token(&json!([self.namespace(), self.name_any(), "access", before]));
        (!approves(self, &token)).then_some(token)
    }

    /// Its list of grants, or the one that it had, if taking that away is held.
    pub fn access_in_force(&self) -> Option<&[AccessSpec]> {
        match self.held_opening() {
            Some(_) => self.status.as_ref()?.details.access.as_deref(),
            None => self.spec.access.as_deref(),
        }
    }

    /// What its engine is to enforce.
    pub fn rules_in_force(&self, namespace: &str) -> Vec<Rule> {
        rules(self.access_in_force(), namespace)
    }
}

fn rules(access: Option<&[AccessSpec]>, namespace: &str) -> Vec<Rule> {
    let mut anyone = Rule::default();
    anyone.namespace = namespace.into();
    anyone.allow = vec![Right::Read, Right::Write];
    let Some(access) = access else { return vec![anyone] };
    let rule = |AccessSpec { service_account, namespace: own, allow, groups }| {
        let mut rule = Rule::default();
        rule.namespace = own.unwrap_or_else(|| namespace.into());
        rule.service_account = Some(service_account);
        rule.allow = allow;
        rule.groups = groups;
        rule
    };
    access.iter().cloned().map(rule).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;
    use crate::APPROVE;

    fn topic(spec: Value, status: Value, approval: &str) -> Topic {
        let metadata = json!({"name": "t", "annotations": {APPROVE: approval}});
        from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn null_closes_a_topic_and_no_list_is_never_written_as_null() {
        assert_eq!(topic(json!({"access": null}), json!({}), "").rules_in_force("shop"), []);
        assert_eq!(json!(TopicSpec::default()).get("access"), None);
    }

    #[test]
    fn a_list_stays_in_force_until_its_removal_is_approved() {
        let had = || json!({"access": [{"serviceAccount": "app", "allow": ["read"]}]});
        let account = |it: &Topic| it.rules_in_force("shop")[0].service_account.clone();
        let held = topic(json!({}), had(), "another");
        assert_eq!(account(&held).as_deref(), Some("app"));
        assert_eq!(account(&topic(json!({}), had(), &held.held_opening().unwrap())), None);
        assert_eq!(topic(json!({}), json!({"access": []}), "").rules_in_force("shop"), []);
        assert_eq!(topic(json!({"access": []}), had(), "").held_opening(), None);
    }
}
