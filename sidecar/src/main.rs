//! The sidecar: the topics API on localhost. It finds the engine that holds a topic, presents the
//! pod's identity, and keeps requests and streams going while an engine restarts.

mod append;
mod budget;
mod channel;
mod directory;
mod engine;
mod exchange;
mod metrics;
mod pools;
mod producer;
mod push;
mod request;
mod retry;
mod routes;
mod settings;
mod socket;
mod streams;
mod work;

use std::net::{Ipv4Addr, TcpStream};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::future::join_all;
use topics_protocol::push::{MAX_ENTRIES, Push};
use topics_service::{Server, Stop, announce_port, bind, serve};

use crate::append::Appends;
use crate::budget::Memory;
use crate::directory::Directory;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::work::WorkStreams;

/// What all requests share.
struct Sidecar {
    directory: Directory,
    memory: Memory,
    wait: Duration,
    metrics: Metrics,
    work_streams: WorkStreams,
    stop: Stop,
}

fn main() -> ExitCode {
    let settings = Settings::parse();
    if let Some(port) = settings.probe {
        let connected = TcpStream::connect((Ipv4Addr::LOCALHOST, port));
        return topics_service::exit_code(
            connected.map(drop).context("the sidecar does not listen yet"),
        );
    }
    topics_service::init_logging();
    // Other threads only look up host names, which the kubelet's stop must not have to wait for.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build();
    topics_service::exit_code(runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(settings));
        runtime.shutdown_background();
        outcome
    }))
}

async fn run(settings: Settings) -> Result<()> {
    topics_service::give_back_large_buffers(settings.buffer_bytes.into());
    let stop = Stop::on_signal()?;
    let sidecar = Arc::new(Sidecar {
        directory: Directory::new(&settings)?,
        memory: Memory::new(settings.buffer_bytes.into()),
        wait: Duration::from_millis(settings.wait_ms),
        metrics: Metrics::new()?,
        work_streams: WorkStreams::default(),
        stop: stop.clone(),
    });
    ensure!(
        settings.deliver.len() <= MAX_ENTRIES,
        "--deliver may be given {MAX_ENTRIES} times at most"
    );
    let is_own =
        |entry: &Push| [Some(settings.port), settings.health_port].contains(&Some(entry.port));
    ensure!(!settings.deliver.iter().any(is_own), "--deliver names a port of the sidecar's own");
    let listener = bind("127.0.0.1", settings.port).await?;
    let address = listener.local_addr()?;
    // Some programs take `localhost` to be this one only. A pod may have no IPv6, and then they do not.
    let on_ipv6 = bind("::1", address.port())
        .await
        .inspect_err(|error| tracing::info!(%error, "serving IPv4 only"));
    // Opened last, so that a passing probe means the API is listening. It never asks an engine.
    if let Some(port) = settings.health_port {
        tokio::spawn(serve(
            bind("::", port).await?,
            metrics::router(sidecar.clone()),
            stop.clone(),
        ));
    }
    if let Some(path) = &settings.port_file {
        announce_port(address, path)?;
    }
    tracing::info!(%address, "ready");
    // Push delivery gives its jobs back through the API, so that stops after it.
    let stop_serving = Stop::default();
    let pushing = push::pusher(&sidecar, address).run(settings.deliver);
    let mut server = Server::with_express(
        routes::router(sidecar.clone()),
        Appends(sidecar.clone()),
        stop_serving.clone(),
    );
    server.admit = Some(sidecar.memory.admit());
    server.leaves_bodies_waiting = true;
    let listeners = [listener].into_iter().chain(on_ipv6);
    let until_stop = async {
        tokio::join!(pushing, stop.requested());
        stop_serving.request();
    };
    tokio::join!(until_stop, join_all(listeners.map(|listener| server.clone().serve(listener))));
    Ok(())
}
