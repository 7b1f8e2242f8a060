//! The sidecar's flags and variables.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use axum::http::Uri;
use clap::{Parser, value_parser};
use topics_protocol::push::Push;

/// Serves the topics API on 127.0.0.1 and ::1, for the other containers of a pod.
#[derive(Parser)]
#[command(version)]
pub struct Settings {
    /// An engine, as http[s]://host:port; may be repeated. New topics are made on the first
    #[arg(long, value_parser = base_url, required_unless_present_any = ["namespace", "probe"])]
    pub engine: Vec<Uri>,

    /// File with the key to present to those; without it, callers' own keys are passed on
    #[arg(long, requires = "engine")]
    pub key_file: Option<PathBuf>,

    /// Where to look for topics in a cluster, as URL=TOKEN_FILE of a namespace's directory; may be repeated, in order
    #[arg(long, value_parser = namespace, conflicts_with = "engine")]
    pub namespace: Vec<(Uri, PathBuf)>,

    /// PEM file with the authority that signed the engines' certificates
    #[arg(long)]
    pub ca_file: Option<PathBuf>,

    /// Port of the API; 0 picks one
    #[arg(long, default_value_t = 4000)]
    pub port: u16,

    /// File to write the port to
    #[arg(long)]
    pub port_file: Option<PathBuf>,

    /// A port on every address that serves /healthz and /metrics, and nothing else
    #[arg(long)]
    pub health_port: Option<u16>,

    /// Serve nothing: only check that a sidecar listens on this port, as a pod's startup probe
    #[arg(long, value_name = "PORT", exclusive = true)]
    pub probe: Option<u16>,

    /// Deliver a topic's records to an HTTP handler on 127.0.0.1, as in {"topic": "jobs", "port": 8080}; may be repeated
    #[arg(long, value_name = "JSON")]
    pub deliver: Vec<Push>,

    /// How long a request waits for an engine that is down
    #[arg(long, default_value_t = 30_000, value_parser = value_parser!(u64).range(..=300_000))]
    pub wait_ms: u64,

    /// Most bytes of requests held at once, and so the largest body. Replies get half as many
    #[arg(long, default_value_t = 64 << 20, value_parser = value_parser!(u32).range(1 << 20..=1 << 30))]
    pub buffer_bytes: u32,
}

pub fn base_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse()?;
    let is_base = matches!(url.scheme_str(), Some("http" | "https"))
        && url.path() == "/"
        && url.query().is_none();
    ensure!(is_base && !text.contains('@'), "expected http://host:port or https://host:port");
    Ok(url)
}

fn namespace(text: &str) -> Result<(Uri, PathBuf)> {
    let (url, token_file) = text.split_once('=').unwrap_or((text, ""));
    ensure!(!token_file.is_empty(), "expected URL=TOKEN_FILE");
    Ok((base_url(url)?, token_file.into()))
}
