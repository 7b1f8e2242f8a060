//! Passes each request on once, streaming both ways. It never retries and never answers for the
//! engine, so it cannot double a write or acknowledge one that only it holds.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::uri::{Authority, PathAndQuery, Scheme};
use axum::http::{Method, StatusCode, Uri, Version};
use axum::response::Response;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::copy_bidirectional;
use topics_protocol::client::root_cause;
use topics_protocol::{ApiError, ErrorCode};
use topics_service::Failure;

use crate::key::Key;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than all of the engine's own waits for one request.
const REPLY_TIMEOUT: Duration = Duration::from_secs(110);
/// A pod that vanishes sends no reset, so dead connections have to be probed for.
const KEEPALIVE: Duration = Duration::from_secs(3);
const MAX_IDLE_CONNECTIONS: usize = 64;

struct Proxy {
    client: Client<HttpConnector, Body>,
    engine: Authority,
    key: Option<Key>,
}

pub fn router(engine: Authority, key: Option<Key>) -> Router {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(4 * KEEPALIVE));
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .build(connector);
    Router::new().fallback(forward).with_state(Arc::new(Proxy { client, engine, key }))
}

async fn forward(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    // Only a GET can be a stream.
    let headers =
        if request.method() == Method::GET { request.headers().clone() } else { HeaderMap::new() };
    pass_on(&proxy, request).await.unwrap_or_else(|failure| failure.for_stream(&headers))
}

async fn pass_on(proxy: &Proxy, mut request: Request) -> Result<Response, Failure> {
    let path = request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    let target =
        Uri::builder().scheme(Scheme::HTTP).authority(proxy.engine.clone()).path_and_query(path);
    *request.uri_mut() = target.build().map_err(|error| ApiError::invalid(error.to_string()))?;
    *request.version_mut() = Version::HTTP_11;
    let is_socket = request
        .headers()
        .get(header::UPGRADE)
        .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let from_app = is_socket.then(|| hyper::upgrade::on(&mut request));
    // The Host stays, since the engine holds a stream's Origin to it.
    strip_hop_headers(request.headers_mut());
    if is_socket {
        request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        request.headers_mut().insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    if let Some(key) = &proxy.key {
        request.headers_mut().insert(header::AUTHORIZATION, key.borrow().clone());
    }

    let unavailable = |cause: String, reached: bool| {
        let outcome = match reached {
            true => "it may have got the request, so retry a write with the same idempotency key",
            false => "the request was not sent",
        };
        let message = format!("engine {} is unavailable ({cause}); {outcome}", proxy.engine);
        ApiError::new(ErrorCode::EngineUnavailable, message)
    };
    let mut response = tokio::time::timeout(REPLY_TIMEOUT, proxy.client.request(request))
        .await
        .map_err(|_| unavailable(format!("no reply within {REPLY_TIMEOUT:?}"), true))?
        .map_err(|error| unavailable(root_cause(&error), !error.is_connect()))?;
    match from_app.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(from_app) => _ = tokio::spawn(splice(from_app, hyper::upgrade::on(&mut response))),
        None => strip_hop_headers(response.headers_mut()),
    }
    Ok(response.map(Body::new))
}

/// Either end sees a failure as its WebSocket breaking.
async fn splice(app: OnUpgrade, engine: OnUpgrade) {
    if let Ok((app, engine)) = tokio::try_join!(app, engine) {
        let _ = copy_bidirectional(&mut TokioIo::new(app), &mut TokioIo::new(engine)).await;
    }
}

/// These describe one connection, not the request.
fn strip_hop_headers(headers: &mut HeaderMap) {
    use header::{CONNECTION, EXPECT, TE, TRANSFER_ENCODING, UPGRADE};
    for name in [CONNECTION, EXPECT, TE, TRANSFER_ENCODING, UPGRADE] {
        headers.remove(name);
    }
    headers.remove("keep-alive");
}
