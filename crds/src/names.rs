//! The names by which the operator's objects are found.

pub const ENGINE_LABEL: &str = "topics.dev/engine";
pub const INJECT_LABEL: &str = "topics.dev/inject";
pub const SIDECAR: &str = "topics-sidecar";
pub const ENGINE_PORT: u16 = 4000;
/// The ConfigMap with the authority's certificate, wherever there are engines or sidecars.
pub const CA_CONFIG_MAP: &str = "topics-ca";
pub const CA_FILE: &str = "ca.crt";

/// The name of an engine's StatefulSet, Service and claim.
pub fn of_engine(engine: &str) -> String {
    format!("topics-{engine}")
}

pub fn engine_url(namespace: &str, engine: &str) -> String {
    service_url(namespace, &of_engine(engine))
}

pub fn service_url(namespace: &str, service: &str) -> String {
    format!("https://{service}.{namespace}.svc:{ENGINE_PORT}")
}
