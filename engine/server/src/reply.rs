//! Successful replies, and the wait for the disk that comes before one.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use serde::Serialize;
use topics_protocol::archive::AWAIT_LIMIT_MS;
use topics_protocol::{ApiError, ErrorCode};
use topics_service::Failure;
use topics_store::Ticket;

use crate::budget::Share;

pub(crate) type Outcome = Result<Response, Failure>;

const DISK_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns how long it took, which is zero only if there was nothing to wait for.
pub(crate) async fn wait_for_disk(mut ticket: Ticket) -> Result<Duration, ApiError> {
    if !ticket.waits() {
        return Ok(Duration::ZERO);
    }
    let waiting_since = Instant::now();
    let waits_for_archive = ticket.waits_for_archive();
    let limit =
        if waits_for_archive { Duration::from_millis(AWAIT_LIMIT_MS) } else { DISK_TIMEOUT };
    tokio::time::timeout(limit, ticket.due()).await.map_err(|_| {
        if waits_for_archive {
            let advice = "so retry a write with the same idempotency key";
            let message =
                format!("the archive took over {limit:?}; the change may yet be stored, {advice}");
            return ApiError::new(ErrorCode::ArchiveUnavailable, message);
        }
        let message = format!("the disk took over {DISK_TIMEOUT:?}; the change may yet be stored");
        ApiError::new(ErrorCode::Internal, message)
    })??;
    Ok(waiting_since.elapsed().max(Duration::from_micros(1)))
}

/// A success in the making: a JSON object that ends with `performance`.
pub(crate) struct Reply {
    started: Instant,
    status: StatusCode,
    sync_wait: Option<Duration>,
    share: Share,
}

impl Reply {
    pub fn since(started: Instant) -> Self {
        Reply { started, status: StatusCode::OK, sync_wait: None, share: Share::default() }
    }

    pub fn holding(self, share: Share) -> Self {
        Reply { share, ..self }
    }

    pub fn created(self, created: bool) -> Self {
        Reply { status: if created { StatusCode::CREATED } else { StatusCode::OK }, ..self }
    }

    /// Waits until the change may be acknowledged, and reports the wait as `fsync_ms`.
    pub async fn after(self, ticket: Ticket) -> Result<Self, ApiError> {
        Ok(Reply { sync_wait: Some(wait_for_disk(ticket).await?), ..self })
    }

    pub fn json(self, fields: &impl Serialize) -> Outcome {
        self.json_after(Vec::with_capacity(256), fields)
    }

    /// Finishes a `body` that is empty, or an open object that ends with a value.
    pub fn json_after(self, body: Vec<u8>, fields: &impl Serialize) -> Outcome {
        let body = self.object(body, fields)?;
        let mut response = Response::new(Body::from(self.share.until_sent(body)));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response)
    }

    /// As [`Self::json_after`], for a reply that is not a response.
    pub fn object(&self, mut body: Vec<u8>, fields: &impl Serialize) -> Result<Vec<u8>, ApiError> {
        let unwritable = |error| ApiError::new(ErrorCode::Internal, format!("reply: {error}"));
        self.finish(&mut body, fields).map_err(unwritable).map(|()| body)
    }

    fn finish(&self, body: &mut Vec<u8>, fields: &impl Serialize) -> std::io::Result<()> {
        let start = body.len();
        serde_json::to_writer(&mut *body, fields)?;
        if start > 0 {
            body[start] = b',';
        }
        body.pop();
        put_performance(body, self.started.elapsed(), self.sync_wait);
        Ok(())
    }
}

/// Ends an open object with its times.
pub(crate) fn put_performance(body: &mut Vec<u8>, total: Duration, sync_wait: Option<Duration>) {
    body.extend_from_slice(br#","performance":{"server_total_ms":"#);
    put_milliseconds(body, total);
    if let Some(wait) = sync_wait {
        body.extend_from_slice(br#","fsync_ms":"#);
        put_milliseconds(body, wait);
    }
    body.extend_from_slice(b"}}");
}

/// With three decimals.
fn put_milliseconds(body: &mut Vec<u8>, time: Duration) {
    let micros = time.as_micros() as u64;
    body.extend_from_slice(itoa::Buffer::new().format(micros / 1000).as_bytes());
    let [a, b, c] = [100, 10, 1].map(|unit| b'0' + (micros / unit % 10) as u8);
    body.extend_from_slice(&[b'.', a, b, c]);
}
