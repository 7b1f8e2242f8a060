//! Puts certificates where engines and sidecars mount them. Both read them again when they change.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::tz::TimeZone;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::Trust;
use super::authority::{Authority, text};
use super::rotation::{RENEW_AT, is_due, later};
use crate::cluster::Object;
use crate::names::{CA_CONFIG_MAP, CA_FILE, MANAGED_BY, MANAGER, TLS_SECRET};
use crate::owned::{check_ours, get_or_create};
use crate::verdict::Step;

/// A certificate lasts 11 to 12 months, so the operator can be away for half a year.
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(120 * 24);

/// One certificate serves all of a namespace's engines and its directory.
fn secret(authority: &Authority, namespace: &str) -> Result<Value> {
    let now = Timestamp::now();
    let today = TimeZone::UTC.to_datetime(now);
    let issued = authority
        .issue_server(format!("*.{namespace}.svc"), Some((today.year() + 1, today.month())))?;
    Ok(json!({
        "metadata": {"name": TLS_SECRET, "labels": {MANAGED_BY: MANAGER}, "annotations": {RENEW_AT: later(now, RENEW_AFTER)?}},
        "stringData": {CA_FILE: authority.bundle, "tls.crt": issued.certificate, "tls.key": issued.key},
    }))
}

fn config_map(authority: &Authority) -> Value {
    json!({"metadata": {"name": CA_CONFIG_MAP, "labels": {MANAGED_BY: MANAGER}}, "data": {CA_FILE: authority.bundle}})
}

impl Trust {
    pub async fn certify_engines(&self, namespace: &str) -> Step<()> {
        let made = get_or_create::<Secret>(&self.cluster.api(namespace), TLS_SECRET, || {
            secret(&self.authority(), namespace)
        })
        .await;
        check_ours(&made.map_err(|cause| {
            cause.prefixed(&format!("cannot get or create Secret {TLS_SECRET}"))
        })?)
    }

    pub async fn publish_authority(&self, namespace: &str) -> Step<()> {
        let made = get_or_create::<ConfigMap>(&self.cluster.api(namespace), CA_CONFIG_MAP, || {
            Ok(config_map(&self.authority()))
        })
        .await;
        check_ours(&made.map_err(|cause| {
            cause.prefixed(&format!("cannot get or create ConfigMap {CA_CONFIG_MAP}"))
        })?)
    }

    /// Brings all that those two have made up to date.
    pub(super) async fn publish_everywhere(&self) -> Result<()> {
        let authority = self.authority();
        let is_stale = |it: &ConfigMap| {
            it.data.as_ref().and_then(|data| data.get(CA_FILE)) != Some(&authority.bundle)
        };
        let maps = self.update_all(CA_CONFIG_MAP, is_stale, |_| Ok(config_map(&authority))).await;
        let is_stale = |it: &Secret| {
            is_due(it, Timestamp::now()) || text(it, CA_FILE) != Some(&authority.bundle)
        };
        maps.and(
            self.update_all(TLS_SECRET, is_stale, |namespace| secret(&authority, namespace)).await,
        )
    }

    /// One namespace that refuses does not hold up the rest.
    async fn update_all<K: Object>(
        &self,
        name: &str,
        is_stale: impl Fn(&K) -> bool,
        wanted: impl Fn(&str) -> Result<Value>,
    ) -> Result<()> {
        let ours = ListParams::default()
            .fields(&format!("metadata.name={name}"))
            .labels(&format!("{MANAGED_BY}={MANAGER}"));
        let mut outcome = Ok(());
        for stale in
            self.cluster.list_everywhere::<K>(&ours).await?.iter().filter(|it| is_stale(it))
        {
            let namespace = stale.namespace().unwrap_or_default();
            let patched = self
                .cluster
                .api::<K>(&namespace)
                .patch(name, &PatchParams::default(), &Patch::Merge(wanted(&namespace)?))
                .await;
            outcome = outcome.and(patched.map(drop).with_context(|| format!("{namespace}/{name}")));
        }
        outcome
    }
}
