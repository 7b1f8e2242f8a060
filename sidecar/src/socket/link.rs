//! One WebSocket to one engine. When it breaks, a new one takes up each subscription at its cursor,
//! and is sent the unanswered messages again, in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::Message;
use topics_protocol::{ApiError, ErrorCode, Seq};
use topics_service::budget::hold;
use topics_service::websocket::{Arrival, CloseCode};

use super::connection::{Connection, connect, send};
use super::messages::{
    self, EngineOp, FromEngine, OwnMessage, Positions, RequestId, SubscribeOptions, ToApp,
};
use crate::Sidecar;
use crate::engine::Engine;
use crate::producer::{Numbered, Producer};
use crate::request::Request;
use crate::retry::{Next, Tries, given_up, is_engine_away};
use crate::streams::missed;

/// So that a connection which breaks at once does not spin.
const RECONNECT_AFTER: Duration = Duration::from_millis(50);

type Options = Arc<SubscribeOptions>;
/// Each topic's position, and the gate that lets their records flow. Dropping it takes them back.
type Subscribed = Result<(Positions, oneshot::Sender<()>), ApiError>;

/// What a link must do when a message is answered.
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

/// A message of the app's that the engine has not answered yet.
pub struct Pending {
    message: Bytes,
    request_id: RequestId,
    kind: Kind,
    /// When the first connection that it was sent on broke.
    broke_at: Option<Instant>,
    numbered: Option<Numbered>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Pending {
    pub fn new(
        message: Bytes,
        request_id: RequestId,
        kind: Kind,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Pending { message, request_id, kind, broke_at: None, numbered: None, _permit: permit }
    }

    fn bytes(&mut self, producer: &Arc<Producer>) -> Vec<Bytes> {
        if !matches!(self.kind, Kind::Publish(_)) {
            return vec![self.message.clone()];
        }
        let numbered = self.numbered.get_or_insert_with(|| producer.next());
        messages::with_attempt(&self.message, numbered.attempt(self.broke_at.is_some()))
    }
}

pub struct Link {
    sidecar: Arc<Sidecar>,
    engine: Arc<Engine>,
    producer: Arc<Producer>,
    handshake: Request,
    outbox: mpsc::Sender<ToApp>,
    unanswered: VecDeque<Pending>,
    subscriptions: BTreeMap<String, (Seq, Options)>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.engine.producers.give_back(self.producer.clone());
    }
}

/// The connection is of no more use.
struct Broken;

impl Link {
    pub fn new(
        sidecar: Arc<Sidecar>,
        engine: Arc<Engine>,
        handshake: Request,
        outbox: mpsc::Sender<ToApp>,
    ) -> Self {
        Link {
            producer: engine.producers.borrow(),
            sidecar,
            engine,
            handshake,
            outbox,
            unanswered: Default::default(),
            subscriptions: Default::default(),
        }
    }

    pub async fn run(
        mut self,
        mut connection: Option<Connection>,
        mut inbox: mpsc::UnboundedReceiver<Pending>,
    ) {
        loop {
            if let Some(connection) = connection.take() {
                self.use_connection(connection, &mut inbox).await;
                self.note_break().await;
                sleep(RECONNECT_AFTER).await;
            }
            if self.unanswered.is_empty() && self.subscriptions.is_empty() {
                let Some(pending) = inbox.recv().await else { return };
                self.unanswered.push_back(pending);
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
    async fn use_connection(
        &mut self,
        connection: Connection,
        inbox: &mut mpsc::UnboundedReceiver<Pending>,
    ) {
        for (topic, (cursor, options)) in &self.subscriptions {
            let message = messages::resubscribe(options, topic, *cursor);
            self.unanswered.push_front(Pending::new(
                message,
                None,
                Kind::Resubscribe(topic.clone()),
                None,
            ));
        }
        let Connection { stream, mut meter, _share } = connection;
        let (mut sink, mut received) = stream.split();
        let (queue, mut queued) = mpsc::unbounded_channel::<Vec<Bytes>>();
        self.unanswered
            .iter_mut()
            .for_each(|pending| _ = queue.send(pending.bytes(&self.producer)));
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
                        match meter.next(&mut received).await {
                            Arrival::Whole(message) => break message.and_then(Result::ok),
                            Arrival::Needs(bytes) => {
                                sidecar.memory.grow(&mut arriving, bytes).await
                            }
                        }
                        meter.allow_more();
                    }
                };
                tokio::select! {
                    Some(mut pending) = inbox.recv() => {
                        let _ = queue.send(pending.bytes(&self.producer));
                        self.unanswered.push_back(pending);
                    }
                    message = next => {
                        let message = match message {
                            Some(Message::Text(text)) => {
                                let room = std::mem::replace(&mut arriving, sidecar.memory.arriving());
                                Some(Message::Binary(hold(Bytes::from(text), room)))
                            }
                            other => other,
                        };
                        if let Err(Broken) = self.on_message(message).await {
                            return;
                        }
                    }
                }
            }
        };
        tokio::select! { () = read => {}, () = write => {} }
    }

    /// A text comes as bytes that hold its share of the budget.
    async fn on_message(&mut self, message: Option<Message>) -> Result<(), Broken> {
        let text = match message.ok_or(Broken)? {
            Message::Binary(text) => text,
            // The engine objects to what the app sent, and would again.
            Message::Close(Some(close))
                if matches!(close.code, CloseCode::Policy | CloseCode::Again) =>
            {
                self.send_to_app(ToApp::Close(close.code, close.reason.to_string())).await;
                return Err(Broken);
            }
            Message::Close(_) => return Err(Broken),
            _ => return Ok(()),
        };
        let received: FromEngine = serde_json::from_slice(&text).unwrap_or_default();
        if received.code.is_some_and(|code| is_engine_away(code.status(), code)) {
            return Err(Broken);
        } else if received.is_reply() {
            return self.on_reply(received, text).await;
        }
        if let Some(topic) = &received.topic {
            match (self.subscriptions.get_mut(topic), received.cursor()) {
                _ if received.ends_subscription() => _ = self.subscriptions.remove(topic),
                (Some((cursor, _)), Some(moved)) => *cursor = moved,
                _ => {}
            }
        }
        if received.op != EngineOp::Moved {
            self.send_to_app(ToApp::Text(text)).await;
        }
        Ok(())
    }

    /// The engine answers in order.
    async fn on_reply(&mut self, received: FromEngine, text: Bytes) -> Result<(), Broken> {
        let pending = self.unanswered.pop_front().ok_or(Broken)?;
        let error = received.code.and_then(|_| serde_json::from_slice::<ApiError>(&text).ok());
        let may_be_done = pending.numbered.is_some() && pending.broke_at.is_some();
        let tries = Tries { has_waited: may_be_done, may_be_done };
        // A later try would overtake the publishes that were sent after this one, so there is none.
        if let Some(error) = error
            .as_ref()
            .filter(|error| tries.next_after(error.code.status(), || error.code) != Next::PassOn)
        {
            let cause = format!("{} went away, and then said: {error}", self.engine.url);
            self.refuse(pending, given_up(&cause, true)).await;
            return Ok(());
        }
        let Pending { kind, _permit: permit, .. } = pending;

        match (kind, error) {
            (Kind::Subscribe { answer, .. }, Some(error)) => _ = answer.send(Err(error)),
            (Kind::Subscribe { answer, options }, None) => {
                let (gate, opened) = oneshot::channel();
                drop(permit);
                let _ = answer.send(Ok((received.topics.clone(), gate)));
                // A new connection has only the subscriptions that stood before.
                opened.await.map_err(|_| Broken)?;
                let added = received
                    .topics
                    .iter()
                    .map(|(topic, it)| (topic.clone(), (it.from_seq, options.clone())));
                self.subscriptions.extend(added);
            }
            (Kind::Resubscribe(_), Some(error)) if error.code == ErrorCode::ArchiveUnavailable => {
                // The subscription stands, so the next connection asks for it again.
                tokio::time::sleep(crate::retry::ARCHIVE_PAUSE).await;
                return Err(Broken);
            }
            (Kind::Resubscribe(topic), Some(error)) => {
                self.subscriptions.remove(&topic);
                self.send_to_app(OwnMessage::SubscriptionError { topic: &topic, error: &error })
                    .await;
            }
            (Kind::Resubscribe(topic), None) => {
                let head = received
                    .topics
                    .get(&topic)
                    .map(|position| position.from_seq)
                    .unwrap_or_default();
                if let Some((cursor, _)) =
                    self.subscriptions.get_mut(&topic).filter(|(cursor, _)| *cursor < head)
                {
                    let tombstone = missed(&topic, std::mem::replace(cursor, head), head);
                    self.send_to_app(OwnMessage::Tombstone(tombstone)).await;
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
                self.send_to_app(ToApp::Text(text)).await;
            }
        }
        Ok(())
    }

    /// A message that keeps breaking its connection is given up like one that finds no engine.
    async fn note_break(&mut self) {
        self.unanswered.retain(|pending| !matches!(pending.kind, Kind::Resubscribe(_)));
        self.unanswered
            .iter_mut()
            .for_each(|pending| _ = pending.broke_at.get_or_insert_with(Instant::now));
        let wait = self.sidecar.wait;
        while let Some(pending) =
            self.unanswered.pop_front_if(|it| it.broke_at.is_some_and(|at| at.elapsed() > wait))
        {
            let cause = format!("{} kept going away for {wait:?}", self.engine.url);
            self.refuse(pending, given_up(&cause, true)).await;
        }
    }

    /// Subscriptions outlast an engine that is only away, and are told each time the wait runs out.
    async fn give_up(&mut self, error: ApiError) {
        while let Some(pending) = self.unanswered.pop_front() {
            // The error speaks only of the new connection, and a message may have gone out on an old one.
            let went_away = pending.broke_at.map(|_| format!("{} went away", self.engine.url));
            let message = went_away.map(|cause| given_up(&cause, true).message);
            let mut error = error.clone();
            error.message = message.unwrap_or(error.message);
            self.refuse(pending, error).await;
        }
        for topic in self.subscriptions.keys() {
            self.send_to_app(OwnMessage::SubscriptionError { topic, error: &error }).await;
        }
        match error.code {
            ErrorCode::EngineUnavailable | ErrorCode::Throttled => {
                sleep(Duration::from_secs(1)).await
            }
            _ => self.send_to_app(ToApp::Close(CloseCode::Policy, error.message)).await,
        }
    }

    async fn refuse(&self, pending: Pending, error: ApiError) {
        match pending.kind {
            Kind::Subscribe { answer, .. } => _ = answer.send(Err(error)),
            kind => {
                if let Kind::Publish(topic) = kind {
                    self.sidecar.directory.forget(&topic);
                }
                self.send_to_app(OwnMessage::Refusal {
                    request_id: &pending.request_id,
                    error: &error,
                })
                .await;
            }
        }
    }

    async fn send_to_app(&self, message: impl Into<ToApp>) {
        let _ = self.outbox.send(message.into()).await;
    }
}
