//! Brings an engine in line with one Topic. At rest it only reads.

use serde_json::{Value, json};
use topics_crds::{Declaration, ROUTE_PREFIX};
use topics_protocol::client::{Client, ClientError};
use topics_protocol::{GroupState, RouterState, TopicState, TopicType};

pub enum Applied {
    Already,
    Changed,
    /// The engine reads back something else.
    Differs,
    /// A route has nowhere to go. All else is in force, unless the topic is new.
    TargetMissing(String),
}

/// What an engine holds of one topic.
#[derive(Default)]
pub struct Found {
    pub state: Option<TopicState>,
    pub groups: Vec<GroupState>,
    routers: Vec<RouterState>,
}

#[derive(Debug, PartialEq)]
enum Step {
    Configure,
    Put(String, Value),
    Delete(String),
}

pub async fn apply(
    client: &Client,
    name: &str,
    declared: &Declaration,
    found: &Found,
    max_drop: Option<u64>,
) -> Result<Applied, ClientError> {
    if steps(name, declared, found, &[]).is_empty() {
        return Ok(Applied::Already);
    }
    let mut missing = Vec::new();
    for router in declared.routers.values() {
        if client.topic(&router.dest).await?.is_none() {
            missing.push(router.dest.clone());
        }
    }
    // A new topic waits for its targets, so that it takes no record that its routes would miss.
    if found.state.is_some() || missing.is_empty() {
        for step in steps(name, declared, found, &missing) {
            match step {
                Step::Configure => {
                    let guard = max_drop.map(|max| format!("?max_drop={max}")).unwrap_or_default();
                    client.put(&format!("/v0/topics/{name}{guard}"), &declared.config).await?;
                }
                Step::Put(path, body) => client.put(&path, &body).await?,
                Step::Delete(path) => client.delete(&path).await?,
            }
        }
    }
    if let Some(target) = missing.pop() {
        return Ok(Applied::TargetMissing(target));
    }
    let in_force = steps(name, declared, &read(client, name).await?, &[]).is_empty();
    Ok(if in_force { Applied::Changed } else { Applied::Differs })
}

pub async fn read(client: &Client, name: &str) -> Result<Found, ClientError> {
    let Some(state) = client.topic(name).await? else { return Ok(Found::default()) };
    let groups = match state.kind {
        TopicType::Log => client.list(&format!("/v0/topics/{name}/groups?"), "groups").await?,
        _ => Vec::new(),
    };
    let path = format!("/v0/routers?prefix={ROUTE_PREFIX}{name}-%3E");
    Ok(Found { state: Some(state), groups, routers: client.list(&path, "routers").await? })
}

fn steps(name: &str, declared: &Declaration, found: &Found, missing: &[String]) -> Vec<Step> {
    let group_path = |group: &str| format!("/v0/topics/{name}/groups/{group}");
    let router_path = |router: &str| format!("/v0/routers/{router}");
    let mut steps = Vec::new();
    if found.state.as_ref().map(|it| &it.config) != Some(&declared.config) {
        steps.push(Step::Configure);
    }

    // Routers come first, since a refused group must not keep them from a topic that takes writes.
    let dropped = found.routers.iter().filter(|it| !declared.routers.contains_key(&it.router));
    steps.extend(dropped.map(|it| Step::Delete(router_path(&it.router))));
    for (router, config) in declared.routers.iter().filter(|it| !missing.contains(&it.1.dest)) {
        if !found.routers.iter().any(|it| it.router == *router && it.config == *config) {
            let mut body = json!(config);
            // An app may write to a new topic before its routers are there.
            body["from_seq"] = json!(found.state.is_none().then_some(0));
            steps.push(Step::Put(router_path(router), body));
        }
    }

    let dropped = found
        .groups
        .iter()
        .filter(|it| it.config.declared && !declared.groups.contains_key(&it.group));
    steps.extend(dropped.map(|it| Step::Delete(group_path(&it.group))));
    for (group, (config, start)) in &declared.groups {
        if !found.groups.iter().any(|it| it.group == *group && it.config == *config) {
            let mut body = json!(config);
            body["start"] = json!(start);
            steps.push(Step::Put(group_path(group), body));
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use topics_crds::TopicSpec;

    use super::*;

    fn state_of(declared: &Declaration) -> TopicState {
        let mut state = TopicState::default();
        state.config = declared.config.clone();
        state
    }

    fn declare(spec: Value) -> Declaration {
        serde_json::from_value::<TopicSpec>(spec).unwrap().declare("t").unwrap()
    }

    #[test]
    fn only_what_a_manifest_made_is_removed_with_its_line() {
        let declared = declare(json!({"groups": [{"name": "g"}], "routes": [{"to": "u"}]}));
        let group = |name: &str, declared| {
            let mut state = GroupState::default();
            (state.group, state.config.declared) = (name.into(), declared);
            state
        };
        let found = Found {
            state: Some(state_of(&declared)),
            groups: vec![group("g", true), group("first-use", false)],
            routers: declared
                .routers
                .iter()
                .map(|(name, it)| RouterState::new(name, it.clone()))
                .collect(),
        };
        assert_eq!(steps("t", &declared, &found, &[]), []);
        let removals = ["/v0/routers/route:t->u", "/v0/topics/t/groups/g"];
        assert_eq!(
            steps("t", &declare(json!({})), &found, &[]),
            removals.map(|it| Step::Delete(it.into()))
        );
    }

    #[test]
    fn a_route_copies_all_of_a_new_topic_and_only_the_later_records_of_an_old_one() {
        let declared = declare(json!({"routes": [{"to": "u"}]}));
        let from_seq =
            |state| match steps("t", &declared, &Found { state, ..Found::default() }, &[]).pop() {
                Some(Step::Put(_, body)) => body["from_seq"].clone(),
                other => panic!("{other:?}"),
            };
        assert_eq!([from_seq(None), from_seq(Some(state_of(&declared)))], [json!(0), json!(null)]);
    }
}
