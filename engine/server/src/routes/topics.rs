use serde::Serialize;
use serde_json::json;
use topics_protocol::{Seq, TopicConfig, TopicState, WouldDrop, check_name};
use topics_store::Configure;

use crate::keys::Scope;
use crate::reply::Outcome;
use crate::request::Call;

const DEFAULT_PAGE_SIZE: u64 = 100;
const MAX_PAGE_SIZE: u64 = 1000;
const MAX_LISTED_GAPS: usize = 100;

#[derive(Serialize)]
struct PutReply<'a> {
    topic: &'a str,
    created: bool,
    config: &'a TopicConfig,
    #[serde(skip_serializing_if = "Option::is_none")]
    would_drop: Option<WouldDrop>,
}

pub(super) async fn put(mut call: Call) -> Outcome {
    let topic = &call.topic(Scope::Admin).await?;
    let query = call.query(&["dry_run", "max_drop"])?;
    let (dry_run, max_drop) = (query.flag("dry_run")?.unwrap_or(false), query.number("max_drop")?);
    let request = call.body().await?.parse()?;
    let config = &call.config(topic, request)?;

    let mut configure = Configure::to(config.clone());
    (configure.dry_run, configure.max_drop) = (dry_run, max_drop);
    let done = call.store.configure(topic, configure)?;
    let (created, would_drop) = (done.created, dry_run.then_some(done.would_drop));
    let reply = call.reply().created(created && !dry_run).after(done.ticket).await?;
    reply.json(&PutReply { topic, created, config, would_drop })
}

pub(super) async fn state(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    let state = call.store.topic(&topic).ok_or_else(|| call.missing(&topic))?;
    call.query(&["touch"])?;
    call.reply().json(&state)
}

pub(super) async fn gaps(mut call: Call) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    let gaps = call.store.gaps(&topic).ok_or_else(|| call.missing(&topic))?;
    call.query(&[])?;
    let recent = &gaps[gaps.len().saturating_sub(MAX_LISTED_GAPS)..];
    call.reply().json(&json!({"topic": topic, "gaps": recent}))
}

#[derive(Serialize)]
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

#[derive(Serialize)]
struct ListReply<'a> {
    topics: Vec<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<&'a str>,
}

pub(super) async fn list(call: Call) -> Outcome {
    call.grant.require_scope(Scope::Read)?;
    let query = call.query(&["prefix", "page_size", "cursor"])?;
    let page_size = query.number("page_size")?.filter(|size| *size > 0);
    let page_size = page_size.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE) as usize;
    let cursor = query.text("cursor").filter(|cursor| !cursor.is_empty());
    cursor.map_or(Ok(()), |cursor| check_name("cursor", cursor))?;

    let prefix = query.text("prefix").unwrap_or_default();
    let names = call.store.names(prefix, cursor, page_size + 1, |name| call.grant.covers(name));
    let next_cursor = (names.len() > page_size).then(|| &*names[page_size - 1]);
    let states = names.iter().take(page_size).filter_map(|name| call.store.topic(name));
    call.reply().json(&ListReply { topics: states.map(Summary::from).collect(), next_cursor })
}
