//! One WebSocket connection to an engine.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytes::Bytes;
use futures::stream::SplitSink;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use topics_protocol::relay::START_HEADER;
use topics_protocol::{ApiError, ErrorCode};
use topics_service::budget::Share;
use topics_service::websocket::{self, Data, Meter, MeteredStream, Place};

use crate::Sidecar;
use crate::engine::{Engine, refusal};
use crate::request::Request;

/// The largest page fits, with all that stands around its records.
const MAX_PUSHED_BYTES: u64 = 64 << 20;

pub struct Connection {
    pub stream: MeteredStream,
    pub meter: Meter,
    pub _share: Share,
}

pub async fn connect(
    sidecar: &Sidecar,
    engine: &Arc<Engine>,
    handshake: &Request,
) -> Result<Connection, ApiError> {
    let mut request = Request { is_stream: true, ..handshake.clone() };
    let _share = sidecar.memory.for_stream()?;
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
pub async fn send(sink: &mut SplitSink<MeteredStream, Message>, parts: Vec<Bytes>) -> bool {
    let count = parts.len();
    for (at, part) in parts.into_iter().enumerate() {
        let place = Place { is_first: at == 0, is_last: at + 1 == count };
        if !websocket::send(sink, (part, Data::Binary), place, Duration::MAX).await {
            return false;
        }
    }
    true
}
