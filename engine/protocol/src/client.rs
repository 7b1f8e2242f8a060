//! A small client: JSON in, JSON out, with a deadline on every call.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::{ApiError, ErrorCode, ErrorEnvelope, MAX_PAGE_SIZE, TopicConfig, TopicState};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than the longest long-poll.
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_IDLE_CONNECTIONS: usize = 64;
const MAX_REPLY_BYTES: usize = 64 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The engine answered with an error.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// No answer, or one that is not this API's.
    #[error("{url}: {cause}")]
    Transport { url: String, cause: String },
}

/// A pool of connections to engines, over `https` or `http`.
pub type Pool = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub fn pool(tls: ClientConfig) -> Pool {
    pool_of(connector(tls, None))
}

/// Hosts that vanish send no reset, so its connections are probed, and end within 12 s. Without a size
/// for its receive buffers, the kernel grows them as it sees fit.
pub fn connector(tls: ClientConfig, receive_bytes: Option<usize>) -> HttpsConnector<HttpConnector> {
    const KEEPALIVE: Duration = Duration::from_secs(3);
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(4 * KEEPALIVE));
    connector.set_recv_buffer_size(receive_bytes);
    (connector, tls).into()
}

pub fn pool_of<C: Connect + Clone>(
    connector: C,
) -> hyper_util::client::legacy::Client<C, Full<Bytes>> {
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .build(connector)
}

/// Clones share one connection pool.
#[derive(Clone)]
pub struct Client<Connector = HttpsConnector<HttpConnector>> {
    http: hyper_util::client::legacy::Client<Connector, Full<Bytes>>,
    base_url: String,
    key: Option<String>,
    header: Option<(&'static str, &'static str)>,
}

impl Client {
    pub fn new(base_url: &str, tls: ClientConfig) -> Self {
        Client { http: pool(tls), base_url: String::new(), key: None, header: None }.at(base_url)
    }
}

impl<Connector: Connect + Clone + Send + Sync + 'static> Client<Connector> {
    /// With connections that are made some other way, as through a tunnel.
    pub fn through(base_url: &str, connector: Connector) -> Self {
        Client { http: pool_of(connector), base_url: String::new(), key: None, header: None }
            .at(base_url)
    }

    /// The same pool, pointed at another engine.
    pub fn at(self, base_url: &str) -> Self {
        Client { base_url: base_url.trim_end_matches('/').to_owned(), ..self }
    }

    pub fn with_key(self, key: &str) -> Self {
        Client { key: Some(key.to_owned()), ..self }
    }

    /// Sends this header with every request.
    pub fn with_header(self, name: &'static str, value: &'static str) -> Self {
        Client { header: Some((name, value)), ..self }
    }

    /// The topic's state, or `None` if there is no such topic.
    pub async fn topic(&self, name: &str) -> Result<Option<TopicState>, ClientError> {
        match self.call(Method::GET, &format!("/v0/topics/{name}"), None::<&()>).await {
            Err(ClientError::Api(error)) if error.code == ErrorCode::TopicNotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Creates the topic, or replaces its whole config.
    pub async fn put_topic(&self, name: &str, config: &TopicConfig) -> Result<(), ClientError> {
        self.put(&format!("/v0/topics/{name}"), config).await
    }

    /// Every page of a list. `path` ends in a query, and `field` names the list in the reply.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        field: &str,
    ) -> Result<Vec<T>, ClientError> {
        let mut items = Vec::new();
        let mut cursor = String::new();
        loop {
            let path = format!("{path}&page_size={MAX_PAGE_SIZE}&cursor={}", escape(&cursor));
            let mut page: Value = self.call(Method::GET, &path, None::<&()>).await?;
            let listed = page.get_mut(field).map(Value::take).unwrap_or_default();
            let unreadable = |error: serde_json::Error| ClientError::Transport {
                url: path,
                cause: error.to_string(),
            };
            items.extend(serde_json::from_value::<Vec<T>>(listed).map_err(unreadable)?);
            match page["next_cursor"].as_str().filter(|next| **next > *cursor) {
                Some(next) => cursor = next.to_owned(),
                None => return Ok(items),
            }
        }
    }

    /// Creates or replaces what is at `path`.
    pub async fn put(&self, path: &str, body: &impl Serialize) -> Result<(), ClientError> {
        self.call::<IgnoredAny>(Method::PUT, &escape(path), Some(body)).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<(), ClientError> {
        self.call::<IgnoredAny>(Method::DELETE, &escape(path), None::<&()>).await.map(drop)
    }

    /// Calls any route.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, ClientError> {
        let url = format!("{}{path}", self.base_url);
        let failed = |cause: String| ClientError::Transport { url: url.clone(), cause };
        let (status, reply) = tokio::time::timeout(CALL_TIMEOUT, self.send(method, &url, body))
            .await
            .map_err(|_| failed(format!("no reply within {CALL_TIMEOUT:?}")))?
            .map_err(|error| failed(root_cause(&*error)))?;
        let unreadable = |error| failed(format!("unexpected reply with status {status}: {error}"));
        if status.is_success() {
            return serde_json::from_slice(&reply).map_err(unreadable);
        }
        Err(serde_json::from_slice::<ErrorEnvelope>(&reply).map_err(unreadable)?.error.into())
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        body: Option<&impl Serialize>,
    ) -> Result<(StatusCode, Bytes), BoxError> {
        let mut request =
            Request::builder().method(method).uri(url).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        if let Some((name, value)) = self.header {
            request = request.header(name, value);
        }
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let (head, reply) = self.http.request(request.body(body.into())?).await?.into_parts();
        Ok((head.status, Limited::new(reply, MAX_REPLY_BYTES).collect().await?.to_bytes()))
    }
}

/// Of all that a name may hold, only this may not stand in a URL.
fn escape(names: &str) -> String {
    names.replace('>', "%3E")
}

/// The innermost error, which for hyper is the one that says what happened.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
