//! From a Topic, its policies and what its engine holds, to the config that is to be in force.

use axum::http::Method;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;
use topics_crds::{
    Declaration, Hold, InForce, Limit, RetentionInForce, Terms, Topic, TopicEngine, approval_token,
    approves, govern, is_stricter,
};
use topics_protocol::client::{Client, ClientError};
use topics_protocol::{TopicConfig, WouldDrop};

use super::apply::{Found, read};
use super::ceilings::approved_ceiling;
use super::context::Context;
use super::hold;
use crate::seen::Seen;
use crate::status::now_in_seconds;
use crate::verdict::Step;
use crate::verdict::{Phase, reason};

pub struct Desired<'a> {
    topic: &'a Topic,
    policies: &'a [Terms],
    /// With the policies applied.
    pub declaration: Declaration,
    origins: [Option<&'a Terms>; 3],
}

pub struct Plan {
    pub config: TopicConfig,
    /// For a change that was found harmless, in case that stops being so.
    pub max_drop: Option<u64>,
    pub hold: Option<Hold>,
    /// What the change destroys, when it is not held.
    destroys: Option<String>,
}

impl<'a> Desired<'a> {
    pub fn of(topic: &'a Topic, policies: &'a [Terms]) -> Step<Self> {
        let declared = topic.spec.declare(&topic.name_any());
        let mut declaration = declared
            .map_err(|error| Phase::Stalled.because(reason::INVALID_SPEC, error.to_string()))?;
        let origins = govern(&topic.spec, &mut declaration.config, policies);
        Ok(Desired { topic, policies, declaration, origins })
    }

    pub fn in_force(&self, config: &TopicConfig) -> RetentionInForce {
        let [ttl, cap_records, cap_bytes] = Limit::ALL.map(|limit| {
            let from = match self.origins[limit as usize] {
                _ if limit.get(config) != limit.get(&self.declaration.config) => "Held".into(),
                Some(policy) => format!("RetentionPolicy/{}", policy.name),
                None => "Topic".into(),
            };
            (limit.get(config) > 0).then(|| InForce { value: limit.spell(limit.get(config)), from })
        });
        RetentionInForce { ttl, cap_records, cap_bytes }
    }

    /// What the Topic itself puts into its retention.
    pub fn retention_digest(&self) -> String {
        approval_token(&json!([self.topic.labels(), self.topic.spec.retention]))
    }

    /// The policy that sets this limit, if approving that policy also approves this change. An approved
    /// ceiling always counts. An approved default counts only while the Topic's labels and retention are
    /// unchanged, since otherwise it was an edit of the Topic that lowered the limit.
    fn approver(&self, limit: Limit) -> Option<&'a Terms> {
        let is_unchanged = self
            .topic
            .status
            .as_ref()
            .is_some_and(|it| it.details.basis == Some(self.retention_digest()));
        self.origins[limit as usize]
            .filter(|it| is_unchanged || it.ceiling(limit) == limit.get(&self.declaration.config))
    }

    /// The strictest value that some policy has been approved for, or 0.
    fn approved(&self, limit: Limit) -> u64 {
        match self.approver(limit) {
            Some(policy) if policy.is_approved => limit.get(&self.declaration.config),
            _ => approved_ceiling(self.policies, limit),
        }
    }
}

/// Decides which config to apply now. If the change could destroy records, a dry run on the engine counts
/// them. A harmless or approved change is applied whole. Otherwise its risky parts keep their old values.
pub async fn plan(
    context: &Context,
    client: &Client,
    wanted: &Desired<'_>,
    found: &Found,
) -> Result<Plan, ClientError> {
    #[derive(Deserialize)]
    struct DryRun {
        would_drop: WouldDrop,
    }
    let topic = wanted.topic;
    let to = &wanted.declaration.config;
    let name = wanted.topic.name_any();
    let mut plan = Plan { config: to.clone(), max_drop: None, hold: None, destroys: None };
    let Some(state) = found.state.as_ref().filter(|it| !hold::risks(&it.config, to).is_empty())
    else {
        return Ok(plan);
    };
    let DryRun { would_drop } =
        client.call(Method::PUT, &format!("/v0/topics/{name}?dry_run=true"), Some(to)).await?;
    let now = Timestamp::now();
    let is_declared = |group: &str| wanted.declaration.groups.contains_key(group);
    let groups = hold::active_groups(&found.groups, is_declared, now.as_millisecond() as u64);
    let Some(cost) = hold::cost(state, &groups, to, &would_drop) else {
        // Harmless, so it needs no approval.
        let records = would_drop.records;
        let count = state.count;
        let risks = hold::risks(&state.config, to).join(" and ");
        plan.max_drop = Some(hold::max_harmless_drop(state, &groups).max(records));
        plan.destroys = (records > 0).then(|| {
            format!(
                "{risks} would destroy {records} of {count} records, which no group is waiting for"
            )
        });
        return Ok(plan);
    };
    let while_held = hold::while_held(
        &state.config,
        to,
        |limit| wanted.approved(limit),
        approved_ceiling(wanted.policies, Limit::Ttl),
    );
    let token = hold::token(&topic.namespace().unwrap_or_default(), &name, &while_held, to);
    if context.settings.no_holds || while_held == *to || approves(topic, &token) {
        return Ok(Plan { destroys: Some(cost), ..plan });
    }
    let waiting = Limit::ALL.into_iter().filter(|it| is_stricter(it.get(to), it.get(&while_held)));
    let mut policies =
        Vec::from_iter(waiting.filter_map(|it| Some(wanted.approver(it)?.name.clone())));
    let sets_ceiling = |it: &&Terms| {
        while_held.ttl_ceiling_ms != to.ttl_ceiling_ms
            && to.ttl_ceiling_ms > 0
            && it.ceiling(Limit::Ttl) == to.ttl_ceiling_ms
    };
    policies.extend(wanted.policies.iter().filter(sets_ceiling).map(|it| it.name.clone()));
    policies.sort();
    policies.dedup();
    let priced_at = now_in_seconds();
    plan.config = while_held;
    plan.hold = Some(Hold { token, cost, priced_at, policies });
    Ok(plan)
}

/// What applying the Topic under these policies would hold or destroy. It changes nothing.
pub async fn preview(context: &Context, topic: &Topic, policies: &[Terms]) -> Step<Option<String>> {
    let namespace = topic.namespace().unwrap_or_default();
    let engine = topic.spec.engine_name();
    let Ok(wanted) = Desired::of(topic, policies) else { return Ok(None) };
    let client = context.trust.engine(&namespace, engine);
    let found = match read(&client, &topic.name_any()).await {
        Ok(found) => found,
        Err(error) => {
            // An engine that has never had a store has nothing to lose.
            let engine =
                context.cluster.api::<Seen<TopicEngine>>(&namespace).get_opt(engine).await?;
            let has_store = engine.is_some_and(|it| {
                it.status.as_ref().is_some_and(|it| it.details.store_id.is_some())
            });
            return if has_store { Err(error.into()) } else { Ok(None) };
        }
    };
    let Plan { hold, destroys, .. } = plan(context, &client, &wanted, &found).await?;
    let is_opened = topic.access_in_force().is_none()
        && topic.status.as_ref().is_some_and(|it| it.details.access.is_some());
    let not_held = destroys.into_iter().chain(is_opened.then(|| hold::ACCESS_REMOVAL.into()));
    let held = hold::with_access_removal(hold, topic).as_ref().map(hold::message);
    let notes =
        Vec::from_iter(held.into_iter().chain(not_held.map(|cost| format!("not held: {cost}"))));
    Ok((!notes.is_empty()).then(|| notes.join("; ")))
}
