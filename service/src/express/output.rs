//! A reply's bytes.

use std::io::Write;
use std::time::SystemTime;

use axum::http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRANSFER_ENCODING};
use axum::response::Response;
use http_body_util::BodyExt;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Output {
    pub bytes: Vec<u8>,
    /// The header, and when it was made.
    date: Option<(String, Instant)>,
}

impl Output {
    pub fn put(&mut self, start: &[u8], body: &[u8], now: Instant, is_last: bool) {
        self.date.take_if(|(_, made)| now.saturating_duration_since(*made).as_secs() > 0);
        let make = || (format!("date: {}\r\n", httpdate::fmt_http_date(SystemTime::now())), now);
        let date = &self.date.get_or_insert_with(make).0;
        let mut digits = itoa::Buffer::new();
        let close = if is_last { "connection: close\r\n" } else { "" };
        self.bytes.clear();
        self.bytes.extend_from_slice(start);
        for part in [date, close, "content-length: ", digits.format(body.len()), "\r\n\r\n"] {
            self.bytes.extend_from_slice(part.as_bytes());
        }
        self.bytes.extend_from_slice(body);
    }

    pub async fn put_response(&mut self, response: Response, is_last: bool) -> Option<()> {
        let (head, body) = response.into_parts();
        let mut start = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
        // A response that is passed on has these already, and `put` adds them.
        let is_added = |name| [CONNECTION, CONTENT_LENGTH, DATE, TRANSFER_ENCODING].contains(name);
        for (name, value) in head.headers.iter().filter(|(name, _)| !is_added(*name)) {
            write!(start, "{name}: {}\r\n", value.to_str().ok()?).ok()?;
        }
        self.put(&start, &body.collect().await.ok()?.to_bytes(), Instant::now(), is_last);
        Some(())
    }
}

#[tokio::test]
async fn a_response_that_is_passed_on_has_each_header_once() {
    let headers = [("date", "then"), ("content-length", "2"), ("retry-after", "1")];
    let mut output = Output::default();
    let response = axum::response::IntoResponse::into_response((headers, "{}"));
    output.put_response(response, false).await.unwrap();
    let text = String::from_utf8(output.bytes).unwrap();
    assert_eq!(headers.map(|(name, _)| text.matches(name).count()), [1; 3], "{text}");
}
