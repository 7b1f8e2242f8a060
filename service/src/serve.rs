//! Accepting connections and serving them, until the program is told to stop.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::Stop;
use crate::budget::Share;
use crate::connection::{Slot, converse};
use crate::express::Express;
use crate::tls::Certified;

/// Longer than clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Well inside Kubernetes' default 30 s, leaving time to flush afterwards.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 416 << 10;
/// The engine's most, and the reserve beyond that.
const MAX_CONNECTIONS: u64 = 32_768 + 4096;
/// Descriptors that connections may not take from files.
const SPARE_DESCRIPTORS: u64 = 64;

/// What the kernel, and what TLS, may each hold for a client that has stopped reading. The kernel would
/// take 4 MiB, and count it against the container's memory.
const UNSENT_BYTES: u32 = 16 << 10;

/// Gives a new connection its share of a budget. With none, the connection is closed.
pub type Admit = Arc<dyn Fn(IpAddr) -> Option<Share> + Send + Sync>;

/// Listens on `host`. `::` means every address, and so falls back on a machine without IPv6.
pub async fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((host, port)).await {
        Err(_) if host == "::" => TcpListener::bind(("0.0.0.0", port)).await,
        bound => bound,
    }
    .map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {host}:{port}: {error}"))
    })
}

/// Writes the port to a file, which appears whole or not at all.
pub fn announce_port(address: SocketAddr, path: &Path) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let written = std::fs::write(&draft, format!("{}\n", address.port()));
    written.and_then(|()| std::fs::rename(&draft, path)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write the port to {path:?}: {error}"))
    })
}

/// Serves HTTP/1.1 and prior-knowledge HTTP/2 until `stop`, then lets requests in flight finish.
pub async fn serve(listener: TcpListener, router: Router, stop: Stop) {
    Server::new(router, stop).serve(listener).await;
}

/// What [`serve`] does, with more to choose.
#[derive(Clone)]
#[non_exhaustive]
pub struct Server<E = ()> {
    pub router: Router,
    pub express: E,
    pub stop: Stop,
    /// How long a connection may send no whole request, or take no data.
    pub idle_timeout: Duration,
    /// It also bounds what a connection buffers.
    pub max_header_bytes: usize,
    /// Whether a request may wait before its body is read. On HTTP/2, such requests must not use up
    /// the window that the others need in order to finish.
    pub leaves_bodies_waiting: bool,
    pub admit: Option<Admit>,
}

impl Server {
    pub fn new(router: Router, stop: Stop) -> Self {
        Server::with_express(router, (), stop)
    }
}

impl<E: Express> Server<E> {
    pub fn with_express(router: Router, express: E, stop: Stop) -> Self {
        Server {
            router,
            express,
            stop,
            idle_timeout: IDLE_TIMEOUT,
            max_header_bytes: MAX_HEADER_BYTES,
            leaves_bodies_waiting: false,
            admit: None,
        }
    }

    pub async fn serve(self, listener: TcpListener) {
        let first_byte =
            |stream: TcpStream| async move { stream.readable().await.map(|()| (stream, None)) };
        self.serve_through(listener, first_byte).await;
    }

    /// Each connection gets the settings that are then current.
    pub async fn serve_tls(self, listener: TcpListener, tls: watch::Receiver<Arc<ServerConfig>>) {
        let handshake = |stream| {
            let accepting = TlsAcceptor::from(tls.borrow().clone())
                .accept_with(stream, |it| it.set_buffer_limit(Some(UNSENT_BYTES as usize)));
            async move {
                let stream = accepting.await?;
                let certified = stream.get_ref().1.peer_certificates().map(|_| Certified);
                Ok((stream, certified))
            }
        };
        self.serve_through(listener, handshake).await;
    }

    async fn serve_through<Open, Io>(self, listener: TcpListener, open: impl Fn(TcpStream) -> Open)
    where
        Open: Future<Output = io::Result<(Io, Option<Certified>)>> + Send + 'static,
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let max_connections = connection_limit();
        let slots = Arc::new(Semaphore::new(max_connections as usize));
        let accept = async {
            while let Ok(permit) = slots.clone().acquire_owned().await {
                let (stream, peer) = next(&listener, self.idle_timeout).await;
                let share = match &self.admit {
                    Some(admit) if let Some(share) = admit(peer) => Some(share),
                    Some(_) => continue,
                    None => None,
                };
                tokio::spawn(converse(
                    open(stream),
                    self.clone(),
                    Slot::holding(Some(permit), share),
                ));
            }
        };
        tokio::select! { () = accept => {}, () = self.stop.requested() => {} }

        // Latecomers are still answered, so that they learn to retry, but nothing waits for them.
        let accept_late = async {
            for _ in 0..SPARE_DESCRIPTORS / 2 {
                let opening = open(next(&listener, self.idle_timeout).await.0);
                tokio::spawn(converse(
                    opening,
                    Server { stop: Stop::default(), ..self.clone() },
                    Slot::holding(None, None),
                ));
            }
            std::future::pending().await
        };
        let drained = timeout(DRAIN_TIMEOUT, slots.acquire_many(max_connections));
        tokio::select! {
            () = accept_late => {}
            drained = drained => if drained.is_err() {
                tracing::warn!("requests were still open after {DRAIN_TIMEOUT:?}");
            }
        }
    }
}

fn connection_limit() -> u32 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the lower limit is simply what there is.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(SPARE_DESCRIPTORS).clamp(1, MAX_CONNECTIONS) as u32
}

async fn next(listener: &TcpListener, idle_timeout: Duration) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // These fail only on a connection that is already gone.
                let _ = stream.set_nodelay(true);
                // A client that stops reading must not hold its reply's memory for ever.
                #[cfg(target_os = "linux")]
                let _ = rustix::net::sockopt::set_tcp_user_timeout(
                    &stream,
                    idle_timeout.as_millis() as u32,
                );
                #[cfg(target_os = "linux")]
                let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
                return (stream, peer.ip().to_canonical());
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
