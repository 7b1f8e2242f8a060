//! `GET /v0/ws`: subscribing and publishing over one WebSocket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::Method;
use bytes::Bytes;
use futures::future::{BoxFuture, ready};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::time::sleep;
use topics_protocol::ApiError;
use topics_protocol::relay::START_HEADER;

use super::append::AppendReply;
use super::subscription::{Subscription, check_width};
use super::write::{Sent, write};
use crate::access::Scope;
use crate::caller::Caller;
use crate::follow::{Follower, Notice, Update};
use crate::openapi::{Gives, Operation};
use crate::piece::{Load, Piece};
use crate::reply::{Outcome, Reply};
use crate::request::{JsonBody, Parameter, Streaming, Transport, from_value, unknown};
use crate::stream::HEARTBEAT;
use crate::websocket::{self, CloseCode, Gone, Received, Socket};

const MAX_REQUEST_ID_BYTES: usize = 1024;
/// Publishes that may wait for a sync together. Past that, no more are read.
const MAX_UNANSWERED: usize = 256;
/// At a stop, how long a socket has for its last replies. One whose peer has stalled never would end.
const STOP_GRACE: Duration = Duration::from_secs(1);
const QUERY: &[Parameter] = &[Parameter::Text("token")];

pub(super) fn operations() -> Vec<Operation> {
    let socket = Operation::new(Method::GET, "/v0/ws", open)
        .named("webSocket", "Subscribe and publish over a WebSocket")
        .query(QUERY)
        .gives_other(Gives::Upgrade);
    vec![socket]
}

async fn open(Streaming(mut call): Streaming) -> Outcome {
    call.query(QUERY).and(call.grant.require_some_grant())?;
    let tells_moves = call.head.headers.contains_key(START_HEADER);
    let caller = Caller::clone(&call);
    let counted = call.enter_stream()?;
    let (response, socket) = websocket::accept(&mut call.head, &caller)?;
    tokio::spawn(async move {
        if let Some(socket) = socket.await {
            let follower = Follower::new(caller.clone());
            let unanswered = FuturesOrdered::new();
            let stop = caller.app.stop.clone();
            let conversation = Conversation {
                socket,
                caller,
                follower,
                unanswered,
                heartbeat: HEARTBEAT,
                tells_moves,
            };
            tokio::select! {
                () = conversation.run() => {}
                () = async { stop.requested().await; sleep(STOP_GRACE).await } => {}
            }
        }
        drop(counted);
    });
    Ok(response)
}

/// What every message is read for first.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request_id: Option<&'a RawValue>,
    op: Option<&'a RawValue>,
}

/// The start of a reply: an open object.
fn opening(op: &str, request_id: &str) -> Vec<u8> {
    format!(r#"{{"op":"{op}","request_id":{request_id}"#).into_bytes()
}

/// Continues an open object with the fields of a whole one.
fn join(mut open: Vec<u8>, object: &[u8]) -> Vec<u8> {
    open.extend_from_slice(if object.len() > 2 { b"," } else { b"" });
    open.extend_from_slice(&object[1..]);
    open
}

fn reply(op: &str, request_id: &str, fields: &Value) -> Vec<u8> {
    join(opening(op, request_id), fields.to_string().as_bytes())
}

struct Conversation {
    socket: Socket,
    caller: Caller,
    follower: Follower,
    /// Replies go out in the order of their requests.
    unanswered: FuturesOrdered<BoxFuture<'static, Vec<u8>>>,
    heartbeat: Duration,
    tells_moves: bool,
}

impl Conversation {
    async fn run(mut self) {
        let stop = self.caller.app.stop.clone();
        let grant = self.caller.grant.clone();
        let mut policy = grant.policy_changes();
        let (code, reason) = loop {
            let went_on = tokio::select! {
                () = policy.next() => self.end_revoked().await,
                () = stop.requested() => break (CloseCode::Away, "the engine is stopping".into()),
                Some(reply) = self.unanswered.next() => self.socket.send(reply).await,
                update = self.follower.next() => match update {
                    Ok(update) => self.push(update).await,
                    Err(_) => break (CloseCode::Error, "the store has failed".into()),
                },
                received = self.socket.receive(), if self.unanswered.len() < MAX_UNANSWERED => match received {
                    Received::Message(message) => self.answer(message).await,
                    Received::Nothing => self.socket.flush().await,
                    Received::End(code, reason) => break (code, reason),
                },
                // A peer that has vanished shows only when something is sent to it.
                () = sleep(self.heartbeat) => self.socket.ping().await,
            };
            if went_on.is_err() {
                return;
            }
        };
        // This fails if it was the peer that closed, whose close is still to be answered.
        let _ = self.finish_replies().await;
        self.socket.close(code, &reason).await;
    }

    async fn finish_replies(&mut self) -> Result<(), Gone> {
        while let Some(reply) = self.unanswered.next().await {
            self.socket.send(reply).await?;
        }
        Ok(())
    }

    /// Ends each subscription whose grant has gone, with an error that names its topic.
    async fn end_revoked(&mut self) -> Result<(), Gone> {
        let revoked =
            self.follower.topics().filter(|it| !self.caller.grant.allows(Scope::Read, it));
        for topic in Vec::from_iter(revoked.cloned()) {
            self.push(Update { topic, notices: Vec::new(), load: Load::default() }).await?;
        }
        Ok(())
    }

    async fn push(&mut self, Update { topic, mut notices, mut load }: Update) -> Result<(), Gone> {
        // The page may have been read just after a change that has not been looked at yet.
        if let Err(error) = self.caller.grant.require(Scope::Read, &topic) {
            self.follower.remove(&topic);
            notices = vec![(Notice::Failed(error), None)];
        }
        for (notice, cursor) in notices {
            let load = if matches!(notice, Notice::Records(_)) {
                std::mem::take(&mut load)
            } else {
                Load::default()
            };
            let (op, object) = match notice {
                Notice::Tombstone(object) => ("tombstone", object),
                Notice::Records(object) => ("record", object),
                Notice::CaughtUp(object) => ("caught_up", object),
                Notice::Deleted(object) => ("topic_deleted", object),
                Notice::Failed(ApiError { code, message, .. }) => (
                    "error",
                    json!({"code": code, "message": message, "topic": topic}).to_string().into(),
                ),
                Notice::Moved if self.tells_moves => {
                    ("moved", json!({"topic": topic, "to_seq": cursor}).to_string().into())
                }
                Notice::Moved => continue,
            };
            let text = join(format!(r#"{{"op":"{op}""#).into_bytes(), &object);
            drop(object);
            self.socket.send(Piece::new(text, load)).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, message: Bytes) -> Result<(), Gone> {
        let mut request_id = "null".to_owned();
        match self.handle(message, &mut request_id).await {
            Ok(Answer::Later(reply)) => self.unanswered.push_back(reply),
            Ok(Answer::Now(reply)) => {
                self.finish_replies().await?;
                self.socket.send(reply).await?;
            }
            Err(error) => {
                self.unanswered.push_back(ready(reply("error", &request_id, &json!(error))).boxed())
            }
        }
        Ok(())
    }

    async fn handle(
        &mut self,
        message: Bytes,
        request_id: &mut String,
    ) -> Result<Answer, ApiError> {
        let body = JsonBody::of(&self.caller, message)?;
        let envelope: Envelope<'_> = body.parse()?;
        match envelope.request_id.map(RawValue::get) {
            Some(id) if id.len() > MAX_REQUEST_ID_BYTES => {
                return Err(ApiError::invalid(format!(
                    "request_id is over {MAX_REQUEST_ID_BYTES} bytes"
                )));
            }
            id => *request_id = id.unwrap_or("null").to_owned(),
        }
        let op = envelope.op.and_then(|op| serde_json::from_str::<String>(op.get()).ok());
        let op = op.ok_or_else(|| ApiError::invalid("a message needs op, as a string"))?;
        if op == "publish" {
            return publish(&self.caller, &body, request_id.clone()).await.map(Answer::Later);
        }

        let mut fields: Map<String, Value> = body.if_small()?.parse()?;
        fields.retain(|name, _| name != "op" && name != "request_id");
        let (op, fields) = match &*op {
            "subscribe" => ("subscribed", self.subscribe(fields).await?),
            "unsubscribe" => {
                let Unsubscribe { topic } = from_value(fields.into())?;
                self.caller.check_topic(&topic, Scope::Read)?;
                self.follower.remove(&topic);
                ("unsubscribed", json!({"topic": topic}))
            }
            "ping" => match fields.keys().next() {
                Some(field) => return Err(unknown("field", field, &["op", "request_id"])),
                None => ("pong", json!({})),
            },
            _ => return Err(unknown("op", &op, &["subscribe", "unsubscribe", "publish", "ping"])),
        };
        Ok(Answer::Now(reply(op, request_id, &fields)))
    }

    async fn subscribe(&mut self, mut fields: Map<String, Value>) -> Result<Value, ApiError> {
        self.caller.grant.require_somewhere(Scope::Read)?;
        if let Some(topic) = fields.remove("topic") {
            let topic =
                topic.as_str().ok_or_else(|| ApiError::invalid("topic must be a string"))?;
            let start = Map::from_iter(
                ["from_seq", "from_ts", "tail", "group"]
                    .iter()
                    .filter_map(|it| fields.remove_entry(*it)),
            );
            if fields.insert("topics".into(), json!({topic: start})).is_some() {
                return Err(ApiError::invalid("give topic or topics, not both"));
            }
        }
        let Subscription { options, mut topics } =
            Subscription::of(&self.caller, &from_value(fields.into())?, false).await?;
        check_width(
            &self.caller,
            BTreeSet::from_iter(self.follower.topics().chain(topics.keys())).len(),
        )?;
        self.heartbeat = Duration::from_millis(options.heartbeat_ms);
        let options = Arc::new(options);
        for (topic, position) in &mut topics {
            position.from_seq =
                self.follower.add(topic.clone(), position.from_seq, options.clone());
        }
        Ok(json!({"topics": topics}))
    }
}

enum Answer {
    /// It goes out before anything more is pushed.
    Now(Vec<u8>),
    Later(BoxFuture<'static, Vec<u8>>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unsubscribe {
    topic: String,
}

/// Appends at once, so that publishes keep their order, and returns the reply that is to come.
async fn publish(
    caller: &Caller,
    body: &JsonBody,
    request_id: String,
) -> Result<BoxFuture<'static, Vec<u8>>, ApiError> {
    #[derive(Deserialize)]
    struct Publish {
        topic: String,
        return_seqs: Option<bool>,
        attempt: Option<String>,
    }
    let timed = Reply::since(Instant::now());
    let Publish { topic, return_seqs, attempt } = body.parse()?;
    caller.check_topic(&topic, Scope::Write)?;
    let attempt = attempt.as_deref().map(str::parse).transpose()?;
    let sent = Sent { body, transport: Transport::WebSocket, header_key: None, attempt };
    let appended = write(caller, &topic, sent).await?;
    Ok(Box::pin(async move {
        let fields = AppendReply::new(&topic, &appended, return_seqs);
        let ack = timed
            .after(appended.ticket)
            .await
            .and_then(|it| it.object(opening("ack", &request_id), &fields));
        ack.unwrap_or_else(|error| reply("error", &request_id, &json!(error)))
    }))
}
