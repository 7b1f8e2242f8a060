//! The statuses that the operator writes.

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AccessSpec, ArchiveDetails, Takeover, TaskDetails};

/// What the operator last saw, in the form that kstatus reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status<Details> {
    /// The generation that the conditions describe; -1 until the operator has looked.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,

    /// Ready, Reconciling and Stalled. A paused object has no Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    #[serde(flatten)]
    pub details: Details,
}

fn unobserved() -> i64 {
    -1
}

impl<Details> Status<Details> {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The condition whose reason and message say how the object stands: Ready, unless it is paused.
    pub fn summary(&self) -> Option<&Condition> {
        self.condition("Ready").or(self.conditions.first())
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}

pub type TopicStatus = Status<TopicDetails>;
pub type EngineStatus = Status<EngineDetails>;
pub type PolicyStatus = Status<PolicyDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopicDetails {
    /// The limits in force on the engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionInForce>,

    /// A change that would destroy records or open the topic, and waits for approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,

    /// Stands for the labels and retention that the Topic had when it was last applied in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<String>,

    /// The grants in force, if there is a list. They stay if the list is taken away without approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Vec<AccessSpec>>,

    /// The store on which it was last applied in full. On any other, its readers are told of a loss.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store_id: Option<String>,

    /// Whether the operator is making the topic, so that its routes and groups start at its first record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_being_made: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetentionInForce {
    /// Absent if there is no such limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<InForce>,
    /// Absent if there is no such limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap_records: Option<InForce>,
    /// Absent if there is no such limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap_bytes: Option<InForce>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InForce {
    /// As a manifest would write it.
    pub value: String,
    /// Topic, RetentionPolicy/NAME, or Held for the value from before a held change.
    pub from: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    /// The value of the annotation topics.dev/approve that lets it through.
    pub token: String,
    /// What it would destroy or open.
    pub cost: String,
    /// When that was worked out.
    pub priced_at: Time,
    /// The RetentionPolicies on which it can be approved too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EngineDetails {
    /// The id of the store on the volume. A volume without it is taken for lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store_id: Option<String>,

    /// The node that the engine's pod is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,

    /// The claim that the engine runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,

    /// The archive, as the engine last reported it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveDetails>,

    /// The last handover or failover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_takeover: Option<Takeover>,

    /// The term of the last failover. Changes from just before it may have been lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover_term: Option<u64>,

    /// The claims that were left behind by failovers. Each may hold records that were never shipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub old_claims: Vec<String>,

    /// Whether the engine has been seen to have a backup of that store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_backed_up: bool,

    /// When the newest whole backup of that store was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_backup_at: Option<Time>,

    /// A store that is not its own, which the engine has found on its volume or in its archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_store: Option<String>,

    /// When that store took the place of a lost one, was restored or failed over. Topics made since then lost nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovered_at: Option<Time>,

    /// The orphans that were on the lost volume. Readers are told if one is declared again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_orphans: Vec<String>,

    /// Whether that store never held a record, and is giving way to one in another storage class.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_moving: bool,

    /// The first 100 topics that are kept with no Topic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<String>,

    /// The open prefixes that it serves. No other engine can take one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_prefixes: Vec<String>,

    /// The first 20 topics in which a read or the scrub has met damage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged_topics: Vec<String>,

    /// The pod's resources, if the namespace's LimitRanges or quotas refused those of the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fitted_resources: Option<FittedResources>,

    /// Since when Kubernetes has refused the engine's pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_refused_since: Option<Time>,

    /// The last verify or repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskDetails>,

    /// What could cost data later, though the engine serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FittedResources {
    /// What the spec asked for. When that changes, they are fitted anew.
    pub asked: ResourceRequirements,
    /// What the pod has.
    pub given: ResourceRequirements,
}

impl EngineDetails {
    /// Names the store since it last lost anything. What was applied under another name may be missing.
    pub fn unbroken_store(&self) -> Option<String> {
        let id = self.store_id.as_ref()?;
        Some(self.failover_term.map_or(id.clone(), |term| format!("{id}-{term}")))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PolicyDetails {
    /// The value of the annotation topics.dev/approve that lets this spec through on every Topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}
