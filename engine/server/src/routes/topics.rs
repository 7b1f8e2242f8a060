//! The routes that make, read, list and delete topics.

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use topics_protocol::{Activity, ConfigRequest, Seq, TopicConfig, TopicState, WouldDrop};
use topics_store::{Configure, Gap};

use crate::access::Scope;
use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::{Call, LISTING, Listing, Parameter};

const MAX_LISTED_GAPS: usize = 100;
const PUT_QUERY: &[Parameter] = &[Parameter::Flag("dry_run"), Parameter::Number("max_drop")];
const STATE_QUERY: &[Parameter] = &[Parameter::Text("touch")];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::PUT, "/v0/topics/{topic}", put)
            .named("putTopic", "Create a topic, or replace its whole config")
            .query(PUT_QUERY)
            .header("Topics-Is-New")
            .takes::<ConfigRequest>()
            .or_no_body()
            .gives::<PutReply>()
            .creates(),
        Operation::new(Method::GET, "/v0/topics/{topic}", state)
            .named("getTopic", "A topic's state")
            .query(STATE_QUERY)
            .gives::<TopicState>(),
        Operation::new(Method::GET, "/v0/topics/{topic}/gaps", gaps)
            .named("listGaps", "A topic's recent gaps")
            .gives::<GapList>(),
        Operation::new(Method::GET, "/v0/topics/{topic}/activity", activity)
            .named("getActivity", "A topic's rate of writes, and the time of its oldest record")
            .gives::<Activity>(),
        Operation::new(Method::GET, "/v0/topics", list)
            .named("listTopics", "Topics, by name")
            .query(&LISTING)
            .gives::<TopicList>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct PutReply<'a> {
    topic: &'a str,
    created: bool,
    config: &'a TopicConfig,
    #[serde(skip_serializing_if = "Option::is_none")]
    would_drop: Option<WouldDrop>,
}

async fn put(mut call: Call) -> Outcome {
    let topic = &call.topic(Scope::Admin).await?;
    let query = call.query(PUT_QUERY)?;
    let dry_run = query.flag("dry_run")?.unwrap_or(false);
    let max_drop = query.number("max_drop")?;
    let request = call.body().await?.parse()?;
    let config = &call.config(topic, request)?;

    let mut configure = Configure::to(config.clone());
    configure.dry_run = dry_run;
    configure.max_drop = max_drop;
    configure.creator = call.creator()?;
    let done = call.store.configure(topic, configure).map_err(|error| call.with_holder(error))?;
    let created = done.created;
    let would_drop = dry_run.then_some(done.would_drop);
    let reply = call.reply().created(created && !dry_run).after(done.ticket).await?;
    reply.json(&PutReply { topic, created, config, would_drop })
}

async fn state(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    call.let_routers_finish([call.store.arrivals(&topic, None)]).await;
    let state = call.store.topic(&topic).ok_or_else(|| call.missing(&topic))?;
    call.query(STATE_QUERY)?;
    call.reply().json(&state)
}

async fn activity(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    let activity = call.store.activity(&topic).ok_or_else(|| call.missing(&topic))?;
    call.query(&[])?;
    call.reply().json(&activity)
}

#[derive(Serialize, JsonSchema)]
struct GapList<'a> {
    topic: &'a str,
    gaps: &'a [Gap],
}

async fn gaps(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    let gaps = call.store.gaps(&topic).ok_or_else(|| call.missing(&topic))?;
    call.query(&[])?;
    let recent = &gaps[gaps.len().saturating_sub(MAX_LISTED_GAPS)..];
    call.reply().json(&GapList { topic: &topic, gaps: recent })
}

#[derive(Serialize, JsonSchema)]
struct Summary {
    topic: String,
    head_seq: Seq,
    earliest_seq: Seq,
    count: u64,
    bytes: u64,
    durable: bool,
    effective_priority: i64,
}

impl From<TopicState> for Summary {
    fn from(state: TopicState) -> Self {
        let TopicState { topic, head_seq, earliest_seq, count, bytes, effective_priority, .. } =
            state;
        let durable = state.config.durable;
        Summary { topic, head_seq, earliest_seq, count, bytes, durable, effective_priority }
    }
}

#[derive(Serialize, JsonSchema)]
struct TopicList {
    topics: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

async fn list(call: Call) -> Outcome {
    call.grant.require_somewhere(Scope::Read)?;
    let query = call.query(&LISTING)?;
    let page = Listing::of(&query)?;
    let mut names = call
        .store
        .names(page.prefix, page.after, page.limit(), |name| call.grant.allows(Scope::Read, name));
    let next_cursor = page.cut(&mut names, |name| name.to_string());
    let states = names.iter().filter_map(|name| call.store.topic(name));
    call.reply().json(&TopicList { topics: states.map(Summary::from).collect(), next_cursor })
}
