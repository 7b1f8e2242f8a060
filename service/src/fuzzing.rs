//! The entry points for fuzzers. The first gives one connection's bytes to a server with the express path,
//! and to hyper alone, and insists that a client cannot tell the two apart.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::{Bytes, BytesMut};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use crate::connection::{Slot, converse};
use crate::express::{Answer, Express, Head};
use crate::{Server, Stop, channel, json_response};

/// It differs from an append's route only in its name.
const ROUTE: &str = "/t";

/// A client that sends its bytes in pieces, takes few at a time, and then stays silent.
struct Client {
    unsent: Bytes,
    piece_bytes: usize,
    /// Every other call has to wait.
    waits: bool,
    received: Arc<Mutex<Vec<u8>>>,
}

impl Client {
    fn take_turn(&mut self, context: &Context<'_>) -> Poll<()> {
        self.waits = !self.waits;
        if self.waits {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unsent.is_empty() {
            return Poll::Pending;
        }
        std::task::ready!(self.take_turn(context));
        let count = self.unsent.len().min(self.piece_bytes).min(buffer.remaining());
        buffer.put_slice(&self.unsent.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        std::task::ready!(self.take_turn(context));
        let taken = &bytes[..bytes.len().min(self.piece_bytes)];
        self.received.lock().extend_from_slice(taken);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// All that an append's handler would go by, as one line.
fn describe(target: &str, headers: [Option<&[u8]>; 2], body: &[u8]) -> String {
    format!("{target:?} {headers:?} {body:?}\n")
}

async fn echo(request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        return json_response(StatusCode::BAD_REQUEST, Bytes::new());
    };
    let headers = ["authorization", "idempotency-key"]
        .map(|name| head.headers.get(name).map(|it| it.as_bytes()));
    json_response(StatusCode::OK, describe(&head.uri.to_string(), headers, &body).into())
}

/// It counts the requests that it takes.
#[derive(Clone, Default)]
struct Echo(Arc<Mutex<usize>>);

impl Express for Echo {
    type Admitted = [Option<Vec<u8>>; 2];

    fn admit(&self, head: &Head<'_>, _: bool) -> Option<Self::Admitted> {
        (head.target == ROUTE)
            .then(|| [head.authorization, head.idempotency_key].map(|it| it.map(Vec::from)))
    }

    async fn answer(&self, headers: Self::Admitted, body: Bytes, json: &mut Vec<u8>) -> Answer {
        *self.0.lock() += 1;
        json.extend(describe(ROUTE, headers.each_ref().map(Option::as_deref), &body).bytes());
        Answer::Json
    }
}

/// The lines that the client got, with each head's in order and no dates.
fn transcript<Served: Future>(
    bytes: &[u8],
    serve: impl FnOnce(Client) -> Served,
) -> io::Result<Vec<Vec<String>>> {
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let piece_bytes = [1, 7, 60, usize::MAX][bytes.len() % 4];
    let client = Client {
        unsent: Bytes::copy_from_slice(bytes),
        piece_bytes,
        waits: false,
        received: received.clone(),
    };
    // Its clock jumps ahead whenever nothing else can happen.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let _ = runtime.block_on(async { timeout(Duration::from_secs(10), serve(client)).await });
    let text = String::from_utf8_lossy(&received.lock()).into_owned();
    let sorted = |part: &str| {
        let mut lines = Vec::from_iter(
            part.lines().filter(|line| !line.starts_with("date: ")).map(String::from),
        );
        lines.sort();
        lines
    };
    Ok(text.split("\r\n\r\n").map(sorted).collect())
}

/// Returns how many requests the express path took.
fn compare(bytes: &[u8]) -> io::Result<usize> {
    // That would be HTTP/2, in which the express path has no part.
    if bytes.starts_with(b"PR") {
        return Ok(0);
    }
    let (router, express) = (Router::new().fallback(echo), Echo::default());
    let server = Server::with_express(router.clone(), express.clone(), Stop::default());
    let ours = transcript(bytes, |client| {
        converse(async { Ok((client, None)) }, server, Slot::holding(None, None))
    })?;
    let hypers = transcript(bytes, |client| {
        http1::Builder::new()
            .serve_connection(TokioIo::new(client), TowerToHyperService::new(router))
            .with_upgrades()
    })?;
    assert_eq!(ours, hypers, "{}", bytes.escape_ascii());
    Ok(*express.0.lock())
}

pub fn http(bytes: &[u8]) {
    // Whether hyper refuses a malformed head before its end depends on how the bytes arrive, so every head gets an end.
    assert!(compare(&[bytes, b"\r\n\r\n"].concat()).is_ok());
}

/// The bytes are read as each direction of an append channel.
pub fn channel(bytes: &[u8]) {
    let whole = channel::take_whole(&mut BytesMut::from(bytes)).unwrap_or_default();
    channel::frames::<channel::Call<'_>>(&whole).count();
    channel::frames::<channel::Answer<'_>>(&whole).count();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_folder(name: &str) -> Vec<Vec<u8>> {
        let files = std::fs::read_dir(format!("{}/../fuzz/{name}", env!("CARGO_MANIFEST_DIR")));
        files
            .into_iter()
            .flatten()
            .map(|file| std::fs::read(file.unwrap().path()).unwrap())
            .collect()
    }

    #[test]
    fn the_express_path_takes_every_append_that_follows_another_kind_of_request() {
        let conversation = include_bytes!("../../fuzz/connections/mixed.http");
        for padding in 0..4 {
            // Each length is sent in pieces of another size. Small ones leave hyper nothing of the next request.
            let bytes = [&conversation[..], &b"GET"[..padding]].concat();
            let taken = compare(&bytes).unwrap();
            assert!(
                if bytes.len() % 4 == 0 { taken >= 4 } else { taken >= 1 },
                "{padding}: {taken}"
            );
        }
    }

    #[test]
    fn changed_conversations_are_answered_as_hyper_answers_them() {
        const WORDS: [&str; 8] = [
            "\r\n",
            "\n",
            " ",
            ":",
            "\t",
            "0",
            "Connection: close\r\n",
            "Transfer-Encoding: chunked\r\n",
        ];
        read_folder("findings").iter().for_each(|finding| http(finding));
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for mut bytes in read_folder("connections").iter().cycle().take(2000).cloned() {
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                match random.u8(..3) {
                    0 => _ = bytes.remove(at),
                    1 => bytes[at] = random.u8(..),
                    _ => _ = bytes.splice(at..at, WORDS[random.usize(..WORDS.len())].bytes()),
                }
            }
            channel(&bytes);
            taken += compare(&bytes).unwrap();
        }
        assert!(taken > 1000, "{taken}");
    }
}
