//! The server's side of a WebSocket's handshake and close.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::SinkExt;
use hyper::ext::Protocol;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
pub use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use topics_protocol::ApiError;

/// A message is outside every budget while it arrives, so it is smaller than a body.
pub const MAX_MESSAGE_BYTES: u64 = 8 << 20;
const READ_BUFFER_BYTES: usize = 8 << 10;
/// How long the peer has to take a close.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

pub type Stream = WebSocketStream<TokioIo<Upgraded>>;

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
    let max_bytes = Some(max_message_bytes as usize);
    let config = (WebSocketConfig::default().max_message_size(max_bytes).max_frame_size(max_bytes))
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0);
    Some(Stream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), role, Some(config)).await)
}

/// Also answers a close that the peer began.
pub async fn close(mut stream: Stream, code: CloseCode, reason: &str) {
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
