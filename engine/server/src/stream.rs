//! Server-sent events. The next piece is made only when the client has room for it, so a slow
//! client costs one piece and its connection's buffers.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::http::{HeaderMap, Method};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use topics_protocol::{ApiError, ErrorCode};
use topics_service::Failure;
use topics_store::{Clock, SystemClock};

use crate::admission::Counted;
use crate::app::App;
use crate::reply::Outcome;
use crate::request::Call;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(15);

pub(crate) trait Source: Send + 'static {
    /// The next events, or none if a heartbeat is due or the engine is stopping. An error is the
    /// stream's last event.
    fn next(&mut self) -> impl Future<Output = Result<Vec<u8>, ApiError>> + Send;
}

pub(crate) fn event(name: &str, data: &Value) -> Vec<u8> {
    format!("event: {name}\ndata: {data}\n\n").into_bytes()
}

pub(crate) fn heartbeat() -> Vec<u8> {
    format!(": hb {}\n\n", SystemClock.now_ms()).into_bytes()
}

pub(crate) fn error_fields(error: &ApiError) -> Value {
    json!({"code": error.code.status().as_u16(), "error": error.message})
}

/// A stream that is sure to open.
pub(crate) struct Stream {
    app: Arc<App>,
    counted: [Counted; 2],
    is_head: bool,
}

impl Stream {
    pub fn admit(call: &Call) -> Result<Self, Failure> {
        check_accept(&call.head.headers)?;
        let (app, is_head) = (call.app.clone(), call.head.method == Method::HEAD);
        Ok(Stream { app, counted: call.enter_stream()?, is_head })
    }

    /// A `HEAD` makes no source, since making one can take a session over.
    pub fn open<S: Source>(self, source: impl FnOnce() -> S) -> Outcome {
        let Stream { app, counted, is_head } = self;
        let pieces = stream::unfold((!is_head).then(|| (source(), app, counted)), async |open| {
            let (mut source, app, counted) = open.filter(|(_, app, _)| !app.stop.is_requested())?;
            Some(match source.next().await {
                Ok(events) if events.is_empty() => {
                    (heartbeat().into(), Some((source, app, counted)))
                }
                Ok(events) => (app.pieces.outgoing(events), Some((source, app, counted))),
                Err(error) => (event("error", &error_fields(&error)).into(), None),
            })
        });
        let opening = Bytes::from_static(b"retry: 2000\n\n");
        let body = stream::iter([opening]).chain(pieces).map(Ok::<_, Infallible>);
        let headers = [
            (CONTENT_TYPE, "text/event-stream"),
            (CACHE_CONTROL, "no-store"),
            (HeaderName::from_static("x-accel-buffering"), "no"),
        ];
        Ok((headers, Body::from_stream(body)).into_response())
    }
}

fn check_accept(headers: &HeaderMap) -> Result<(), ApiError> {
    let allows = |range: &str| {
        let mut parts = range.split(';').map(|part| part.trim().to_ascii_lowercase());
        let matches = parts
            .next()
            .is_some_and(|media| ["text/event-stream", "text/*", "*/*", ""].contains(&&*media));
        matches
            && !parts
                .any(|part| part.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0)))
    };
    let mut ranges = headers
        .get_all(ACCEPT)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|it| it.split(','));
    if !headers.contains_key(ACCEPT) || ranges.any(allows) {
        return Ok(());
    }
    Err(ApiError::new(
        ErrorCode::NotAcceptable,
        "this route is a stream; send Accept: text/event-stream",
    ))
}
