//! A short way through HTTP/1.1 for one hot route. hyper and the router cost more than a small
//! append does. A connection stays here while every request on it is a plain, small POST that the
//! route takes. At the first that is not, or at any doubt, hyper gets it from that request on.

mod head;
mod replay;

use std::io::Write;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use axum::response::Response;
use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

pub use self::head::Head;
use self::head::{MAX_REQUEST_BYTES, Parsed};
pub(crate) use self::replay::Replay;
use crate::Stop;

const READ_BYTES: usize = 4 << 10;
/// How long the rest of a request may take. After that, hyper's limits and errors apply to it.
const PATIENCE: Duration = Duration::from_millis(200);

pub enum Answer {
    /// A 200, whose JSON is in the buffer that was passed.
    Json,
    Other(Response),
}

pub trait Express: Clone + Send + Sync + 'static {
    /// What `admit` found out.
    type Admitted: Send;

    /// `None` leaves the request to the router, so nothing may have been done.
    fn admit(&self, head: &Head<'_>, is_certified: bool) -> Option<Self::Admitted>;

    fn answer(
        &self,
        admitted: Self::Admitted,
        body: Bytes,
        json: &mut Vec<u8>,
    ) -> impl Future<Output = Answer> + Send;
}

/// For a server that has no such route.
impl Express for () {
    type Admitted = ();

    fn admit(&self, _: &Head<'_>, _: bool) -> Option<()> {
        None
    }

    async fn answer(&self, (): (), _: Bytes, _: &mut Vec<u8>) -> Answer {
        Answer::Json
    }
}

/// Returns the connection for hyper, or `None` once it has ended.
pub(crate) async fn serve_until_other<Io: AsyncRead + AsyncWrite + Unpin>(
    mut io: Io,
    express: &impl Express,
    is_certified: bool,
    stop: &Stop,
    idle_timeout: Duration,
) -> Option<Replay<Io>> {
    let (mut input, mut output, mut json) = (BytesMut::new(), Output::default(), Vec::new());
    let (mut stopped, mut idle, mut last_used) =
        (pin!(stop.requested()), pin!(sleep(idle_timeout)), Instant::now());
    loop {
        while input.is_empty() {
            input.reserve(READ_BYTES);
            tokio::select! {
                biased;
                read = io.read_buf(&mut input) => if !matches!(read, Ok(1..)) {
                    return None;
                },
                () = &mut stopped => return None,
                // Moved only when it fires, since a timer is dear to set for each request.
                () = &mut idle => {
                    if last_used.elapsed() >= idle_timeout {
                        return None;
                    }
                    idle.as_mut().reset(last_used + idle_timeout);
                }
            }
        }
        last_used = Instant::now();
        let admitted = loop {
            match head::parse(&input) {
                Parsed::Whole(head) => {
                    let admitted = express.admit(&head, is_certified);
                    break admitted.map(|it| (it, head.head_bytes, head.body_bytes));
                }
                Parsed::Other => break None,
                Parsed::Lacks(bytes) => input.reserve(bytes.clamp(READ_BYTES, MAX_REQUEST_BYTES)),
            }
            let left = PATIENCE.saturating_sub(last_used.elapsed());
            if left.is_zero()
                || !matches!(timeout(left, io.read_buf(&mut input)).await, Ok(Ok(1..)))
            {
                break None;
            }
        };
        let Some((admitted, head_bytes, body_bytes)) = admitted else {
            return Some(Replay::new(input.freeze(), io));
        };
        input.advance(head_bytes);
        json.clear();
        let answer = express.answer(admitted, input.split_to(body_bytes).freeze(), &mut json).await;
        let is_last = stop.is_requested();
        match answer {
            Answer::Json => output.put(
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n",
                &json,
                last_used,
                is_last,
            ),
            Answer::Other(response) => Box::pin(output.put_response(response, is_last)).await?,
        }
        io.write_all(&output.bytes).await.and(io.flush().await).ok()?;
        if is_last {
            return None;
        }
    }
}

#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    /// The header, and when it was made.
    date: Option<(String, Instant)>,
}

impl Output {
    fn put(&mut self, start: &[u8], body: &[u8], now: Instant, is_last: bool) {
        self.date.take_if(|(_, made)| now.saturating_duration_since(*made).as_secs() > 0);
        let make = || (format!("date: {}\r\n", httpdate::fmt_http_date(SystemTime::now())), now);
        let (date, mut digits) = (&self.date.get_or_insert_with(make).0, itoa::Buffer::new());
        let close = if is_last { "connection: close\r\n" } else { "" };
        self.bytes.clear();
        self.bytes.extend_from_slice(start);
        for part in [date, close, "content-length: ", digits.format(body.len()), "\r\n\r\n"] {
            self.bytes.extend_from_slice(part.as_bytes());
        }
        self.bytes.extend_from_slice(body);
    }

    async fn put_response(&mut self, response: Response, is_last: bool) -> Option<()> {
        let (head, body) = response.into_parts();
        let mut start = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
        for (name, value) in &head.headers {
            write!(start, "{name}: {}\r\n", value.to_str().ok()?).ok()?;
        }
        self.put(&start, &body.collect().await.ok()?.to_bytes(), Instant::now(), is_last);
        Some(())
    }
}
