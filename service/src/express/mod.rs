//! A short way through HTTP/1.1 for one hot route. hyper and the router cost more than a small
//! append does. This serves each plain, small POST that the route takes. Any other request, or any
//! doubt, goes to hyper, which gives the connection back afterwards.

mod head;
mod output;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use axum::response::Response;
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

pub use self::head::{Head, MAX_BODY_BYTES, MAX_HEAD_BYTES};
use self::head::{MAX_REQUEST_BYTES, Parsed};
use self::output::Output;
use crate::Stop;

const READ_BYTES: usize = 4 << 10;
/// The buffers of a larger request are freed after it, so that an idle connection holds little.
const KEPT_BYTES: usize = 16 << 10;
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

    /// Whether the other connections that are ready are served before a reply is written. Where `answer`
    /// seldom waits, that keeps the server's own code and the kernel's from evicting each other's caches.
    const GATHERS_REPLIES: bool = false;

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

/// `input` has been read already. Returns the start of a request for hyper, or `None` once the connection has ended.
pub(crate) async fn serve_until_other<E: Express>(
    mut io: impl AsyncRead + AsyncWrite + Unpin,
    mut input: BytesMut,
    express: &E,
    is_certified: bool,
    stop: &Stop,
    idle_timeout: Duration,
) -> Option<Bytes> {
    let mut output = Output::default();
    let mut json = Vec::new();
    let mut stopped = pin!(stop.requested());
    let mut idle = pin!(sleep(idle_timeout));
    let mut last_used = Instant::now();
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
            return Some(input.freeze());
        };
        input.advance(head_bytes);
        json.clear();
        let body = input.split_to(body_bytes).freeze();
        let answering = express.answer(admitted, body, &mut json);
        let answer = unless_gone(pin!(answering), &mut io, &mut input).await?;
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
        if E::GATHERS_REPLIES {
            go_to_back_of_queue().await;
        }
        io.write_all(&output.bytes).await.and(io.flush().await).ok()?;
        if is_last {
            return None;
        }
        if body_bytes > KEPT_BYTES || json.len() > KEPT_BYTES / 2 {
            (input, output, json) = (BytesMut::from(&input[..]), Output::default(), Vec::new());
        }
    }
}

/// Unlike `yield_now`, it does not wait for the runtime's next poll of the sockets.
async fn go_to_back_of_queue() {
    let mut has_gone = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_gone, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// As with hyper, a write that is waiting for room is dropped if its client goes.
async fn unless_gone(
    mut answering: Pin<&mut impl Future<Output = Answer>>,
    io: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
) -> Option<Answer> {
    loop {
        tokio::select! {
            biased;
            answer = &mut answering => return Some(answer),
            read = io.read_buf(input), if input.is_empty() => if !matches!(read, Ok(1..)) {
                return None;
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone)]
    struct NeverAnswers;

    impl Express for NeverAnswers {
        type Admitted = ();

        fn admit(&self, _: &Head<'_>, _: bool) -> Option<()> {
            Some(())
        }

        async fn answer(&self, (): (), _: Bytes, _: &mut Vec<u8>) -> Answer {
            std::future::pending().await
        }
    }

    #[tokio::test]
    async fn a_request_is_dropped_when_its_client_goes() {
        let request =
            b"POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}";
        let io = tokio::io::join(&request[..], tokio::io::sink());
        let stop = Stop::default();
        let served = serve_until_other(
            io,
            BytesMut::new(),
            &NeverAnswers,
            false,
            &stop,
            Duration::from_secs(600),
        );
        assert!(timeout(Duration::from_secs(60), served).await.unwrap().is_none());
    }
}
