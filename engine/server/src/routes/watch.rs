//! Watching topics over server-sent events.

use std::collections::BTreeMap;
use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, Sleep, sleep};
use topics_protocol::{
    ApiError, ErrorCode, Seq, WatchOptions, WatchRequest, event_id, parse_event_id,
};
use topics_store::{Cursors, OpenSession, SESSION_TTL_MS, SessionError};

use super::subscription::{Position, Subscription};
use crate::access::{Grant, Scope};
use crate::caller::Caller;
use crate::follow::{Follower, Notice, Update};
use crate::openapi::Operation;
use crate::piece::{Load, Piece};
use crate::reply::Outcome;
use crate::request::Parameter::{Flag, Number, Text};
use crate::request::{Call, Parameter, Streaming, from_value};
use crate::shapes::WatchEvent;
use crate::stream::{Source, Stream};
use topics_service::sse;

const LAST_EVENT_ID: &str = "Last-Event-ID";
const CREATE_QUERY: &[Parameter] = &[Flag("lenient")];
/// Room for an event's own lines and a `caught-up` after it, so that a page is not copied again.
const AROUND_DATA_BYTES: usize = 512;
const TOKEN: &[Parameter] = &[Text("token")];
const START: &[Parameter] = &[Number("from_seq"), Number("from_ts"), Flag("tail"), Text("group")];
const OPTIONS: &[Parameter] = &[
    Text("node"),
    Number("limit"),
    Number("max_batch_bytes"),
    Number("heartbeat_ms"),
    Flag("include_data"),
    Flag("include_meta"),
    Flag("include_tags"),
    Text("consistency"),
    Text("match"),
    Flag("wait_for_topic"),
];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::POST, "/v0/watch", create)
            .named("createWatch", "Make a watch session over some topics")
            .query(CREATE_QUERY)
            .takes::<WatchRequest>()
            .gives::<WatchCreated>(),
        Operation::new(Method::GET, "/v0/watch/{wid}", resume)
            .named("streamWatch", "Stream a watch session")
            .query(TOKEN)
            .header(LAST_EVENT_ID)
            .streams::<WatchEvent>(),
        Operation::new(Method::GET, "/v0/topics/{topic}/watch", one_step)
            .named("watchTopic", "Stream one topic, with no session")
            .query(&[START, OPTIONS, TOKEN].concat())
            .header(LAST_EVENT_ID)
            .streams::<WatchEvent>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct WatchCreated {
    wid: String,
    stream_url: String,
    session_ttl_ms: u64,
    topics: BTreeMap<Arc<str>, Position>,
}

fn cursors(topics: &BTreeMap<Arc<str>, Position>) -> Cursors {
    topics.iter().map(|(name, position)| (name.clone(), Some(position.from_seq))).collect()
}

async fn create(mut call: Call) -> Outcome {
    call.grant.require_somewhere(Scope::Read).and(call.grant.require_some_grant())?;
    let lenient = call.query(CREATE_QUERY)?.flag("lenient")?.unwrap_or(false);
    let request = call.body().await?.if_small()?.parse()?;
    let Subscription { options, topics } = Subscription::of(&call, &request, lenient).await?;
    let Grant { creator, identity, .. } = &*call.grant;
    let created = call.store.create_session_by(creator, identity, options, cursors(&topics));
    let (id, ticket) = created.map_err(|error| call.with_holder(error))?;
    let wid = format!("wid_{id:032x}");
    let stream_url = format!("/v0/watch/{wid}");
    let session_ttl_ms = SESSION_TTL_MS;
    call.reply().after(ticket).await?.json(&WatchCreated {
        wid,
        stream_url,
        session_ttl_ms,
        topics,
    })
}

async fn resume(Streaming(mut call): Streaming) -> Outcome {
    let wid: String = call.path().await?;
    let id = wid.strip_prefix("wid_").and_then(|hex| u128::from_str_radix(hex, 16).ok());
    let mut session =
        call.store.find_session(id.ok_or(SessionError::NotFound)?, &call.grant.identity)?;
    let allowed = may_read(&session.cursors);
    allowed(&call.grant)?;
    call.query(TOKEN)?;
    rewind(&call, &mut session.cursors)?;
    let stream = match Stream::admit(&call) {
        Ok(stream) => stream,
        Err(failure) => return Ok(failure.for_stream(&call.head.headers)),
    };
    stream.open(allowed, || {
        let mut watcher = Watcher::new(&call, session.cursors.clone(), session.options.clone());
        // An awaited topic is newer than its session too, and has replaced nothing.
        if !session.options.wait_for_topic {
            session.replaced.iter().for_each(|topic| watcher.follower.mark_replaced(topic));
        }
        let (session, superseded) = session.open();
        Watcher { session: Some(session), superseded: superseded.happened().boxed(), ..watcher }
    })
}

async fn one_step(Streaming(mut call): Streaming) -> Outcome {
    let topic = call.topic(Scope::Read).await?;
    let query = call.query(&[START, OPTIONS, TOKEN].concat());
    let may_wait = query.as_ref().is_ok_and(|query| query.flag("wait_for_topic") == Ok(Some(true)));
    if !may_wait && !call.store.exists(&topic) {
        return Err(call.missing(&topic).into());
    }
    let query = query?;
    let stream = match Stream::admit(&call) {
        Ok(stream) => stream,
        Err(failure) => return Ok(failure.for_stream(&call.head.headers)),
    };
    let mut request = query.fields(OPTIONS)?;
    // It is a tag, unless it is one of the longer forms as JSON.
    if let Some(Ok(form @ Value::Array(_))) = query.text("match").map(serde_json::from_str) {
        request.insert("match".into(), form);
    }
    request.insert("topics".into(), json!({topic: query.fields(START)?}));
    let Subscription { options, topics } =
        Subscription::of(&call, &from_value(request.into())?, false).await?;
    let mut cursors = cursors(&topics);
    rewind(&call, &mut cursors)?;
    stream.open(may_read(&cursors), || Watcher::new(&call, cursors, options.into()))
}

fn may_read(cursors: &Cursors) -> impl Fn(&Grant) -> Result<(), ApiError> + use<> {
    let topics = Vec::from_iter(cursors.keys().cloned());
    move |grant| topics.iter().try_for_each(|topic| grant.require(Scope::Read, topic))
}

/// Goes back to what the client says it has.
fn rewind(call: &Call, cursors: &mut Cursors) -> Result<(), ApiError> {
    let Some(id) = call.head.headers.get(LAST_EVENT_ID).filter(|id| !id.is_empty()) else {
        return Ok(());
    };
    let had = parse_event_id(id.as_bytes())?;
    for (topic, cursor) in cursors {
        *cursor = had.get(&**topic).copied().or(*cursor);
    }
    Ok(())
}

struct Watcher {
    follower: Follower,
    stopped: BoxFuture<'static, ()>,
    heartbeat_timer: Pin<Box<Sleep>>,
    heartbeat: Duration,
    cursors: BTreeMap<Arc<str>, Seq>,
    /// Whether a cursor has moved since the last id was sent.
    moved: bool,
    session: Option<OpenSession>,
    superseded: BoxFuture<'static, ()>,
}

impl Watcher {
    fn new(caller: &Caller, cursors: Cursors, options: Arc<WatchOptions>) -> Self {
        let mut cursors =
            BTreeMap::from_iter(cursors.into_iter().filter_map(|(topic, seq)| Some((topic, seq?))));
        let mut follower = Follower::new(caller.clone());
        cursors
            .iter_mut()
            .for_each(|(topic, seq)| *seq = follower.add(topic.clone(), *seq, options.clone()));
        let stop = caller.app.stop.clone();
        Watcher {
            follower,
            stopped: async move { stop.requested().await }.fuse().boxed(),
            heartbeat_timer: Box::pin(sleep(Duration::from_millis(options.heartbeat_ms))),
            heartbeat: Duration::from_millis(options.heartbeat_ms),
            cursors,
            moved: false,
            session: None,
            superseded: std::future::pending().boxed(),
        }
    }

    fn put_id(&mut self, events: &mut Vec<u8>) {
        let id = event_id(&self.cursors);
        // Writing into memory cannot fail.
        let _ = writeln!(events, "id: {id}");
        self.moved = false;
    }

    fn put_events(
        &mut self,
        events: &mut Vec<u8>,
        Update { topic, notices, load }: Update,
    ) -> Load {
        for (notice, cursor) in notices {
            match cursor {
                Some(cursor) => self.cursors.insert(topic.clone(), cursor),
                None => self.cursors.remove(&topic),
            };
            self.session.iter().for_each(|session| session.sent(&topic, cursor));
            let (name, data) = match notice {
                Notice::Tombstone(data) => ("tombstone", data),
                Notice::Records(data) => ("record", data),
                Notice::CaughtUp(data) => ("caught-up", data),
                Notice::Deleted(data) => ("topic-deleted", data),
                Notice::Failed(error) => {
                    let mut fields = sse::error_fields(&error);
                    fields["topic"] = json!(topic);
                    ("error", fields.to_string().into_bytes())
                }
                Notice::Moved => {
                    self.moved = true;
                    continue;
                }
            };
            self.put_id(events);
            events.reserve(data.len() + AROUND_DATA_BYTES);
            for part in [b"event: ", name.as_bytes(), b"\ndata: ", &data, b"\n\n"] {
                events.extend_from_slice(part);
            }
        }
        load
    }
}

impl Source for Watcher {
    fn start_id(&self) -> Option<String> {
        Some(event_id(&self.cursors))
    }

    async fn next(&mut self) -> Result<Piece, ApiError> {
        let mut load = Load::default();
        let mut events = Vec::new();
        // Putting a timer off costs far less than making a new one.
        self.heartbeat_timer.as_mut().reset(Instant::now() + self.heartbeat);
        while events.is_empty() {
            tokio::select! {
                biased;
                () = &mut self.superseded => {
                    return Err(ApiError::new(ErrorCode::InvalidRequest, "a newer stream has taken over this watch"));
                }
                () = &mut self.stopped => break,
                () = &mut self.heartbeat_timer => break,
                update = self.follower.next() => load = self.put_events(&mut events, update?),
            }
        }
        // Or a reconnect would be told of a gap in records that it had meant to skip.
        if events.is_empty() && self.moved {
            self.put_id(&mut events);
            events.extend(sse::heartbeat());
        }
        Ok(Piece::new(events, load))
    }
}
