//! Brings an engine in line with one Topic. At rest it only reads.

use serde_json::{Value, json};
use topics_crds::{Declaration, ROUTE_PREFIX};
use topics_protocol::client::{Client, ClientError};
use topics_protocol::{GroupState, RouterState, TopicConfig, TopicType};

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
struct Held {
    config: Option<TopicConfig>,
    groups: Vec<GroupState>,
    routers: Vec<RouterState>,
}

#[derive(Debug, PartialEq)]
enum Step {
    Put(String, Value),
    Delete(String),
}

pub async fn apply(
    client: &Client,
    name: &str,
    declared: &Declaration,
) -> Result<Applied, ClientError> {
    let held = read(client, name).await?;
    if steps(name, declared, &held, &[]).is_empty() {
        return Ok(Applied::Already);
    }
    let mut missing = Vec::new();
    for router in declared.routers.values() {
        if client.topic(&router.dest).await?.is_none() {
            missing.push(router.dest.clone());
        }
    }
    // A new topic waits for its targets, so that it takes no record that its routes would miss.
    if held.config.is_some() || missing.is_empty() {
        for step in steps(name, declared, &held, &missing) {
            match step {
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

async fn read(client: &Client, name: &str) -> Result<Held, ClientError> {
    let Some(state) = client.topic(name).await? else { return Ok(Held::default()) };
    let groups = match state.kind {
        TopicType::Log => client.list(&format!("/v0/topics/{name}/groups?"), "groups").await?,
        _ => Vec::new(),
    };
    let path = format!("/v0/routers?prefix={ROUTE_PREFIX}{name}-%3E");
    Ok(Held { config: Some(state.config), groups, routers: client.list(&path, "routers").await? })
}

fn steps(name: &str, declared: &Declaration, held: &Held, missing: &[String]) -> Vec<Step> {
    let group_path = |group: &str| format!("/v0/topics/{name}/groups/{group}");
    let router_path = |router: &str| format!("/v0/routers/{router}");
    let mut steps = Vec::new();
    if held.config.as_ref() != Some(&declared.config) {
        steps.push(Step::Put(format!("/v0/topics/{name}"), json!(declared.config)));
    }

    // Routers come first, since a refused group must not keep them from a topic that takes writes.
    let dropped = held.routers.iter().filter(|it| !declared.routers.contains_key(&it.router));
    steps.extend(dropped.map(|it| Step::Delete(router_path(&it.router))));
    for (router, config) in declared.routers.iter().filter(|it| !missing.contains(&it.1.dest)) {
        if !held.routers.iter().any(|it| it.router == *router && it.config == *config) {
            let mut body = json!(config);
            // An app may write to a new topic before its routers are there.
            body["from_seq"] = json!(held.config.is_none().then_some(0));
            steps.push(Step::Put(router_path(router), body));
        }
    }

    let dropped = held
        .groups
        .iter()
        .filter(|it| it.config.declared && !declared.groups.contains_key(&it.group));
    steps.extend(dropped.map(|it| Step::Delete(group_path(&it.group))));
    for (group, (config, start)) in &declared.groups {
        if !held.groups.iter().any(|it| it.group == *group && it.config == *config) {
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
        let held = Held {
            config: Some(declared.config.clone()),
            groups: vec![group("g", true), group("first-use", false)],
            routers: declared
                .routers
                .iter()
                .map(|(name, it)| RouterState::new(name, it.clone()))
                .collect(),
        };
        assert_eq!(steps("t", &declared, &held, &[]), []);
        let removals = ["/v0/routers/route:t->u", "/v0/topics/t/groups/g"];
        assert_eq!(
            steps("t", &declare(json!({})), &held, &[]),
            removals.map(|it| Step::Delete(it.into()))
        );
    }

    #[test]
    fn a_route_copies_all_of_a_new_topic_and_only_the_later_records_of_an_old_one() {
        let declared = declare(json!({"routes": [{"to": "u"}]}));
        let from_seq =
            |config| match steps("t", &declared, &Held { config, ..Held::default() }, &[]).pop() {
                Some(Step::Put(_, body)) => body["from_seq"].clone(),
                other => panic!("{other:?}"),
            };
        assert_eq!(
            [from_seq(None), from_seq(Some(declared.config.clone()))],
            [json!(0), json!(null)]
        );
    }
}
