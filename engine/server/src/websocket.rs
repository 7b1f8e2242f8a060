//! The WebSocket transport. Its library's buffers never shrink, so messages go out in fragments,
//! and a socket pays for its largest incoming message for as long as it is open.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use topics_protocol::ApiError;
use topics_service::Slot;
pub(crate) use topics_service::websocket::CloseCode;
use topics_service::websocket::{self, MAX_MESSAGE_BYTES};

use crate::app::App;
use crate::budget::Share;

const FRAGMENT_BYTES: usize = 32 << 10;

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
    stream: websocket::Stream,
    app: Arc<App>,
    largest: (usize, Share),
    _slot: Option<Slot>,
}

/// The reply that accepts a handshake, and the socket that follows it.
pub(crate) fn accept(
    request: &mut Parts,
    app: Arc<App>,
) -> Result<(Response, impl Future<Output = Option<Socket>> + use<>), ApiError> {
    let (response, upgrade) = websocket::accept(request)?;
    let _slot = request.extensions.remove();
    let max_bytes = app.settings.limits.max_body_bytes.min(MAX_MESSAGE_BYTES);
    Ok((response, async move {
        let stream = websocket::open(upgrade, Role::Server, max_bytes).await?;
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

    /// Waits until a pong has left, or a peer that pings and never reads would pile them up.
    pub async fn flush(&mut self) -> Result<(), Gone> {
        let sent = timeout(self.app.settings.idle_timeout(), self.stream.flush()).await;
        sent.ok().and_then(Result::ok).ok_or(Gone)
    }

    async fn put(&mut self, message: Message) -> Result<(), Gone> {
        let sent = timeout(self.app.settings.idle_timeout(), self.stream.send(message)).await;
        sent.ok().and_then(Result::ok).ok_or(Gone)
    }

    pub async fn close(self, code: CloseCode, reason: &str) {
        websocket::close(self.stream, code, reason).await;
    }
}
