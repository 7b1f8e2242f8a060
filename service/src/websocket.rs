//! A WebSocket's handshake and close, and messages that are counted as they arrive. The library's
//! buffers never shrink, so messages go out in fragments.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Sink, SinkExt, StreamExt};
use hyper::ext::Protocol;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::OpCode;
pub use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use topics_protocol::ApiError;

use crate::SmallReads;
use crate::budget::{FREE_BYTES, Share};

/// A socket keeps the memory of its largest message, so that is smaller than a body.
pub const MAX_MESSAGE_BYTES: u64 = 8 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;
const FRAGMENT_BYTES: usize = 16 << 10;
/// How much of a message may arrive before it is counted, and then the least that it is counted by.
const STEP_BYTES: usize = 2 * FREE_BYTES;
/// How long the peer has to take a close.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

pub type Stream = WebSocketStream<TokioIo<Upgraded>>;
/// It is to be read through its [`Meter`].
pub type MeteredStream = WebSocketStream<SmallReads<TokioIo<Upgraded>>>;

/// The reply that accepts a handshake, over HTTP/1.1 or 2, and the connection that follows it.
pub fn accept(request: &mut Parts) -> Result<(Response, OnUpgrade), ApiError> {
    let refuse = |lack| ApiError::invalid(format!("this route is a WebSocket, and needs {lack}"));
    let has = |name, value: &str| {
        request
            .headers
            .get(name)
            .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
    };
    let protocol = request.extensions.get::<Protocol>().map(Protocol::as_str);
    let response = if request.method == Method::CONNECT && protocol == Some("websocket") {
        Response::new(Body::empty())
    } else {
        let key = request
            .headers
            .get(SEC_WEBSOCKET_KEY)
            .filter(|_| request.method == Method::GET && has(UPGRADE, "websocket"));
        let key =
            key.ok_or_else(|| refuse("a GET with Upgrade: websocket and Sec-WebSocket-Key"))?;
        let accept = derive_accept_key(key.as_bytes());
        let headers =
            [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, &accept)];
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
    };
    if !has(SEC_WEBSOCKET_VERSION, "13") {
        return Err(refuse("Sec-WebSocket-Version: 13"));
    }
    let upgrade =
        request.extensions.remove::<OnUpgrade>().ok_or_else(|| refuse("HTTP/1.1 or 2"))?;
    Ok((response, upgrade))
}

/// `None` if the connection went first.
pub async fn open(upgrade: OnUpgrade, role: Role, max_message_bytes: u64) -> Option<Stream> {
    let io = TokioIo::new(upgrade.await.ok()?);
    Some(Stream::from_raw_socket(io, role, Some(config(max_message_bytes))).await)
}

/// As [`open`], for a socket whose messages count against a budget.
pub async fn open_metered(
    upgrade: OnUpgrade,
    role: Role,
    max_message_bytes: u64,
) -> Option<(MeteredStream, Meter)> {
    let meter = Meter { allowance: Arc::new(STEP_BYTES.into()), allowed: STEP_BYTES };
    let io = SmallReads::within(meter.allowance.clone(), TokioIo::new(upgrade.await.ok()?));
    Some((MeteredStream::from_raw_socket(io, role, Some(config(max_message_bytes))).await, meter))
}

fn config(max_message_bytes: u64) -> WebSocketConfig {
    let max_bytes = Some(max_message_bytes as usize);
    (WebSocketConfig::default().max_message_size(max_bytes).max_frame_size(max_bytes))
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
}

/// Lets a message arrive only as far as there is room for it.
pub struct Meter {
    /// What is left of `allowed`, which is for the message that is arriving.
    allowance: Arc<AtomicUsize>,
    allowed: usize,
}

#[doc(hidden)]
pub enum Arrival {
    Whole(Option<Result<Message, Error>>),
    /// To go on, find room for this many bytes in all, and call [`Meter::allow_more`].
    Needs(u64),
}

#[doc(hidden)]
pub enum Received {
    Message(Bytes),
    /// A ping or a pong.
    Nothing,
    /// The socket is to be closed, for this reason.
    End(CloseCode, String),
}

impl Meter {
    fn next_step(&self) -> usize {
        (self.allowed / 8).max(STEP_BYTES)
    }

    pub fn allow_more(&mut self) {
        self.allowance.fetch_add(self.next_step(), Relaxed);
        self.allowed += self.next_step();
    }

    /// Dropping the future loses nothing.
    pub async fn next(
        &mut self,
        stream: &mut (impl futures::Stream<Item = Result<Message, Error>> + Unpin),
    ) -> Arrival {
        const CONTROL_HEADER_BYTES: usize = 6;
        let arrival = poll_fn(|context| match stream.poll_next_unpin(context) {
            Poll::Pending if self.allowance.load(Relaxed) == 0 => {
                Poll::Ready(Arrival::Needs((self.allowed + self.next_step()) as u64))
            }
            polled => polled.map(Arrival::Whole),
        })
        .await;
        match &arrival {
            // These can come between a message's fragments.
            Arrival::Whole(Some(Ok(Message::Ping(payload) | Message::Pong(payload)))) => {
                self.allowance.fetch_add(CONTROL_HEADER_BYTES + payload.len(), Relaxed);
            }
            Arrival::Whole(_) => {
                self.allowed = STEP_BYTES;
                self.allowance.store(STEP_BYTES, Relaxed);
            }
            Arrival::Needs(_) => {}
        }
        arrival
    }

    /// A client's next message. `largest` grows to the largest so far, and a socket that finds no room
    /// for that is to be closed. Dropping the future loses nothing.
    pub async fn receive(
        &mut self,
        stream: &mut (impl futures::Stream<Item = Result<Message, Error>> + Unpin),
        largest: &mut Share,
    ) -> Received {
        loop {
            return match self.next(stream).await {
                Arrival::Needs(bytes) if largest.try_grow_to(bytes) => {
                    self.allow_more();
                    continue;
                }
                Arrival::Needs(_) => {
                    Received::End(CloseCode::Again, largest.account().at_limit().message)
                }
                Arrival::Whole(Some(Ok(Message::Text(text)))) => Received::Message(text.into()),
                Arrival::Whole(Some(Ok(Message::Binary(bytes)))) => Received::Message(bytes),
                Arrival::Whole(Some(Ok(Message::Close(_))) | None) => {
                    Received::End(CloseCode::Normal, String::new())
                }
                Arrival::Whole(Some(Ok(_))) => Received::Nothing,
                Arrival::Whole(Some(Err(error))) => {
                    Received::End(CloseCode::Policy, error.to_string())
                }
            };
        }
    }
}

/// Where a part stands in its message.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Place {
    pub is_first: bool,
    pub is_last: bool,
}

impl Place {
    pub const WHOLE: Place = Place { is_first: true, is_last: true };
}

/// Sends a part of a message. False if the connection has gone, or took nothing for `patience`.
pub async fn send(
    sink: &mut (impl Sink<Message> + Unpin),
    (mut part, kind): (Bytes, Data),
    place: Place,
    patience: Duration,
) -> bool {
    let mut kind = if place.is_first { kind } else { Data::Continue };
    loop {
        let fragment = part.split_to(part.len().min(FRAGMENT_BYTES));
        let frame = Frame::message(fragment, OpCode::Data(kind), place.is_last && part.is_empty());
        let is_sent =
            matches!(timeout(patience, sink.send(Message::Frame(frame))).await, Ok(Ok(())));
        if !is_sent || part.is_empty() {
            return is_sent;
        }
        kind = Data::Continue;
    }
}

/// Also answers a close that the peer began.
pub async fn close(stream: Stream, code: CloseCode, reason: &str) {
    close_any(stream, code, reason).await;
}

pub async fn close_metered(mut stream: MeteredStream, code: CloseCode, reason: &str) {
    stream.get_mut().lift_allowance();
    close_any(stream, code, reason).await;
}

async fn close_any(
    mut stream: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    code: CloseCode,
    reason: &str,
) {
    // A close frame has room for 123 bytes of it.
    let reason = reason[..reason.floor_char_boundary(120)].into();
    let _ = timeout(CLOSE_GRACE, async {
        let _ = stream.close(Some(CloseFrame { code, reason })).await;
        let _ = stream.flush().await;
        // Bytes left unread would reset the connection, and take the close frame with it.
        let io = stream.get_mut();
        io.shutdown().await.and(tokio::io::copy(io, &mut tokio::io::sink()).await)
    })
    .await;
}
