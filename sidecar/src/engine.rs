//! One engine, and one try at a request to it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::{Body, HttpBody};
use axum::http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use topics_protocol::client::root_cause;
use topics_protocol::relay::{ATTEMPT_HEADER, Attempt};
use topics_protocol::{ApiError, ErrorCode, ErrorEnvelope};
use topics_service::budget::hold;
use topics_service::{follow, json_response, paced};

use crate::budget::Memory;
use crate::channel::Channel;
use crate::pools::Pools;
use crate::producer::Producers;
use crate::request::Request;
use crate::retry::is_engine_away;

/// Longer than all of the engine's own waits for one request.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(110);
const PROBE_EVERY: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A reply up to this size is always held whole, so that errors can be read.
const SMALL_REPLY_BYTES: u64 = 16 << 10;

/// How to reach the engines of one namespace, and who to be there.
#[derive(Clone)]
pub struct Access {
    pub pool: watch::Receiver<Pools>,
    /// The `Authorization` header. Without one, the app's is passed on.
    pub key: Option<watch::Receiver<HeaderValue>>,
}

pub fn follow_key(path: PathBuf) -> anyhow::Result<watch::Receiver<HeaderValue>> {
    follow(vec![path], |files| {
        let key = files[0].trim_ascii();
        ensure!(!key.is_empty(), "the file is empty");
        let mut header =
            HeaderValue::try_from([b"Bearer ", key].concat()).context("it is not one line")?;
        header.set_sensitive(true);
        Ok(header)
    })
}

pub struct Engine {
    /// Names it in a watch's id.
    pub id: String,
    pub url: Uri,
    pub access: Access,
    pub producers: Producers,
    pub channel: Channel,
    /// Of the requests that are waiting for it to come back.
    pub waiting_bytes: AtomicU64,
    /// When a probe last found it ready. Held while probing, so that those who wait cost it nothing.
    seen_ready: Mutex<Option<Instant>>,
}

/// Why a try got no answer.
pub struct Down {
    pub cause: String,
    /// Whether the engine may have acted on it.
    pub reached: bool,
}

/// A response's body, if it has arrived whole. Among its extensions.
#[derive(Clone)]
struct Whole(Bytes);

pub fn whole(response: &Response) -> &[u8] {
    response.extensions().get::<Whole>().map_or(&[], |whole| &whole.0)
}

/// What a response that is no success says.
pub fn refusal(response: &Response) -> ApiError {
    let unreadable =
        |_| ApiError::new(ErrorCode::Internal, format!("an engine answered {}", response.status()));
    serde_json::from_slice::<ErrorEnvelope>(whole(response)).map_or_else(unreadable, |it| it.error)
}

/// The response for an answer that came some other way.
pub fn whole_response(status: StatusCode, json: Bytes) -> Response {
    let mut response = json_response(status, json.clone());
    response.extensions_mut().insert(Whole(json));
    response
}

/// An engine that says that it is starting or stopping counts as one that is down.
pub fn unless_away(response: Response) -> Result<Response, Down> {
    if response.status().is_server_error() {
        let error = refusal(&response);
        if is_engine_away(response.status(), error.code) {
            return Err(Down { reached: !error.is_at_the_door(), cause: error.message });
        }
    }
    Ok(response)
}

impl Engine {
    pub fn new(id: String, url: Uri, access: Access) -> Result<Arc<Self>, ApiError> {
        let unlucky =
            |error| ApiError::new(ErrorCode::Internal, format!("no random bytes: {error}"));
        let producers = Producers::new().map_err(unlucky)?;
        let seen_ready = Mutex::default();
        Ok(Arc::new(Engine {
            id,
            url,
            access,
            producers,
            channel: Channel::default(),
            waiting_bytes: 0.into(),
            seen_ready,
        }))
    }

    /// A reply is held until it is whole, so that a crash in the middle of it is one more failed
    /// try. A stream is not, nor is a reply that there is no room for.
    pub async fn send(
        &self,
        request: &Request,
        attempt: Option<Attempt>,
        memory: &Memory,
    ) -> Result<Response, Down> {
        let broke = |cause| Down { cause, reached: true };
        let exchange = async {
            let (mut head, mut body) = self.start(request, attempt).await?.into_parts();
            let size =
                body.size_hint().exact().filter(|_| head.status != StatusCode::SWITCHING_PROTOCOLS);
            let share = size.and_then(|size| memory.replies.account.try_take(size));
            for name in [CONNECTION, TRANSFER_ENCODING] {
                head.headers.remove(name);
            }
            let bytes = match share {
                Some(mut share) => {
                    let bytes = memory.replies.read(&mut body, &mut share).await;
                    hold(bytes.map_err(|error| broke(error.message))?, share)
                }
                None if size.is_some_and(|size| size <= SMALL_REPLY_BYTES) => {
                    let bytes = axum::body::to_bytes(Body::new(body), usize::MAX).await;
                    bytes.map_err(|error| broke(root_cause(&error)))?
                }
                None if request.is_stream => {
                    return Ok(Response::from_parts(head, Body::new(body)));
                }
                None => {
                    let share = memory.for_flow();
                    // The body owns this function, and so the share.
                    let body = body.map_err(move |error| (error, &share).0);
                    return Ok(Response::from_parts(head, paced(Body::new(body))));
                }
            };
            if request.method != Method::HEAD {
                head.headers.remove(CONTENT_LENGTH);
            }
            head.extensions.insert(Whole(bytes.clone()));
            Ok(Response::from_parts(head, bytes.into()))
        };
        let late = |_| Err(broke(format!("no reply within {REPLY_TIMEOUT:?}")));
        unless_away(timeout(REPLY_TIMEOUT, exchange).await.unwrap_or_else(late)?)
    }

    /// For what an engine answers at once, if it is well.
    pub async fn send_briefly(&self, request: &Request, memory: &Memory) -> Result<Response, Down> {
        let late =
            |_| Err(Down { cause: format!("no reply within {PROBE_TIMEOUT:?}"), reached: true });
        timeout(PROBE_TIMEOUT, self.send(request, None, memory)).await.unwrap_or_else(late)
    }

    pub async fn start(
        &self,
        request: &Request,
        attempt: Option<Attempt>,
    ) -> Result<Response<hyper::body::Incoming>, Down> {
        let mut url = self.url.clone().into_parts();
        url.path_and_query = Some(request.path.clone());
        let mut outgoing = hyper::Request::new(request.body.clone().into());
        *outgoing.uri_mut() = Uri::from_parts(url)
            .map_err(|error| Down { cause: error.to_string(), reached: false })?;
        *outgoing.method_mut() = request.method.clone();
        let headers = outgoing.headers_mut();
        headers.clone_from(&request.headers);
        if let Some(key) = &self.access.key {
            headers.insert(AUTHORIZATION, key.borrow().clone());
        }
        if let Some(attempt) = attempt.and_then(|it| it.to_string().try_into().ok()) {
            headers.insert(const { axum::http::HeaderName::from_static(ATTEMPT_HEADER) }, attempt);
        }
        let sending = if request.is_stream {
            self.access.pool.borrow().streams.request(outgoing)
        } else {
            self.access.pool.borrow().requests.request(outgoing)
        };
        sending
            .await
            .map_err(|error| Down { cause: root_cause(&error), reached: !error.is_connect() })
    }

    /// Resolves once it has been found ready after this call.
    pub async fn until_ready(&self) {
        let since = Instant::now();
        let mut seen_ready = self.seen_ready.lock().await;
        let probe = Request::get(PathAndQuery::from_static("/readyz"), Default::default());
        while seen_ready.is_none_or(|at| at < since) {
            sleep(PROBE_EVERY).await;
            if let Ok(Ok(reply)) = timeout(PROBE_TIMEOUT, self.start(&probe, None)).await
                && reply.status() != StatusCode::SERVICE_UNAVAILABLE
            {
                *seen_ready = Some(Instant::now());
            }
        }
    }
}
