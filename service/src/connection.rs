//! One connection's life, from its first byte to the stop.

use std::convert::Infallible;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::HttpBody;
use hyper::Method;
use hyper::header::UPGRADE;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use crate::Server;
use crate::budget::Share;
use crate::express::{self, Express};
use crate::tls::Certified;

/// At a stop, how long a stream has to end by itself. One whose client has stalled never would.
const STREAM_GRACE: Duration = Duration::from_millis(500);
const MAX_STREAMS: u32 = 200;
const SMALL_WINDOW_BYTES: u32 = 64 << 10;

/// Each request that is being handled holds a reference to this.
#[derive(Default)]
struct Seen {
    request: AtomicBool,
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
    let Server {
        router, express, stop, idle_timeout, max_header_bytes, leaves_bodies_waiting, ..
    } = server;
    let opened = tokio::select! {
        opened = timeout(idle_timeout, open) => opened,
        () = stop.requested() => return,
    };
    let Ok(Ok((io, certified))) = opened else { return };
    let lane = express::serve_until_other(io, &express, certified.is_some(), &stop, idle_timeout);
    let Some(io) = lane.await else { return };
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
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

    let router = TowerToHyperService::new(router);
    let seen = Arc::<Seen>::default();
    let service = service_fn(|mut request: hyper::Request<_>| {
        if request.headers().contains_key(UPGRADE) || request.method() == Method::CONNECT {
            request.extensions_mut().insert(slot.clone());
        }
        if let Some(certified) = certified {
            request.extensions_mut().insert(certified);
        }
        seen.request.store(true, Relaxed);
        let handling = router.call(request);
        let seen = seen.clone();
        async move {
            let Ok(response) = handling.await;
            if response.body().size_hint().exact().is_none() {
                seen.stream.store(true, Relaxed);
            }
            Ok::<_, Infallible>(response)
        }
    });
    // Hyper's own timeouts begin only once it knows which protocol this is.
    let never_began = async {
        sleep(idle_timeout).await;
        if seen.request.load(Relaxed) {
            std::future::pending().await
        }
    };
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = stop.requested() => connection.as_mut().graceful_shutdown(),
        () = never_began => return,
    }
    loop {
        let only_streams = seen.stream.load(Relaxed) && Arc::strong_count(&seen) == 1;
        if timeout(STREAM_GRACE, connection.as_mut()).await.is_ok() || only_streams {
            return;
        }
    }
}
