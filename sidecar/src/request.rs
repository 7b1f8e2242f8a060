//! An app's request, held whole so that it can be sent more than once.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::Method;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::http::uri::PathAndQuery;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use serde_json::Value;
use tokio::time::timeout;
use topics_protocol::ApiError;
use topics_protocol::relay::{ATTEMPT_HEADER, START_HEADER, THROUGH_HEADER, TOMBSTONE_HEADER};
use topics_service::budget::hold;
use topics_service::discard;

use crate::Sidecar;
use crate::work::WorkStream;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// As in the engine, for a body that is parsed into values.
pub const MAX_PARSED_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// How many numbers it needs to be safe to send again: one for an append, more for a step, and otherwise none.
    pub numbers: u64,
    /// Whether it opens a stream or a socket.
    pub is_stream: bool,
    /// What to send instead, once this may have been carried out.
    pub resend_as: Option<Box<Request>>,
    /// If it opens a work stream.
    pub work: Option<Arc<WorkStream>>,
}

impl Request {
    /// The body keeps its share of the buffer, even an empty one.
    pub async fn read(sidecar: &Sidecar, head: Parts, mut body: Body) -> Result<Self, ApiError> {
        let read = async {
            let mut share =
                sidecar.memory.for_request(body.size_hint().lower(), sidecar.wait).await?;
            let late =
                |_| ApiError::invalid(format!("the body did not arrive within {BODY_TIMEOUT:?}"));
            let bytes =
                timeout(BODY_TIMEOUT, sidecar.memory.requests.read(&mut body, &mut share)).await;
            Ok(hold(bytes.map_err(late)??, share))
        };
        match read.await {
            Ok(body) => Ok(Request { body, ..Request::of(head) }),
            Err(error) => {
                discard(&head.headers, body);
                Err(error)
            }
        }
    }

    pub fn of(Parts { method, uri, mut headers, .. }: Parts) -> Self {
        use header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE};
        // These describe one connection, or are the sidecar's own to set.
        for name in [CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRANSFER_ENCODING, UPGRADE] {
            headers.remove(name);
        }
        for name in const {
            [
                HeaderName::from_static("keep-alive"),
                HeaderName::from_static(ATTEMPT_HEADER),
                HeaderName::from_static(START_HEADER),
                HeaderName::from_static(THROUGH_HEADER),
                HeaderName::from_static(TOMBSTONE_HEADER),
            ]
        } {
            headers.remove(name);
        }
        // The Host stays, since the engine holds a stream's Origin to it.
        if let Some(authority) = uri.authority().and_then(|it| it.as_str().parse().ok()) {
            headers.insert(HOST, authority);
        }
        let path = uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/"));
        Request { method, ..Request::get(path, headers) }
    }

    pub fn get(path: PathAndQuery, headers: HeaderMap) -> Self {
        Request {
            method: Method::GET,
            path,
            headers,
            body: Bytes::new(),
            numbers: 0,
            is_stream: false,
            resend_as: None,
            work: None,
        }
    }

    /// A request of the sidecar's own, with this one's key in case the sidecar has none.
    pub fn beside(&self, path: &str) -> Result<Self, ApiError> {
        let from_query = || format!("Bearer {}", self.query("token")?).parse().ok();
        let key = self.headers.get(header::AUTHORIZATION).cloned().or_else(from_query);
        let headers = HeaderMap::from_iter(key.map(|key| (header::AUTHORIZATION, key)));
        let path = path.parse().map_err(|_| ApiError::invalid("a name cannot stand in a path"))?;
        Ok(Request::get(path, headers))
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.path.query()?.as_bytes());
        pairs.find(|(found, _)| found == name).map(|(_, value)| value.into_owned())
    }

    /// `None` for a body that the engine is better at explaining.
    pub fn json(&self) -> Option<Value> {
        let mut plain = Vec::new();
        let text: &[u8] = if self.body.starts_with(b"\x1f\x8b") {
            let decoder = MultiGzDecoder::new(&self.body[..]);
            decoder.take(MAX_PARSED_BYTES as u64 + 1).read_to_end(&mut plain).ok()?;
            &plain
        } else {
            &self.body
        };
        let value =
            (text.len() <= MAX_PARSED_BYTES).then(|| serde_json::from_slice(without_bom(text)));
        value?.ok().filter(Value::is_object)
    }

    /// Whether it may be an ack or a commit with `append`. A wrong yes costs only numbers.
    pub fn may_have_outputs(&self) -> bool {
        self.headers.contains_key(header::CONTENT_ENCODING)
            || memchr::memmem::find(&self.body, br#""append""#).is_some()
    }

    /// The same, with another body.
    pub fn with_json(&self, body: &Value) -> Self {
        let mut request = Request { body: body.to_string().into(), ..self.clone() };
        request.headers.remove(header::CONTENT_ENCODING);
        request
    }

    /// `value` is ours, and so is plain ASCII.
    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        if let Ok(value) = HeaderValue::try_from(value.to_string()) {
            self.headers.insert(HeaderName::from_static(name), value);
        }
    }
}

pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
