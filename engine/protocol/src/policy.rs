//! What the operator tells the engines of a namespace, and what they tell sidecars of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// May read every topic of its namespace, and move no cursor.
pub const VIEWER_ACCOUNT: &str = "topics-viewer";
/// May do anything in its namespace but configure or delete a declared topic.
pub const ADMIN_ACCOUNT: &str = "topics-admin";

/// The audience of the tokens that a namespace's engines take.
pub fn audience(namespace: &str) -> String {
    format!("topics.dev/{namespace}")
}

/// What `GET /v0/policy` gives for the policy with this JSON: its SHA-256, in hexadecimal.
pub fn digest(json: &[u8]) -> String {
    Sha256::digest(json).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The body of `PUT /v0/policy`. An unknown field is refused, since it might narrow a grant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    pub namespace: String,
    /// The engine that this copy is for.
    pub engine: String,
    /// The public keys of the cluster's service account tokens, as JSON Web Keys.
    pub signing_keys: Vec<Value>,
    pub engines: BTreeMap<String, Holdings>,
}

/// One engine, and the names that it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Holdings {
    pub url: String,
    /// The namespace's pods may do anything under these.
    pub open_prefixes: Vec<String>,
    pub topics: BTreeMap<String, Vec<Rule>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    pub namespace: String,
    /// Without one, every service account of the namespace.
    pub service_account: Option<String>,
    pub allow: Vec<Right>,
    /// Without a list, any group.
    pub groups: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Right {
    Read,
    Write,
    /// Records only.
    Delete,
}

impl Policy {
    /// The engine that declares this name, or else has the longest open prefix of it. Of equals,
    /// the first by name.
    pub fn holder(&self, name: &str) -> Option<&str> {
        let claim = |holdings: &Holdings| {
            let prefixes = holdings.open_prefixes.iter().filter(|it| name.starts_with(*it));
            let declared = holdings.topics.contains_key(name).then_some(usize::MAX);
            declared.or_else(|| prefixes.map(String::len).max())
        };
        let claims =
            self.engines.iter().rev().filter_map(|(engine, it)| Some((claim(it)?, engine)));
        claims.max_by_key(|(claim, _)| *claim).map(|(_, engine)| engine.as_str())
    }

    /// Who may use a topic that is declared on this engine.
    pub fn rules(&self, topic: &str) -> Option<&[Rule]> {
        self.engines.get(&self.engine)?.topics.get(topic).map(Vec::as_slice)
    }
}

/// The reply to `GET /v0/directory`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Directory {
    /// The URL of each engine of the namespace. Empty without an operator.
    pub engines: BTreeMap<String, String>,
    /// Whether some engine holds the name that was asked about.
    pub found: bool,
    /// That engine, or else the one that answers.
    pub engine: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_declaration_beats_a_prefix_a_longer_prefix_a_shorter_and_then_the_name_decides() {
        let engines = json!({
            "a": {"open_prefixes": ["r:", "s:"]},
            "b": {"open_prefixes": ["r:big:", "s:"], "topics": {"r:own": []}},
        });
        let policy: Policy = from_value(json!({"engines": engines})).unwrap();
        assert_eq!(
            ["r:1", "r:big:1", "r:own", "s:1", "t"].map(|name| policy.holder(name)),
            [Some("a"), Some("b"), Some("b"), Some("a"), None]
        );
    }
}
