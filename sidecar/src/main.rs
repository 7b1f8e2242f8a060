//! The sidecar: the topics API on localhost, with the engine's address and key filled in.

mod key;
mod proxy;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::Uri;
use axum::http::uri::Authority;
use axum::routing::get;
use clap::Parser;
use topics_service::{Stop, announce_port, bind, serve, with_fallbacks};

/// Serves the topics API on 127.0.0.1, for the other containers of a pod.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The engine, as http://host:port
    #[arg(long, value_parser = engine_address)]
    engine: Authority,

    /// Port of the API; 0 picks one
    #[arg(long, default_value_t = 4000)]
    port: u16,

    /// File to write the port to
    #[arg(long)]
    port_file: Option<PathBuf>,

    /// A port on every address that serves /healthz and nothing else
    #[arg(long)]
    health_port: Option<u16>,

    /// File with the key to present; without it, callers' own keys are passed on
    #[arg(long)]
    key_file: Option<PathBuf>,
}

fn engine_address(text: &str) -> Result<Authority> {
    let url: Uri = text.parse()?;
    let plain = url.scheme_str() == Some("http") && url.path() == "/" && url.query().is_none();
    ensure!(plain, "expected http://host:port");
    Ok(url.authority().map(Authority::as_str).unwrap_or_default().parse()?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    topics_service::init_logging();
    topics_service::exit_code(run(arguments).await)
}

async fn run(arguments: Arguments) -> Result<()> {
    let stop = Stop::on_signal()?;
    let key = arguments.key_file.map(key::follow).transpose()?;
    let listener = bind("127.0.0.1", arguments.port).await?;
    // Opened second, so that a passing probe means the API is listening. It never asks the engine.
    if let Some(port) = arguments.health_port {
        let health = with_fallbacks(Router::new().route("/healthz", get(async || "ok")));
        tokio::spawn(serve(bind("::", port).await?, health, stop.clone()));
    }
    let address = listener.local_addr()?;
    if let Some(path) = &arguments.port_file {
        announce_port(address, path)?;
    }
    tracing::info!(%address, engine = %arguments.engine, "ready");
    serve(listener, proxy::router(arguments.engine, key), stop).await;
    Ok(())
}
