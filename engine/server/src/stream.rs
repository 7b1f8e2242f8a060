//! Server-sent events. The next piece is made only when the client has room for it, so a slow
//! client costs one piece and its connection's buffers.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::response::IntoResponse;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use topics_protocol::{ApiError, ErrorCode};
use topics_store::{Clock, SystemClock};

use crate::reply::Outcome;
use crate::request::Call;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(15);

pub(crate) trait Source: Send + 'static {
    /// The next events, or none if a heartbeat is due or the engine is stopping.
    fn next(&mut self) -> impl Future<Output = Result<Vec<u8>, ApiError>> + Send;
}

pub(crate) fn event(name: &str, data: &Value) -> Vec<u8> {
    format!("event: {name}\ndata: {data}\n\n").into_bytes()
}

pub(crate) fn open(call: &Call, source: impl Source) -> Outcome {
    check_accept(&call.head.headers)?;
    let (app, settings) = (&call.app, &call.app.settings);
    let per_key = app.keys.per_key(settings.max_sse_connections_per_key);
    let counted = [
        app.streams.enter("max_sse_connections", settings.max_sse_connections)?,
        call.grant.streams.enter("max_sse_connections_per_key", per_key)?,
    ];
    let pieces = stream::unfold(Some((source, app.stop.clone(), counted)), async |open| {
        let (mut source, stop, counted) = open.filter(|(_, stop, _)| !stop.is_requested())?;
        Some(match source.next().await {
            Ok(events) if events.is_empty() => (
                format!(": hb {}\n\n", SystemClock.now_ms()).into_bytes(),
                Some((source, stop, counted)),
            ),
            Ok(events) => (events, Some((source, stop, counted))),
            Err(ApiError { code, message, .. }) => {
                (event("error", &json!({"code": code.status().as_u16(), "error": message})), None)
            }
        })
    });
    let body = stream::iter([b"retry: 2000\n\n".to_vec()]).chain(pieces).map(Ok::<_, Infallible>);
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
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
