//! Puts certificates where engines and sidecars mount them. Both read them again when they change.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::tz::TimeZone;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::text;
use crate::context::{Context, check_ours, get_or_create};
use crate::names::{CA_CONFIG_MAP, CA_FILE, MANAGED_BY, MANAGER, TLS_SECRET};

const RENEW_AT: &str = "topics.dev/renew-at";
/// A certificate lasts 11 to 12 months, so the operator can be away for half a year.
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(120 * 24);

impl Context {
    /// One certificate serves all of a namespace's engines and its directory.
    pub async fn certify_engines(&self, namespace: &str) -> Result<()> {
        let (api, now) = (self.api::<Secret>(namespace), Timestamp::now());
        let make = || -> Result<Value> {
            let today = TimeZone::UTC.to_datetime(now);
            let until = Some((today.year() + 1, today.month()));
            let issued = self.authority.issue_server(format!("*.{namespace}.svc"), until)?;
            let annotations =
                json!({RENEW_AT: now.checked_add(RENEW_AFTER)?.as_second().to_string()});
            Ok(json!({
                "metadata": {"name": TLS_SECRET, "labels": {MANAGED_BY: MANAGER}, "annotations": annotations},
                "stringData": {CA_FILE: self.authority.certificate, "tls.crt": issued.certificate, "tls.key": issued.key},
            }))
        };
        let secret = get_or_create(&api, TLS_SECRET, make).await;
        let secret = secret.with_context(|| format!("cannot get or create Secret {TLS_SECRET}"))?;
        check_ours(&secret)?;
        let renew_at =
            secret.annotations().get(RENEW_AT).and_then(|it| it.parse().ok()).unwrap_or(0);
        if now.as_second() >= renew_at
            || text(&secret, CA_FILE) != Some(&self.authority.certificate)
        {
            api.patch(TLS_SECRET, &PatchParams::default(), &Patch::Merge(make()?)).await?;
        }
        Ok(())
    }

    pub async fn publish_authority(&self, namespace: &str) -> Result<()> {
        let (api, certificate) = (self.api::<ConfigMap>(namespace), &self.authority.certificate);
        let wanted = json!({"metadata": {"name": CA_CONFIG_MAP, "labels": {MANAGED_BY: MANAGER}}, "data": {CA_FILE: certificate}});
        let live = get_or_create(&api, CA_CONFIG_MAP, || Ok(wanted.clone())).await;
        let live =
            live.with_context(|| format!("cannot get or create ConfigMap {CA_CONFIG_MAP}"))?;
        check_ours(&live)?;
        if live.data.unwrap_or_default().get(CA_FILE) != Some(certificate) {
            api.patch(CA_CONFIG_MAP, &PatchParams::default(), &Patch::Merge(wanted)).await?;
        }
        Ok(())
    }

    /// For the sidecars that are already running, in case the authority is new.
    pub async fn republish_authority(&self) -> Result<()> {
        let named = ListParams::default().fields(&format!("metadata.name={CA_CONFIG_MAP}"));
        let ours = named.labels(&format!("{MANAGED_BY}={MANAGER}"));
        for live in Api::<ConfigMap>::all(self.client.clone()).list(&ours).await? {
            if live.data.as_ref().and_then(|data| data.get(CA_FILE))
                != Some(&self.authority.certificate)
            {
                self.publish_authority(&live.namespace().unwrap_or_default()).await?;
            }
        }
        Ok(())
    }
}
