//! One WebSocket to one engine. When it breaks, a new one takes up each subscription at its cursor,
//! and is sent the unanswered messages again, in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::SplitSink;
use serde_json::{Map, Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use topics_protocol::relay::START_HEADER;
use topics_protocol::{ApiError, ErrorCode, Seq};
use topics_service::budget::{Share, hold};
use topics_service::websocket::{self, Arrival, CloseCode, Data, Meter, MeteredStream, Place};

use super::messages::{self, Said, push, reply};
use crate::Sidecar;
use crate::engine::{Engine, refusal};
use crate::producer::{Numbered, Producer};
use crate::request::Request;
use crate::streams::missed;

/// The largest page fits, with all that stands around its records.
const MAX_PUSHED_BYTES: u64 = 64 << 20;
/// So that a connection which breaks at once does not spin.
const RECONNECT_AFTER: Duration = Duration::from_millis(50);

type Options = Arc<Map<String, Value>>;
/// Each topic's position, and the gate that lets their records flow. Dropping it takes them back.
type Subscribed = Result<(Map<String, Value>, oneshot::Sender<()>), ApiError>;

pub enum Told {
    Text(Bytes),
    Close(CloseCode, String),
}

pub enum Kind {
    Publish(String),
    Subscribe {
        options: Options,
        answer: oneshot::Sender<Subscribed>,
    },
    Unsubscribe(String),
    /// The link's own, after a break.
    Resubscribe(String),
    Other,
}

pub struct Asked {
    message: Bytes,
    request_id: String,
    kind: Kind,
    /// When the first connection that it was sent on broke.
    broke_at: Option<Instant>,
    numbered: Option<Numbered>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Asked {
    pub fn new(
        message: Bytes,
        request_id: String,
        kind: Kind,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Asked { message, request_id, kind, broke_at: None, numbered: None, _turn: turn }
    }

    fn bytes(&mut self, producer: &Arc<Producer>) -> Vec<Bytes> {
        if !matches!(self.kind, Kind::Publish(_)) {
            return vec![self.message.clone()];
        }
        let numbered = self.numbered.get_or_insert_with(|| producer.next());
        messages::with_attempt(&self.message, numbered.attempt(self.broke_at.is_some()))
    }
}

pub struct Connection {
    stream: MeteredStream,
    meter: Meter,
    _share: Share,
}

pub async fn connect(
    sidecar: &Sidecar,
    engine: &Arc<Engine>,
    handshake: &Request,
) -> Result<Connection, ApiError> {
    let (mut request, _share) =
        (Request { is_stream: true, ..handshake.clone() }, sidecar.memory.for_stream()?);
    request.set("connection", "upgrade");
    request.set("upgrade", "websocket");
    request.set(START_HEADER, 1);
    request.set("sec-websocket-key", generate_key());
    let response = sidecar.exchange(engine, &request).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(refusal(&response));
    }
    let stream =
        websocket::open_metered(hyper::upgrade::on(response), Role::Client, MAX_PUSHED_BYTES).await;
    stream.map(|(stream, meter)| Connection { stream, meter, _share }).ok_or_else(|| {
        ApiError::new(ErrorCode::EngineUnavailable, "the engine went away as it answered")
    })
}

/// False if the connection has gone.
async fn send(sink: &mut SplitSink<MeteredStream, Message>, parts: Vec<Bytes>) -> bool {
    let count = parts.len();
    for (at, part) in parts.into_iter().enumerate() {
        let place = Place { is_first: at == 0, is_last: at + 1 == count };
        if !websocket::send(sink, (part, Data::Binary), place, Duration::MAX).await {
            return false;
        }
    }
    true
}

pub struct Link {
    sidecar: Arc<Sidecar>,
    engine: Arc<Engine>,
    producer: Arc<Producer>,
    handshake: Request,
    outbox: mpsc::Sender<Told>,
    unanswered: VecDeque<Asked>,
    subscriptions: BTreeMap<String, (Seq, Options)>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.engine.producers.give_back(self.producer.clone());
    }
}

/// The connection is of no more use.
struct Broke;

impl Link {
    pub fn new(
        sidecar: Arc<Sidecar>,
        engine: Arc<Engine>,
        handshake: Request,
        outbox: mpsc::Sender<Told>,
    ) -> Self {
        let (unanswered, subscriptions) = Default::default();
        Link {
            producer: engine.producers.borrow(),
            sidecar,
            engine,
            handshake,
            outbox,
            unanswered,
            subscriptions,
        }
    }

    pub async fn run(
        mut self,
        mut connection: Option<Connection>,
        mut inbox: mpsc::UnboundedReceiver<Asked>,
    ) {
        loop {
            if let Some(connection) = connection.take() {
                self.converse(connection, &mut inbox).await;
                self.note_break().await;
                sleep(RECONNECT_AFTER).await;
            }
            if self.unanswered.is_empty() && self.subscriptions.is_empty() {
                let Some(asked) = inbox.recv().await else { return };
                self.unanswered.push_back(asked);
            }
            match connect(&self.sidecar, &self.engine, &self.handshake).await {
                Ok(connected) => connection = Some(connected),
                Err(error) => {
                    self.unanswered.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
                    self.give_up(error).await;
                }
            }
        }
    }

    /// Writing goes on beside reading, or each end could wait for the other to read.
    async fn converse(
        &mut self,
        connection: Connection,
        inbox: &mut mpsc::UnboundedReceiver<Asked>,
    ) {
        for (topic, (cursor, options)) in &self.subscriptions {
            let message = messages::subscribe(
                options,
                Map::from_iter([(topic.clone(), json!({"from_seq": cursor}))]),
            );
            self.unanswered.push_front(Asked::new(
                message,
                String::new(),
                Kind::Resubscribe(topic.clone()),
                None,
            ));
        }
        let Connection { stream, mut meter, _share } = connection;
        let ((mut sink, mut said), (queue, mut queued)) =
            (stream.split(), mpsc::unbounded_channel::<Vec<Bytes>>());
        self.unanswered.iter_mut().for_each(|asked| _ = queue.send(asked.bytes(&self.producer)));
        let write = async {
            while let Some(parts) = queued.recv().await
                && send(&mut sink, parts).await
            {}
            // What the engine said before the break is still to be read.
            std::future::pending().await
        };
        let read = async {
            let sidecar = self.sidecar.clone();
            let mut arriving = sidecar.memory.arriving();
            loop {
                let next = async {
                    loop {
                        match meter.next(&mut said).await {
                            Arrival::Whole(message) => break message.and_then(Result::ok),
                            Arrival::Needs(bytes) => {
                                sidecar.memory.grow(&mut arriving, bytes).await
                            }
                        }
                        meter.allow_more();
                    }
                };
                tokio::select! {
                    Some(mut asked) = inbox.recv() => {
                        let _ = queue.send(asked.bytes(&self.producer));
                        self.unanswered.push_back(asked);
                    }
                                        message = next => {
                        let message = match message {
                            Some(Message::Text(text)) => {
                                let room = std::mem::replace(&mut arriving, sidecar.memory.arriving());
                                Some(Message::Binary(hold(Bytes::from(text), room)))
                            }
                            other => other,
                        };
                        if let Err(Broke) = self.hear(message).await {
                            return;
                        }
                    }
                }
            }
        };
        tokio::select! { () = read => {}, () = write => {} }
    }

    /// A text comes as bytes that hold its share of the budget.
    async fn hear(&mut self, message: Option<Message>) -> Result<(), Broke> {
        let text = match message.ok_or(Broke)? {
            Message::Binary(text) => text,
            // The engine objects to what the app sent, and would again.
            Message::Close(Some(close))
                if matches!(close.code, CloseCode::Policy | CloseCode::Again) =>
            {
                self.tell(Told::Close(close.code, close.reason.to_string())).await;
                return Err(Broke);
            }
            Message::Close(_) => return Err(Broke),
            _ => return Ok(()),
        };
        let said: Said = serde_json::from_slice(&text).unwrap_or_default();
        if matches!(said.code, Some(ErrorCode::ShuttingDown | ErrorCode::NotReady)) {
            return Err(Broke);
        } else if said.is_reply() {
            return self.settle(said, text).await;
        }
        if let Some(topic) = &said.topic {
            match (self.subscriptions.get_mut(topic), said.cursor()) {
                _ if said.ends_subscription() => _ = self.subscriptions.remove(topic),
                (Some((cursor, _)), Some(moved)) => *cursor = moved,
                _ => {}
            }
        }
        if said.op != "moved" {
            self.tell(Told::Text(text)).await;
        }
        Ok(())
    }

    /// The engine answers in order.
    async fn settle(&mut self, said: Said, text: Bytes) -> Result<(), Broke> {
        let asked = self.unanswered.pop_front().ok_or(Broke)?;
        // These say nothing of what became of the first try.
        let is_open = matches!(
            said.code,
            Some(ErrorCode::Throttled | ErrorCode::Forbidden | ErrorCode::TopicNotFound)
        );
        if is_open && asked.numbered.is_some() && asked.broke_at.is_some() {
            self.refuse(asked, ApiError::new(ErrorCode::EngineUnavailable, "")).await;
            return Ok(());
        }
        let Asked { kind, _turn: turn, .. } = asked;
        let from_seq = |position: &Value| Seq(position["from_seq"].as_u64().unwrap_or_default());
        let error = said.code.and_then(|_| serde_json::from_slice::<ApiError>(&text).ok());
        match (kind, error) {
            (Kind::Subscribe { answer, .. }, Some(error)) => _ = answer.send(Err(error)),
            (Kind::Subscribe { answer, options }, None) => {
                let (gate, opened) = oneshot::channel();
                drop(turn);
                let _ = answer.send(Ok((said.topics.clone(), gate)));
                // A new connection has only the subscriptions that stood before.
                opened.await.map_err(|_| Broke)?;
                let added = said
                    .topics
                    .iter()
                    .map(|(topic, it)| (topic.clone(), (from_seq(it), options.clone())));
                self.subscriptions.extend(added);
            }
            (Kind::Resubscribe(topic), Some(error)) => {
                self.subscriptions.remove(&topic);
                self.tell(push("error", &topic, json!(error))).await;
            }
            (Kind::Resubscribe(topic), None) => {
                let head = said.topics.get(&topic).map(from_seq).unwrap_or_default();
                if let Some((cursor, _)) =
                    self.subscriptions.get_mut(&topic).filter(|(cursor, _)| *cursor < head)
                {
                    let tombstone = missed(&topic, std::mem::replace(cursor, head), head);
                    self.tell(push("tombstone", &topic, tombstone)).await;
                }
            }
            (kind, error) => {
                match (kind, error.map(|error| error.code)) {
                    (Kind::Unsubscribe(topic), None) => _ = self.subscriptions.remove(&topic),
                    (Kind::Publish(topic), Some(ErrorCode::TopicNotFound)) => {
                        self.sidecar.directory.forget(&topic)
                    }
                    _ => {}
                }
                self.tell(Told::Text(text)).await;
            }
        }
        Ok(())
    }

    /// A message that keeps breaking its connection is given up like one that finds no engine.
    async fn note_break(&mut self) {
        self.unanswered.retain(|asked| !matches!(asked.kind, Kind::Resubscribe(_)));
        self.unanswered
            .iter_mut()
            .for_each(|asked| _ = asked.broke_at.get_or_insert_with(Instant::now));
        let wait = self.sidecar.wait;
        while let Some(asked) =
            self.unanswered.pop_front_if(|it| it.broke_at.is_some_and(|at| at.elapsed() > wait))
        {
            let message = format!("{} kept going away for {wait:?}", self.engine.url);
            self.refuse(asked, ApiError::new(ErrorCode::EngineUnavailable, message)).await;
        }
    }

    /// Subscriptions outlast an engine that is only away, and are told each time the wait runs out.
    async fn give_up(&mut self, error: ApiError) {
        while let Some(asked) = self.unanswered.pop_front() {
            self.refuse(asked, error.clone()).await;
        }
        for topic in self.subscriptions.keys() {
            self.tell(push("error", topic, json!(error))).await;
        }
        match error.code {
            ErrorCode::EngineUnavailable | ErrorCode::Throttled => {
                sleep(Duration::from_secs(1)).await
            }
            _ => self.tell(Told::Close(CloseCode::Policy, error.message)).await,
        }
    }

    async fn refuse(&self, asked: Asked, mut error: ApiError) {
        if asked.broke_at.is_some() {
            error.message = format!(
                "{} went away, and may have got this message; retry a publish with the same idempotency key",
                self.engine.url
            );
        }
        match asked.kind {
            Kind::Subscribe { answer, .. } => _ = answer.send(Err(error)),
            kind => {
                if let Kind::Publish(topic) = kind {
                    self.sidecar.directory.forget(&topic);
                }
                self.tell(reply("error", &asked.request_id, &json!(error))).await;
            }
        }
    }

    async fn tell(&self, told: Told) {
        let _ = self.outbox.send(told).await;
    }
}
