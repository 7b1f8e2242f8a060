//! The engine's life: bind, recover, serve, drain, close.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};
use topics_service::{Server, Stop, announce_port, bind, serve};
use topics_store::offline::Directory;
use topics_store::{OsDisk, Store, Workers};

use crate::access::Access;
use crate::app::App;
use crate::archive::{Archive, Shipping};
use crate::{Settings, clock, files, routes, start};

/// An engine that holds its directory and its ports. It needs tokio's multi-thread runtime.
pub struct Engine {
    app: Arc<App>,
    disk: OsDisk,
    address: SocketAddr,
    listener: TcpListener,
    tls: Option<watch::Receiver<Arc<ServerConfig>>>,
    metrics_listener: Option<TcpListener>,
    is_same_boot: bool,
}

impl Engine {
    pub async fn bind(mut settings: Settings) -> Result<Engine> {
        let is_same_boot = clock::resume(&settings.data_dir);
        settings.fit_to_memory();
        topics_service::give_back_large_buffers(settings.memory_budget_bytes());
        settings.backup.check()?;
        let archive = Archive::new(&settings.archive)?;
        let access = Access::new(&settings)?;
        let tls = settings.tls.follow()?;
        let stop = Stop::on_signal().context("cannot listen for signals")?;
        let listener = bind(&settings.host, settings.port).await?;
        let address = listener.local_addr()?;
        ensure!(
            address.ip().is_loopback() || access.is_checked() || settings.allow_insecure_no_auth,
            "refusing to listen on {address} with no authentication: \
             set TOPICS_API_KEYS, or TOPICS_ALLOW_INSECURE_NO_AUTH=true"
        );
        let metrics_listener = match settings.metrics_port {
            Some(port) => Some(bind(&settings.host, port).await?),
            None => None,
        };
        let disk = OsDisk::open(&settings.data_dir)
            .with_context(|| format!("cannot use the data directory {:?}", settings.data_dir))?
            .with_cold_reads(off_the_runtime);
        if let Some(path) = &settings.port_file {
            announce_port(address, path)?;
        }
        let app = Arc::new(App::new(settings, access, archive, stop)?);
        Ok(Engine { app, disk, address, listener, tls, metrics_listener, is_same_boot })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn needs_key(&self) -> bool {
        self.app.access.is_checked()
    }

    /// Whether a write may create the topic that it names.
    pub fn lets_writes_create(&self) -> bool {
        !self.app.settings.declared_only
    }

    /// Has `hook` called with the name of each topic that a write creates. Only the first hook counts.
    pub fn on_created_by_write(&self, hook: impl Fn(&str) + Send + Sync + 'static) {
        self.app.on_created_by_write.get_or_init(|| Box::new(hook));
    }

    /// Serves until SIGTERM or SIGINT. `prepare` gets the recovered store before any request does.
    pub async fn run(self, prepare: impl FnOnce(&Store) -> Result<()>) -> Result<()> {
        let Engine { app, disk, address, listener, tls, metrics_listener, is_same_boot } = self;
        let stop = app.stop.clone();
        // The ports answer during recovery, so that probes can tell slow from dead.
        let mut server = Server::with_express(
            routes::api(app.clone()),
            routes::Appends(app.clone()),
            stop.clone(),
        );
        server.idle_timeout = app.settings.idle_timeout();
        server.max_header_bytes = app.settings.max_header_bytes();
        let connections = app.connections.clone();
        server.admit = Some(Arc::new(move |peer| {
            connections.account(format!("the address {peer}").into()).try_take(1)
        }));
        let serving = match tls {
            Some(tls) => tokio::spawn(server.serve_tls(listener, tls)),
            None => tokio::spawn(server.serve(listener)),
        };
        if let Some(listener) = metrics_listener {
            tokio::spawn(serve(listener, routes::metrics_only(app.clone()), stop.clone()));
        }

        let disk = Arc::new(disk);
        let clock = clock::shared().clone();
        let options = app.settings.store_options();
        let directory = Directory { disk, clock, options };
        let Some(store) = start::open_store(&app, directory, is_same_boot).await? else {
            return Ok(serving.await?);
        };
        let data_dir = &app.settings.data_dir;
        app.is_unclean_start.store(block_in_place(|| files::mark_running(data_dir)), Relaxed);
        let workers = Workers::start(store.clone()).context("cannot start the store's threads")?;

        tokio::spawn(store.clone().wake_tickets());
        tokio::spawn(app.turns.clone().give_out());
        tokio::spawn(clock::follow(data_dir.clone()));
        let shipping = app.archive.clone().map(Shipping::start).transpose()?;
        if let Some(archive) = &app.archive {
            archive.let_catch_up().await;
        }
        let prepared = block_in_place(|| prepare(&store));
        if prepared.is_ok() {
            app.store.get_or_init(|| store.clone());
            tracing::info!(%address, topics = store.statistics().topics, "ready");
            if app.settings.backup.are_on() {
                tokio::spawn(crate::backups::on_schedule(app.backups.clone(), store.is_used()));
            }
            tokio::select! {
                () = stop.requested() => tracing::info!("stopping"),
                error = store.stopped() => tracing::error!(%error, "stopping, to recover from the log"),
            }
        }
        stop.request();
        serving.await?;
        let close = || {
            let closed = workers.stop();
            if let Some(shipping) = shipping {
                shipping.stop(closed.is_ok());
            }
            closed
        };
        spawn_blocking(close).await?.context("the store did not close cleanly")?;
        files::mark_stopped(data_dir);
        prepared
    }
}

fn off_the_runtime(read: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
    block_in_place(read)
}
