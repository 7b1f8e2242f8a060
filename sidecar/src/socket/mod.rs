//! An app's WebSocket. Behind it is a link to each engine that its messages concern.

mod connection;
mod link;
mod messages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use topics_protocol::{ApiError, ErrorCode, check_name};
use topics_service::Slot;
use topics_service::budget::hold;
use topics_service::websocket::{
    self, CloseCode, Data, MAX_MESSAGE_BYTES, Meter, MeteredStream, Place, Received,
};

use self::connection::{Connection, connect};
use self::link::{Kind, Link, Pending};
use self::messages::{AppOp, FromApp, OwnMessage, Positions, ToApp};
use crate::Sidecar;
use crate::budget::Line;
use crate::directory::Name;
use crate::engine::Engine;
use crate::exchange::Wait;
use crate::request::{MAX_PARSED_BYTES, Request, without_bom};

/// As in the engine: past this many, no more messages are read.
const MAX_UNANSWERED: u32 = 256;
/// An app that has vanished shows only when something is sent to it.
const PING_EVERY: Duration = Duration::from_secs(15);
const SMALL_PAGE_BYTES: u64 = 8 << 10;
const SEND_TIMEOUT: Duration = Duration::from_secs(120);

/// An engine is asked first, so that the app is refused as that would refuse it.
pub async fn open(sidecar: Arc<Sidecar>, mut head: Parts) -> Result<Response, ApiError> {
    let (response, upgrade) = websocket::accept(&mut head)?;
    let slot = head.extensions.remove::<Slot>();
    let request = Request { method: Method::GET, ..Request::of(head) };
    let (first, connection) = first_link(&sidecar, &request).await?;
    tokio::spawn(async move {
        let Some((stream, meter)) =
            websocket::open_metered(upgrade, Role::Server, MAX_MESSAGE_BYTES).await
        else {
            return;
        };
        let (mut sink, mut messages) = stream.split();
        let (outbox, queued) = mpsc::channel(1);
        let stop = sidecar.stop.clone();
        let permits = Semaphore::new(MAX_UNANSWERED as usize).into();
        let mut conversation = Conversation {
            sidecar,
            request,
            outbox,
            permits,
            links: Default::default(),
            tasks: Default::default(),
            last: first.clone(),
        };
        conversation.link(&first, Some(connection));
        let (code, reason) = tokio::select! {
            end = conversation.listen(&mut messages, meter) => end,
            end = send_to_app(&mut sink, queued) => end,
            () = stop.requested() => (CloseCode::Away, "the sidecar is stopping".into()),
        };
        drop(conversation);
        if let Ok(stream) = sink.reunite(messages) {
            websocket::close_metered(stream, code, &reason).await;
        }
        drop(slot);
    });
    Ok(response)
}

/// A namespace refuses a pod that has no grant there, which may have one in the next.
async fn first_link(
    sidecar: &Sidecar,
    request: &Request,
) -> Result<(Arc<Engine>, Connection), ApiError> {
    let mut engine = sidecar.any_engine(request).await?;
    let mut others = None;
    loop {
        match connect(sidecar, &engine, request).await {
            Err(error) if error.code == ErrorCode::Forbidden => {
                if others.is_none() {
                    others = Some(sidecar.all_engines(request).await?);
                }
                engine = others.as_mut().and_then(Vec::pop).ok_or(error)?;
            }
            connected => return Ok((engine, connected?)),
        }
    }
}

/// After the app has gone it still takes what the links say, so that its last publishes land.
async fn send_to_app(
    sink: &mut SplitSink<MeteredStream, Message>,
    mut queued: mpsc::Receiver<ToApp>,
) -> (CloseCode, String) {
    loop {
        let sending_since = Instant::now();
        let is_sent = match timeout(PING_EVERY, queued.recv()).await {
            Ok(Some(ToApp::Text(text))) => {
                websocket::send(sink, (text, Data::Text), Place::WHOLE, SEND_TIMEOUT).await
            }
            Ok(Some(ToApp::Close(code, reason))) => return (code, reason),
            Ok(None) => return (CloseCode::Error, String::new()),
            Err(_) => timeout(SEND_TIMEOUT, sink.send(Message::Ping(Bytes::new()))).await.is_ok(),
        };
        if !is_sent && sending_since.elapsed() >= SEND_TIMEOUT {
            return (CloseCode::Policy, "no message was taken for two minutes".into());
        }
    }
}

struct Conversation {
    sidecar: Arc<Sidecar>,
    /// The handshake.
    request: Request,
    outbox: mpsc::Sender<ToApp>,
    /// Each unanswered message holds one.
    permits: Arc<Semaphore>,
    links: BTreeMap<String, mpsc::UnboundedSender<Pending>>,
    tasks: JoinSet<()>,
    /// Where the unanswered messages went. Replies keep their order because that is one engine.
    last: Arc<Engine>,
}

impl Conversation {
    /// Reading runs ahead of handling, which may have to wait, so that the app's pings are answered.
    async fn listen(
        &mut self,
        messages: &mut SplitStream<MeteredStream>,
        mut meter: Meter,
    ) -> (CloseCode, String) {
        let sidecar = self.sidecar.clone();
        let (queue, mut queued) = mpsc::channel(MAX_UNANSWERED as usize);
        let read = async move {
            let mut largest = sidecar.memory.streams.empty();
            loop {
                let message = match meter.receive(messages, &mut largest).await {
                    Received::Message(message) => message,
                    Received::Nothing => continue,
                    Received::End(code, reason) => break (code, reason),
                };
                let message = message.slice_ref(without_bom(&message));
                let head = FromApp::read(&message);
                let share = sidecar.memory.for_request(message.len() as u64, sidecar.wait).await;
                let _ = queue.send((head, share.map(|share| hold(message, share)))).await;
            }
        };
        let handle = async {
            while let Some((head, message)) = queued.recv().await {
                if let Err(error) = async { self.handle(&head, message?).await }.await {
                    self.answer(OwnMessage::Refusal {
                        request_id: &head.request_id,
                        error: &error,
                    })
                    .await;
                }
            }
            self.all_answered().await;
        };
        tokio::join!(read, handle).0
    }

    async fn handle(&mut self, head: &FromApp, message: Bytes) -> Result<(), ApiError> {
        let topic = head.topic.as_deref().filter(|topic| check_name("topic", topic).is_ok());
        let fields = || {
            let small = Some(&message).filter(|it| it.len() <= MAX_PARSED_BYTES)?;
            serde_json::from_slice::<Map<String, Value>>(small).ok()
        };
        match (head.op, topic) {
            (AppOp::Publish, Some(topic)) => {
                let mut wait = Wait::new(&self.sidecar);
                let (engine, _) =
                    self.sidecar.holder(Name::Topic(topic), &self.request, &mut wait).await?;
                let kind = Kind::Publish(topic.into());
                self.ask(&engine, head, message, kind).await;
            }
            (AppOp::Unsubscribe, Some(topic)) => {
                let engine = self.sidecar.locate(Name::Topic(topic), &self.request).await?;
                self.ask(&engine, head, message, Kind::Unsubscribe(topic.into())).await;
            }
            (AppOp::Subscribe, _) if let Some(fields) = fields() => {
                self.subscribe(head, fields, message).await?
            }
            (AppOp::Ping, _)
                if fields()
                    .is_some_and(|it| it.keys().all(|it| it == "op" || it == "request_id")) =>
            {
                self.answer(OwnMessage::Pong { request_id: &head.request_id }).await;
            }
            _ => self.ask(&self.last.clone(), head, message, Kind::Other).await,
        }
        Ok(())
    }

    /// All of its topics or none: no engine's records flow until every engine has agreed.
    async fn subscribe(
        &mut self,
        head: &FromApp,
        mut fields: Map<String, Value>,
        message: Bytes,
    ) -> Result<(), ApiError> {
        let parts = self.sidecar.split(&messages::take_topics(&mut fields), &self.request).await?;
        if parts.is_empty() {
            self.ask(&self.last.clone(), head, message, Kind::Other).await;
            return Ok(());
        }
        // The first engine's other topics would stand still for as long as the second is away.
        for (engine, _) in parts.iter().filter(|_| parts.len() > 1) {
            self.sidecar.exchange(engine, &self.request.beside("/v0/directory")?).await?;
        }
        // A message is held whole, so with many sockets behind, only small pages are sure to flow.
        let Line { account, max_bytes, .. } = &self.sidecar.memory.events;
        if account.held() > max_bytes / 2 {
            let wanted = fields.entry("max_batch_bytes").or_insert(Value::Null);
            if wanted.is_null()
                || wanted.as_u64().is_some_and(|bytes| !(1..SMALL_PAGE_BYTES).contains(&bytes))
            {
                *wanted = SMALL_PAGE_BYTES.into();
            }
        }
        let options = Arc::new(fields);
        let mut positions = Positions::new();
        let mut gates = Vec::new();
        for (engine, topics) in parts {
            let (answer, answered) = oneshot::channel();
            let message = messages::subscribe(&options, &topics);
            self.ask(&engine, head, message, Kind::Subscribe { options: options.clone(), answer })
                .await;
            let Ok(answer) = answered.await else { return Ok(()) };
            let (topics, gate) = answer?;
            positions.extend(topics);
            gates.push(gate);
        }
        let subscribed =
            OwnMessage::Subscribed { request_id: &head.request_id, topics: &positions };
        self.answer(subscribed).await;
        gates.into_iter().for_each(|gate| _ = gate.send(()));
        Ok(())
    }

    async fn ask(&mut self, engine: &Arc<Engine>, head: &FromApp, message: Bytes, kind: Kind) {
        if self.last.id != engine.id {
            self.all_answered().await;
            self.last = engine.clone();
        }
        let permit = self.permits.clone().acquire_owned().await.ok();
        let _ = self.link(engine, None).send(Pending::new(
            message,
            head.request_id.clone(),
            kind,
            permit,
        ));
    }

    async fn answer(&self, message: OwnMessage<'_>) {
        self.all_answered().await;
        let _ = self.outbox.send(message.into()).await;
    }

    async fn all_answered(&self) {
        let _ = self.permits.acquire_many(MAX_UNANSWERED).await;
    }

    /// The permits bound its channel.
    fn link(
        &mut self,
        engine: &Arc<Engine>,
        connection: Option<Connection>,
    ) -> &mpsc::UnboundedSender<Pending> {
        self.links.entry(engine.id.clone()).or_insert_with(|| {
            let (sender, inbox) = mpsc::unbounded_channel();
            let link = Link::new(
                self.sidecar.clone(),
                engine.clone(),
                self.request.clone(),
                self.outbox.clone(),
            );
            self.tasks.spawn(link.run(connection, inbox));
            sender
        })
    }
}
