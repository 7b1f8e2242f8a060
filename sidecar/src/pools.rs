//! Connections to engines, with buffers of a known size.

use axum::http::Uri;
use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use topics_protocol::client::{connector, pool_of};
use topics_service::SmallReads;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

/// The kernel doubles this. Left to itself it would take in up to 6 MiB for an app that has stopped
/// reading, and count that against the container's memory.
const STREAM_RECEIVE_BYTES: usize = 32 << 10;

type Io = TokioIo<SmallReads<TokioIo<MaybeHttpsStream<TokioIo<TcpStream>>>>>;
type Pool = Client<BoxCloneSyncService<Uri, Io, BoxError>, Full<Bytes>>;

#[derive(Clone)]
pub struct Pools {
    pub requests: Pool,
    pub streams: Pool,
}

impl Pools {
    pub fn new(tls: ClientConfig) -> Self {
        let [requests, streams] = [None, Some(STREAM_RECEIVE_BYTES)].map(|receive_bytes| {
            let connector = connector(tls.clone(), receive_bytes);
            let small = connector.map_response(|io| TokioIo::new(SmallReads::of(TokioIo::new(io))));
            pool_of(BoxCloneSyncService::new(small))
        });
        Pools { requests, streams }
    }
}
