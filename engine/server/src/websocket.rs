//! The WebSocket transport. Its library's buffers never shrink, so a socket pays for its largest
//! incoming message for as long as it is open.

use std::time::Duration;

use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use futures::SinkExt;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use topics_protocol::ApiError;
use topics_service::Slot;
use topics_service::budget::Share;
use topics_service::websocket::{self, Data, MAX_MESSAGE_BYTES, Meter, MeteredStream, Place};
pub(crate) use topics_service::websocket::{CloseCode, Received};

use crate::caller::Caller;
use crate::piece::Piece;

/// The connection has gone.
pub(crate) struct Gone;

pub(crate) struct Socket {
    stream: MeteredStream,
    meter: Meter,
    largest: Share,
    patience: Duration,
    _slot: Option<Slot>,
}

/// The reply that accepts a handshake, and the socket that follows it.
pub(crate) fn accept(
    request: &mut Parts,
    Caller { app, grant, .. }: &Caller,
) -> Result<(Response, impl Future<Output = Option<Socket>> + use<>), ApiError> {
    let (response, upgrade) = websocket::accept(request)?;
    let _slot = request.extensions.remove();
    let max_bytes = app.settings.limits.max_body_bytes.min(MAX_MESSAGE_BYTES);
    let largest = app.socket_buffers.account(grant.holder()).empty();
    let patience = app.settings.idle_timeout();
    Ok((response, async move {
        let (stream, meter) = websocket::open_metered(upgrade, Role::Server, max_bytes).await?;
        Some(Socket { stream, meter, largest, patience, _slot })
    }))
}

impl Socket {
    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Received {
        self.meter.receive(&mut self.stream, &mut self.largest).await
    }

    pub async fn send(&mut self, json: impl Into<Piece>) -> Result<(), Gone> {
        let mut piece = json.into();
        let mut is_first = true;
        while !piece.is_empty() {
            let part = (piece.next_part().await.map_err(|_| Gone)?, Data::Text);
            let place =
                Place { is_first: std::mem::take(&mut is_first), is_last: piece.is_empty() };
            if !websocket::send(&mut self.stream, part, place, self.patience).await {
                return Err(Gone);
            }
        }
        Ok(())
    }

    pub async fn ping(&mut self) -> Result<(), Gone> {
        let sent = timeout(self.patience, self.stream.send(Message::Ping(Bytes::new()))).await;
        sent.ok().and_then(Result::ok).ok_or(Gone)
    }

    /// Waits until a pong has left, or a peer that pings and never reads would pile them up.
    pub async fn flush(&mut self) -> Result<(), Gone> {
        let sent = timeout(self.patience, self.stream.flush()).await;
        sent.ok().and_then(Result::ok).ok_or(Gone)
    }

    pub async fn close(self, code: CloseCode, reason: &str) {
        websocket::close_metered(self.stream, code, reason).await;
    }
}
