//! What a pod's annotations ask of its sidecar.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;
use topics_crds::Period;
use topics_protocol::push::{MAX_ENTRIES, Push};

use crate::sizing::quantity::{self, Amounts, Kind, MIB};

pub const PORT_ANNOTATION: &str = "topics.dev/port";
const NAMESPACES_ANNOTATION: &str = "topics.dev/namespaces";
const WAIT_ANNOTATION: &str = "topics.dev/wait";
const NO_PROXY_ANNOTATION: &str = "topics.dev/edit-no-proxy";
const DELIVER_ANNOTATION: &str = "topics.dev/deliver";
const MAX_DELIVER_BYTES: usize = 16 << 10;
const MAX_NAMESPACES: usize = 16;
/// The sidecar would refuse to start with more.
const MAX_WAIT_MS: u64 = 300_000;
const DEFAULT_PORT: u16 = 4000;
pub const HEALTH_PORT: u16 = 14000;

pub fn port(pod: &Pod) -> Result<u16> {
    let Some(text) = pod.annotations().get(PORT_ANNOTATION) else { return Ok(DEFAULT_PORT) };
    let port = text.trim().parse().ok().filter(|port| *port >= 1024 && *port != HEALTH_PORT);
    port.with_context(|| {
        format!("annotation {PORT_ANNOTATION} must be a port from 1024 to 65535 other than {HEALTH_PORT}")
    })
}

pub fn is_namespace(name: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}

pub fn namespaces<'a>(pod: &'a Pod, own: &'a str) -> Result<Vec<&'a str>> {
    let list = pod.annotations().get(NAMESPACES_ANNOTATION).map_or(own, String::as_str);
    let mut seen = BTreeSet::new();
    let names = Vec::from_iter(
        list.split(',').map(str::trim).filter(|it| !it.is_empty() && seen.insert(*it)),
    );
    ensure!(
        (1..=MAX_NAMESPACES).contains(&names.len()) && names.iter().all(|it| is_namespace(it)),
        "annotation {NAMESPACES_ANNOTATION} must be 1 to {MAX_NAMESPACES} namespaces, with commas between them"
    );
    Ok(names)
}

pub fn wait_ms(pod: &Pod) -> Result<Option<u64>> {
    let Some(text) = pod.annotations().get(WAIT_ANNOTATION) else { return Ok(None) };
    let wait_ms = Period(text.trim().into()).to_ms().ok().filter(|ms| *ms <= MAX_WAIT_MS);
    wait_ms.map(Some).with_context(|| {
        format!("annotation {WAIT_ANNOTATION} must be a period of at most 5m, such as 90s")
    })
}

/// Each entry of `topics.dev/deliver`, checked, as JSON. `api_port` is the sidecar's.
pub fn deliveries(pod: &Pod, api_port: u16) -> Result<Vec<String>> {
    let Some(text) = pod.annotations().get(DELIVER_ANNOTATION) else { return Ok(Vec::new()) };
    ensure!(text.len() <= MAX_DELIVER_BYTES, "annotation {DELIVER_ANNOTATION} is over 16 KiB");
    let entries: Option<Vec<Value>> = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| anyhow!("annotation {DELIVER_ANNOTATION} must be a list in YAML, such as [{{topic: jobs, port: 8080}}]: {error}"))?;
    let entries = entries.unwrap_or_default();
    ensure!(
        entries.len() <= MAX_ENTRIES,
        "annotation {DELIVER_ANNOTATION} has more than {MAX_ENTRIES} entries"
    );
    let check = |(number, entry): (usize, &Value)| match Push::of(entry) {
        Ok(push) if [api_port, HEALTH_PORT].contains(&push.port) => {
            bail!("annotation {DELIVER_ANNOTATION}, entry {number}: port: it is the sidecar's own")
        }
        Ok(_) => Ok(entry.to_string()),
        Err(problem) => bail!("annotation {DELIVER_ANNOTATION}, entry {number}: {problem}"),
    };
    (1..).zip(&entries).map(check).collect()
}

pub fn may_edit_no_proxy(pod: &Pod) -> Result<bool> {
    let Some(text) = pod.annotations().get(NO_PROXY_ANNOTATION) else { return Ok(true) };
    text.trim()
        .parse()
        .ok()
        .with_context(|| format!("annotation {NO_PROXY_ANNOTATION} must be true or false"))
}

/// From `topics.dev/cpu-request` and the three like it.
pub fn amounts(pod: &Pod, kind: Kind) -> Result<Amounts> {
    let name = |figure| format!("topics.dev/{}-{figure}", kind.name());
    let read = |figure| {
        let Some(text) = pod.annotations().get(&name(figure)) else { return Ok(None) };
        let amount = quantity::parse(text.trim());
        amount.map(Some).with_context(|| {
            format!("annotation {} must be a quantity, such as 100m or 128Mi", name(figure))
        })
    };
    let amounts = Amounts { request: read("request")?, limit: read("limit")? };
    if let Some(limit) = amounts.limit {
        let (least, in_words) = if kind == Kind::Cpu { (1, "1m") } else { (16 * MIB, "16Mi") };
        ensure!(limit >= least, "annotation {} must be at least {in_words}", name("limit"));
        ensure!(
            amounts.request <= Some(limit),
            "annotation {} must not be more than {}",
            name("request"),
            name("limit")
        );
    }
    Ok(amounts)
}
