use clap::Parser;
use k8s_openapi::api::core::v1::ResourceRequirements;
use serde::de::DeserializeOwned;
use topics_crds::TopicEngineSpec;

/// Runs topics engines for Topic resources, and injects the sidecar. The chart sets these flags.
#[derive(Parser)]
#[command(version)]
pub struct Settings {
    /// The namespace that the operator runs in
    #[arg(long)]
    pub namespace: String,

    /// The name of the operator's Service and of its MutatingWebhookConfiguration
    #[arg(long)]
    pub name: String,

    /// The HTTPS port of the webhook and of /readyz
    #[arg(long, default_value_t = 8443)]
    pub port: u16,

    /// A TopicEngine spec, as JSON, that fills what each engine leaves out
    #[arg(long, value_parser = engine_defaults)]
    pub engine_defaults: TopicEngineSpec,

    /// The image of injected sidecars
    #[arg(long)]
    pub sidecar_image: String,

    /// The resources of injected sidecars, as JSON
    #[arg(long, value_parser = json::<ResourceRequirements>, default_value = "{}")]
    pub sidecar_resources: ResourceRequirements,
}

fn engine_defaults(text: &str) -> Result<TopicEngineSpec, String> {
    let spec: TopicEngineSpec = json(text).map_err(|error| error.to_string())?;
    spec.check_open_prefixes().map(|()| spec)
}

fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}
