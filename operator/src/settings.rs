//! The operator's flags and variables, which the chart sets.

use std::time::Duration;

use clap::Parser;
use k8s_openapi::api::core::v1::ResourceRequirements;
use serde::de::DeserializeOwned;
use serde_json::Value;
use topics_crds::{Period, TopicEngineSpec};

/// Runs topics engines for Topic resources, and injects the sidecar. The chart sets these flags.
#[derive(Parser)]
#[command(version)]
pub struct Settings {
    /// The namespace that the operator runs in
    #[arg(long)]
    pub namespace: String,

    /// The name of the operator's Service, Lease and webhook configurations
    #[arg(long)]
    pub name: String,

    /// The HTTPS port of the webhook and of /readyz
    #[arg(long, default_value_t = 8443)]
    pub port: u16,

    /// The HTTP port of /metrics
    #[arg(long, default_value_t = 9090)]
    pub metrics_port: u16,

    /// A TopicEngine spec, as JSON, that fills what each engine leaves out
    #[arg(long, value_parser = engine_defaults)]
    pub engine_defaults: TopicEngineSpec,

    /// The image of injected sidecars
    #[arg(long)]
    pub sidecar_image: String,

    /// Serve only these namespaces, with commas between them [default: all]
    #[arg(long, value_delimiter = ',')]
    pub watch_namespaces: Vec<String>,

    /// Apply destructive retention changes without waiting for approval
    #[arg(long)]
    pub no_holds: bool,

    /// How long each step of a CA rotation waits for mounted certificates to be refreshed
    #[arg(long, default_value = "1h", value_parser = period)]
    pub ca_overlap: Duration,

    /// Give each engine a NetworkPolicy. This JSON lists the peers that may reach its metrics
    #[arg(long, value_parser = json::<Value>)]
    pub network_policy: Option<Value>,

    /// The resources of injected sidecars, as JSON
    #[arg(long, value_parser = json::<ResourceRequirements>, default_value = "{}")]
    pub sidecar_resources: ResourceRequirements,
}

fn engine_defaults(text: &str) -> Result<TopicEngineSpec, String> {
    let spec: TopicEngineSpec = json(text).map_err(|error| error.to_string())?;
    spec.check_archive()?;
    spec.check_pod()?;
    spec.check_open_prefixes().map(|()| spec)
}

fn period(text: &str) -> Result<Duration, String> {
    Period(text.into()).to_ms().map(Duration::from_millis)
}

fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}
