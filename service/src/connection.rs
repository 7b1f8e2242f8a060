//! One connection's life, from its first byte to the stop. The express path has it between requests,
//! and lends it to hyper for each request that it does not take itself.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::BytesMut;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::{Method, Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use crate::budget::Share;
use crate::express::{self, Express};
use crate::loan::{Lent, Loan, Watched};
use crate::tls::Certified;
use crate::{Server, SmallReads};

/// At a stop, how long a stream has to end by itself. One whose client has stalled never would.
const STREAM_GRACE: Duration = Duration::from_millis(500);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const MAX_STREAMS: u32 = 200;
const SMALL_WINDOW_BYTES: u32 = 64 << 10;

/// Each request that is being handled holds a reference to this.
#[derive(Default)]
struct Seen {
    stream: AtomicBool,
}

/// The connection's place under the limit. Whoever takes the connection over, as a WebSocket does,
/// finds it among the request's extensions, and keeps it.
#[derive(Clone)]
pub struct Slot {
    /// Nothing ever looks inside, so a panic cannot leave it half changed.
    _held: Arc<AssertUnwindSafe<(Option<OwnedSemaphorePermit>, Option<Share>)>>,
}

impl Slot {
    pub(crate) fn holding(permit: Option<OwnedSemaphorePermit>, share: Option<Share>) -> Self {
        Slot { _held: Arc::new(AssertUnwindSafe((permit, share))) }
    }
}

pub(crate) async fn converse<Io>(
    open: impl Future<Output = io::Result<(Io, Option<Certified>)>>,
    server: Server<impl Express>,
    slot: Slot,
) where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let Server { express, stop, idle_timeout, .. } = &server;
    let opened = tokio::select! {
        opened = timeout(*idle_timeout, open) => opened,
        () = stop.requested() => return,
    };
    let Ok(Ok((mut io, certified))) = opened else { return };
    let mut input = BytesMut::new();
    let mut is_first = true;
    loop {
        let is_certified = certified.is_some();
        let served =
            express::serve_until_other(&mut io, input, express, is_certified, stop, *idle_timeout);
        let Some(other) = served.await else { return };
        let may_be_http2 = std::mem::take(&mut is_first)
            && HTTP2_PREFACE.starts_with(&other[..other.len().min(2)]);
        let hyper = Hyper {
            server: &server,
            certified,
            slot: &slot,
            seen: Arc::default(),
            loan: Arc::default(),
        };
        let lent =
            TokioIo::new(Lent { io: SmallReads::after(other, io), loan: hyper.loan.clone() });
        // Boxed, so that a connection pays for hyper's state only while hyper has it.
        if may_be_http2 {
            return Box::pin(hyper.serve_for_good(lent)).await;
        }
        let Some(returned) = Box::pin(hyper.serve_one(lent)).await else { return };
        (io, input) = returned;
    }
}

type LentIo<Io> = TokioIo<Lent<SmallReads<Io>>>;

/// One time that hyper has the connection.
struct Hyper<'a, E> {
    server: &'a Server<E>,
    certified: Option<Certified>,
    slot: &'a Slot,
    seen: Arc<Seen>,
    loan: Arc<Loan>,
}

impl<E: Express> Hyper<'_, E> {
    /// Serves HTTP/1.1 until it is between requests. Returns the connection, and what has been read of the next.
    async fn serve_one<Io>(&self, io: LentIo<Io>) -> Option<(Io, BytesMut)>
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let mut connection = (http1::Builder::new().timer(TokioTimer::new()))
            .header_read_timeout(self.server.idle_timeout)
            .max_buf_size(self.server.max_header_bytes)
            .serve_connection(io, self.service())
            .with_upgrades();
        let stays_open = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
            Poll::Pending if self.loan.is_between_requests() => Poll::Ready(true),
            ended => ended.map(|_| false),
        });
        tokio::select! {
            biased;
            stays_open = stays_open => {
                let parts = stays_open.then(|| connection.into_parts())??;
                let (unread, io) = parts.io.into_inner().io.into_parts();
                let mut input = BytesMut::from(&parts.read_buf[..]);
                input.extend_from_slice(&unread);
                Some((io, input))
            }
            () = self.server.stop.requested() => {
                Pin::new(&mut connection).graceful_shutdown();
                self.let_finish(Pin::new(&mut connection)).await;
                None
            }
        }
    }

    /// Serves HTTP/2, or HTTP/1.1 if it only began alike.
    async fn serve_for_good<Io>(&self, io: LentIo<Io>)
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let Server { idle_timeout, max_header_bytes, leaves_bodies_waiting, .. } = *self.server;
        let mut builder = auto::Builder::new(TokioExecutor::new());
        (builder.http1().timer(TokioTimer::new()))
            .header_read_timeout(idle_timeout)
            .max_buf_size(max_header_bytes);
        (builder.http2().timer(TokioTimer::new()))
            .keep_alive_interval(idle_timeout)
            .keep_alive_timeout(idle_timeout / 4)
            .max_header_list_size(max_header_bytes as u32)
            .max_concurrent_streams(MAX_STREAMS)
            .enable_connect_protocol();
        if leaves_bodies_waiting {
            (builder.http2().initial_stream_window_size(SMALL_WINDOW_BYTES))
                .initial_connection_window_size(MAX_STREAMS * SMALL_WINDOW_BYTES);
        }
        // Hyper's own timeouts begin only once it knows which protocol this is.
        let never_began = async {
            sleep(idle_timeout).await;
            if self.loan.has_had_request() {
                std::future::pending().await
            }
        };
        let mut connection = pin!(builder.serve_connection_with_upgrades(io, self.service()));
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = self.server.stop.requested() => connection.as_mut().graceful_shutdown(),
            () = never_began => return,
        }
        self.let_finish(connection).await;
    }

    /// After a stop.
    async fn let_finish(&self, mut connection: Pin<&mut impl Future>) {
        // This and the service hold the other two references.
        let only_streams = || self.seen.stream.load(Relaxed) && Arc::strong_count(&self.seen) == 2;
        loop {
            let is_last_wait = only_streams();
            if timeout(STREAM_GRACE, connection.as_mut()).await.is_ok() || is_last_wait {
                return;
            }
        }
    }

    fn service(
        &self,
    ) -> impl Service<
        Request<Incoming>,
        Response = Response<Watched<Body>>,
        Error = Infallible,
        Future: Send + 'static,
    > + Unpin
    + use<E> {
        let router = TowerToHyperService::new(self.server.router.clone());
        let Hyper { certified, slot, .. } = *self;
        let (slot, seen, loan) = (slot.clone(), self.seen.clone(), self.loan.clone());
        service_fn(move |mut request: Request<Incoming>| {
            let upgrades =
                request.headers().contains_key(UPGRADE) || request.method() == Method::CONNECT;
            if upgrades {
                request.extensions_mut().insert(slot.clone());
            }
            let mut wishes = request.headers().get_all(CONNECTION).iter();
            let stays_open = wishes.all(|wish| wish.as_bytes().eq_ignore_ascii_case(b"keep-alive"));
            if upgrades || !stays_open || request.version() != Version::HTTP_11 {
                loan.keep_for_good();
            }
            if let Some(certified) = certified {
                request.extensions_mut().insert(certified);
            }
            let handling = router.call(request.map(|body| loan.watch_request(body)));
            let (seen, loan) = (seen.clone(), loan.clone());
            async move {
                let Ok(response) = handling.await;
                if response.body().size_hint().exact().is_none() {
                    seen.stream.store(true, Relaxed);
                }
                Ok(response.map(|body| loan.watch_response(body)))
            }
        })
    }
}
