//! The WebSocket transport. Its library's buffers never shrink, so messages go out in fragments,
//! and a socket pays for its largest incoming message for as long as it is open.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use hyper::ext::Protocol;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
pub(crate) use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use topics_protocol::ApiError;
use topics_service::Slot;

use crate::app::App;
use crate::budget::Share;

/// A message is outside every budget while it arrives, so it is smaller than a body.
const MAX_MESSAGE_BYTES: u64 = 8 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;
const FRAGMENT_BYTES: usize = 32 << 10;
/// How long the peer has to take a close.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// The connection has gone.
pub(crate) struct Gone;

pub(crate) enum Received {
    Message(Bytes),
    /// A ping or a pong.
    Nothing,
    /// The socket is to be closed, for this reason.
    End(CloseCode, String),
}

pub(crate) struct Socket {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    app: Arc<App>,
    largest: (usize, Share),
    _slot: Option<Slot>,
}

/// The reply that accepts a handshake, and the socket that follows it.
pub(crate) fn accept(
    request: &mut Parts,
    app: Arc<App>,
) -> Result<(Response, impl Future<Output = Option<Socket>> + use<>), ApiError> {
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
    let _slot = request.extensions.remove();
    let max_bytes = Some(app.settings.limits.max_body_bytes.min(MAX_MESSAGE_BYTES) as usize);
    let config = (WebSocketConfig::default().max_message_size(max_bytes).max_frame_size(max_bytes))
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0);
    Ok((response, async move {
        let io = TokioIo::new(upgrade.await.ok()?);
        let stream = WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await;
        Some(Socket { stream, app, largest: Default::default(), _slot })
    }))
}

impl Socket {
    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Received {
        let message: Bytes = match self.stream.next().await {
            Some(Ok(Message::Text(text))) => text.into(),
            Some(Ok(Message::Binary(bytes))) => bytes,
            Some(Ok(Message::Close(_))) | None => {
                return Received::End(CloseCode::Normal, String::new());
            }
            Some(Ok(_)) => return Received::Nothing,
            Some(Err(error)) => return Received::End(CloseCode::Policy, error.to_string()),
        };
        if message.len() > self.largest.0 {
            self.largest = Default::default();
            match self.app.socket_buffers.share_for(message.len()) {
                Ok(share) => self.largest = (message.len(), share),
                Err(_) => {
                    return Received::End(
                        CloseCode::Again,
                        "the engine is at its max_socket_buffer_bytes".into(),
                    );
                }
            }
        }
        Received::Message(message)
    }

    pub async fn send(&mut self, json: Vec<u8>) -> Result<(), Gone> {
        let (mut rest, mut kind) = (self.app.pieces.outgoing(json), Data::Text);
        while !rest.is_empty() {
            let part = rest.split_to(rest.len().min(FRAGMENT_BYTES));
            self.put(Message::Frame(Frame::message(part, OpCode::Data(kind), rest.is_empty())))
                .await?;
            kind = Data::Continue;
        }
        Ok(())
    }

    pub async fn ping(&mut self) -> Result<(), Gone> {
        self.put(Message::Ping(Bytes::new())).await
    }

    async fn put(&mut self, message: Message) -> Result<(), Gone> {
        let sent = timeout(self.app.settings.idle_timeout(), self.stream.send(message)).await;
        sent.ok().and_then(Result::ok).ok_or(Gone)
    }

    /// Also answers a close that the peer began.
    pub async fn close(mut self, code: CloseCode, reason: &str) {
        // A close frame has room for 123 bytes of it.
        let reason = reason[..reason.floor_char_boundary(120)].into();
        let _ = timeout(CLOSE_GRACE, async {
            let _ = self.stream.close(Some(CloseFrame { code, reason })).await;
            let _ = self.stream.flush().await;
            // Bytes left unread would reset the connection, and take the close frame with it.
            let io = self.stream.get_mut();
            io.shutdown().await.and(tokio::io::copy(io, &mut tokio::io::sink()).await)
        })
        .await;
    }
}
