use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use http_body_util::BodyExt;

const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads and drops the rest of a refused request. Many clients send a whole body before they
/// read, and would see a reset connection instead of the reason.
pub fn discard(headers: &HeaderMap, mut body: Body) {
    // A client that asked first has sent nothing yet.
    if !body.is_end_stream() && !headers.contains_key(EXPECT) {
        let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, drain));
    }
}
