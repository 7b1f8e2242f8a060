//! The record of a namespace's stores. Deleting a TopicEngine must not make its loss unknown.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::cluster::Cluster;
use crate::names::{MANAGED_BY, MANAGER, STORES};
use crate::owned::{check_ours, get_or_create};
use crate::verdict::Step;

impl Cluster {
    /// Each store's id, by its engine's name.
    pub async fn stores(&self, namespace: &str) -> Step<BTreeMap<String, String>> {
        let found = self.api::<ConfigMap>(namespace).get_opt(STORES).await?;
        Ok(found.and_then(|it| it.data).unwrap_or_default())
    }

    pub async fn record_store(&self, namespace: &str, engine: &str, id: &str) -> Step<()> {
        let api = self.api::<ConfigMap>(namespace);
        let record = json!({"metadata": {"name": STORES, "labels": {MANAGED_BY: MANAGER}}, "data": {engine: id}});
        let live = get_or_create(&api, STORES, || Ok(record.clone())).await?;
        check_ours(&live)?;
        if live.data.unwrap_or_default().get(engine).is_none_or(|it| it != id) {
            api.patch(STORES, &PatchParams::default(), &Patch::Merge(record)).await?;
        }
        Ok(())
    }
}
