//! Brings an engine in line with one Topic. At rest it only reads.

use axum::http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use topics_crds::{Declaration, ROUTE_PREFIX};
use topics_protocol::client::{Client, ClientError};
use topics_protocol::relay::IS_NEW_HEADER;
use topics_protocol::{GroupState, Reason, RouterState, Seq, Start, TopicState, TopicType};

use super::prior_store::PriorStore;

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

/// How the topic came to be on this store.
#[derive(Clone, Copy)]
pub struct TopicStart {
    pub prior_store: PriorStore,
    /// The operator has made it, or is about to, and has not yet put all its routes and groups.
    pub is_being_made: bool,
}

impl TopicStart {
    /// Where the routes and groups that would start at the head must start instead, so that they
    /// miss nothing that apps have written while they were not there.
    async fn cursor(self, client: &Client, name: &str) -> Result<Option<Seq>, ClientError> {
        #[derive(Deserialize)]
        struct Gaps {
            gaps: Vec<Gap>,
        }
        #[derive(Deserialize)]
        struct Gap {
            gap_from: Seq,
            reason: Reason,
        }
        if self.is_being_made {
            return Ok(Some(Seq::ZERO));
        } else if self.prior_store != PriorStore::Lost || client.topic(name).await?.is_none() {
            return Ok(None);
        }
        let path = format!("/v0/topics/{name}/gaps");
        let Gaps { gaps } = client.call(Method::GET, &path, None::<&()>).await?;
        let restored = gaps.iter().rfind(|gap| gap.reason == Reason::Restored);
        Ok(restored.map(|gap| gap.gap_from.previous()))
    }
}

/// Whether anything in it starts at wherever the topic's head is when it is put.
pub fn depends_on_the_head(declared: &Declaration) -> bool {
    !declared.routers.is_empty()
        || declared.groups.values().any(|(_, start)| *start == Start::Latest)
}

#[derive(Debug, PartialEq)]
enum Change {
    Configure,
    Put(String, Value),
    Delete(String),
}

pub async fn apply(
    client: &Client,
    name: &str,
    declared: &Declaration,
    found: &Found,
    start_of_topic: TopicStart,
    max_drop: Option<u64>,
) -> Result<Applied, ClientError> {
    if changes(name, declared, found, &[], None).is_empty() {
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
        let cursor = start_of_topic.cursor(client, name).await?;
        let client = match start_of_topic.prior_store {
            PriorStore::Lost => client.clone(),
            PriorStore::Same | PriorStore::NeverApplied => {
                client.clone().with_header(IS_NEW_HEADER, "true")
            }
        };
        for change in changes(name, declared, found, &missing, cursor) {
            match change {
                Change::Configure => {
                    let guard = max_drop.map(|max| format!("?max_drop={max}")).unwrap_or_default();
                    client.put(&format!("/v0/topics/{name}{guard}"), &declared.config).await?;
                }
                Change::Put(path, body) => client.put(&path, &body).await?,
                Change::Delete(path) => client.delete(&path).await?,
            }
        }
    }
    if let Some(target) = missing.pop() {
        return Ok(Applied::TargetMissing(target));
    }
    let in_force = changes(name, declared, &read(client, name).await?, &[], None).is_empty();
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

/// `cursor` stands in for the head, if there is one.
fn changes(
    name: &str,
    declared: &Declaration,
    found: &Found,
    missing: &[String],
    cursor: Option<Seq>,
) -> Vec<Change> {
    let group_path = |group: &str| format!("/v0/topics/{name}/groups/{group}");
    let router_path = |router: &str| format!("/v0/routers/{router}");
    let mut changes = Vec::new();
    if found.state.as_ref().map(|it| &it.config) != Some(&declared.config) {
        changes.push(Change::Configure);
    }

    // Routers come first, since a refused group must not keep them from a topic that takes writes.
    let dropped = found.routers.iter().filter(|it| !declared.routers.contains_key(&it.router));
    changes.extend(dropped.map(|it| Change::Delete(router_path(&it.router))));
    for (router, config) in declared.routers.iter().filter(|it| !missing.contains(&it.1.dest)) {
        if !found.routers.iter().any(|it| it.router == *router && it.config == *config) {
            let mut body = json!(config);
            body["from_seq"] = json!(cursor);
            changes.push(Change::Put(router_path(router), body));
        }
    }

    let dropped = found
        .groups
        .iter()
        .filter(|it| it.config.declared && !declared.groups.contains_key(&it.group));
    changes.extend(dropped.map(|it| Change::Delete(group_path(&it.group))));
    for (group, (config, start)) in &declared.groups {
        if !found.groups.iter().any(|it| it.group == *group && it.config == *config) {
            let mut body = json!(config);
            let instead = cursor.filter(|_| *start == Start::Latest).map(Start::Above);
            body["start"] = json!(instead.unwrap_or(*start));
            changes.push(Change::Put(group_path(group), body));
        }
    }
    changes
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
            state.group = name.into();
            state.config.declared = declared;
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
        assert_eq!(changes("t", &declared, &found, &[], None), []);
        let removals = ["/v0/routers/route:t->u", "/v0/topics/t/groups/g"];
        assert_eq!(
            changes("t", &declare(json!({})), &found, &[], None),
            removals.map(|it| Change::Delete(it.into()))
        );
    }

    #[test]
    fn routes_and_latest_groups_start_at_the_cursor_even_when_the_topic_is_already_there() {
        let groups = json!([{"name": "early"}, {"name": "late", "start": "latest"}]);
        let declared = declare(json!({"routes": [{"to": "u"}], "groups": groups}));
        let found = Found { state: Some(state_of(&declared)), ..Found::default() };
        let starts = |cursor| {
            Value::from_iter(changes("t", &declared, &found, &[], cursor).iter().map(|change| {
                match change {
                    Change::Put(_, body) => body.get("from_seq").unwrap_or(&body["start"]).clone(),
                    other => panic!("{other:?}"),
                }
            }))
        };
        assert_eq!(starts(Some(Seq::ZERO)), json!([0, "earliest", {"from_seq": 0}]));
        assert_eq!(starts(None), json!([null, "earliest", "latest"]));
    }
}
