//! A group's own routes. Its workers use a queue's.

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::task::block_in_place;
use topics_protocol::relay::ATTEMPT_HEADER;
use topics_protocol::{
    ApiError, CommitRequest, GroupRequest, GroupState, SeekRequest, Start, check_name,
};

use super::step::{self, OutputReply};
use crate::access::Scope;
use crate::caller::Caller;
use crate::openapi::{Operation, having};
use crate::reply::{Outcome, wait_for_disk};
use crate::request::{Call, LISTING, Listing, Outputs, WithOutputs};

pub(super) fn operations() -> Vec<Operation> {
    let path = "/v0/topics/{topic}/groups/{group}";
    vec![
        Operation::new(Method::PUT, path, put)
            .named("putGroup", "Create a group, or replace its config and keep its place")
            .header("Topics-Is-New")
            .takes::<GroupRequest>()
            .or_no_body()
            .gives::<GroupPut>()
            .creates(),
        Operation::new(Method::GET, path, state)
            .named("getGroup", "A group's state")
            .gives::<GroupState>(),
        Operation::new(Method::DELETE, path, delete)
            .named("deleteGroup", "Forget a group")
            .gives::<GroupDeleted>(),
        Operation::new(Method::POST, "/v0/topics/{topic}/groups/{group}/commit", commit)
            .named("commit", "Move a group's cursor forward")
            .takes::<WithOutputs<CommitRequest>>()
            .gives::<Committed>(),
        Operation::new(Method::POST, "/v0/topics/{topic}/groups/{group}/seek", seek)
            .named("seek", "Move a group's cursor anywhere")
            .takes::<SeekRequest>()
            .narrowed(
                json!({"oneOf": (["start", "from_seq", "from_ts"].map(|it| having(&[it], &[])))}),
            )
            .gives::<GroupState>(),
        Operation::new(Method::GET, "/v0/topics/{topic}/groups", list)
            .named("listGroups", "A topic's groups, by name")
            .query(&LISTING)
            .gives::<GroupList>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct GroupPut {
    created: bool,
    #[serde(flatten)]
    state: GroupState,
}

#[derive(Serialize, JsonSchema)]
struct Committed {
    #[serde(flatten)]
    state: GroupState,
    #[serde(skip_serializing_if = "Option::is_none")]
    appended: Option<Vec<OutputReply>>,
}

#[derive(Serialize, JsonSchema)]
struct GroupDeleted {
    topic: String,
    group: String,
    deleted: bool,
}

#[derive(Serialize, JsonSchema)]
struct GroupList {
    topic: String,
    groups: Vec<GroupState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

/// A topic that is missing, or cannot have groups, is reported before anything about the body.
fn check_log(call: &Call, topic: &str) -> Result<(), ApiError> {
    call.store.groups(topic, "", None, 0).map(drop).map_err(|error| call.failure(topic, error))
}

pub(super) async fn names(call: &mut Call, scope: Scope) -> Result<(String, String), ApiError> {
    let (topic, group): (String, String) = call.path().await?;
    call.check_topic(&topic, scope).and(check_name("group", &group))?;
    check_log(call, &topic).map(|()| (topic, group))
}

fn group_state(call: &Caller, topic: &str, group: &str) -> Result<GroupState, ApiError> {
    call.store.group(topic, group).map_err(|error| call.failure(topic, error))
}

/// What routers were sent before this request is not among the topic's later records.
async fn let_copies_arrive(call: &Caller, topic: &str, start: Start) {
    if start != Start::Earliest {
        call.let_routers_finish([call.store.arrivals(topic, None)]).await;
    }
}

async fn put(mut call: Call) -> Outcome {
    let (topic, group) = names(&mut call, Scope::Admin).await?;
    call.query(&[])?;
    let (config, start) = call.body().await?.parse::<GroupRequest>()?.resolve(&topic)?;
    config.dead_letter.iter().try_for_each(|name| call.grant.require_other(Scope::Admin, name))?;
    let_copies_arrive(&call, &topic, start).await;
    let (created, ticket) = call
        .store
        .put_group_by(&call.creator()?, &topic, &group, config, start)
        .map_err(|error| call.failure(&topic, error))?;
    let fields = GroupPut { created, state: group_state(&call, &topic, &group)? };
    call.reply().created(created).after(ticket).await?.json(&fields)
}

async fn state(mut call: Call) -> Outcome {
    let (topic, group) = names(&mut call, Scope::Read).await?;
    call.query(&[])?;
    call.let_routers_finish([call.store.arrivals(&topic, None)]).await;
    call.reply().json(&group_state(&call, &topic, &group)?)
}

async fn delete(mut call: Call) -> Outcome {
    let (topic, group) = names(&mut call, Scope::Steer).await?;
    call.query(&[])?;
    let (deleted, ticket) =
        call.store.delete_group(&topic, &group).map_err(|error| call.failure(&topic, error))?;
    call.reply().after(ticket).await?.json(&GroupDeleted { topic, group, deleted })
}

async fn commit(mut call: Call) -> Outcome {
    let (topic, group) = names(&mut call, Scope::Read).await?;
    call.query(&[])?;
    let body = call.body().await?;
    let request: CommitRequest = body.parse()?;
    call.grant.require_in(Scope::Read, &topic, Some(&group))?;
    let outputs =
        if request.appends()? { Outputs::read(&call, &body)? } else { Outputs::default() };
    let caller: &Caller = &call;
    let for_store = outputs.for_store(caller, call.header(ATTEMPT_HEADER)?);
    let is_step = !for_store.is_empty() || request.expect_cursor().is_some();
    // For a step, this only makes the group if it is new.
    let (_, mut ticket) = call
        .store
        .use_group_by(&call.grant.creator, &topic, &group, request.seq(), !is_step)
        .map_err(|error| call.failure(&topic, error))?;
    let mut written = Vec::new();
    if is_step {
        wait_for_disk(ticket).await?;
        let cursors = (request.expect_cursor(), request.seq());
        (written, ticket) = step::take(caller, &topic, || {
            caller.store.commit_with(&topic, &group, cursors, &for_store)
        })
        .await?;
    }
    drop(body);
    let fields = Committed {
        state: group_state(&call, &topic, &group)?,
        appended: step::report(caller, &outputs, written),
    };
    call.reply().after(ticket).await?.json(&fields)
}

async fn seek(mut call: Call) -> Outcome {
    let (topic, group) = names(&mut call, Scope::Steer).await?;
    call.query(&[])?;
    let start = call.body().await?.parse::<SeekRequest>()?.start()?;
    let_copies_arrive(&call, &topic, start).await;
    let ticket = call
        .store
        .seek_group(&topic, &group, start)
        .map_err(|error| call.failure(&topic, error))?;
    let state = group_state(&call, &topic, &group)?;
    call.reply().after(ticket).await?.json(&state)
}

async fn list(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    check_log(&call, &topic)?;
    let query = call.query(&LISTING)?;
    let page = Listing::of(&query)?;
    let mut groups =
        block_in_place(|| call.store.groups(&topic, page.prefix, page.after, page.limit()))
            .map_err(|error| call.failure(&topic, error))?;
    let next_cursor = page.cut(&mut groups, |state| state.group.clone());
    call.reply().json(&GroupList { topic, groups, next_cursor })
}
