//! The API server's trust in the webhooks.

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;
use topics_service::describe;

use super::Trust;
use crate::controller::RETRY;

pub async fn establish(trust: &Trust) {
    while let Err(error) = publish(trust).await {
        tracing::warn!(error = describe(&error), "cannot publish the webhooks' CA");
        sleep(RETRY).await;
    }
}

/// Sets `caBundle` where it differs. Labelled pods cannot start without it, as after a forced re-install.
pub async fn publish(trust: &Trust) -> Result<()> {
    let name = &trust.settings.name;
    let bundle = json!(ByteString(trust.authority().bundle.clone().into()));
    for kind in [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ] {
        let api = Api::<DynamicObject>::all_with(trust.cluster.client.clone(), &kind);
        // Someone may have deleted one, which must not stop all else.
        let hooks =
            api.get_opt(name).await?.map(|mut it| it.data["webhooks"].take()).unwrap_or_default();
        for hook in hooks
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["clientConfig"]["caBundle"] != bundle)
        {
            let patch =
                json!({"webhooks": [{"name": hook["name"], "clientConfig": {"caBundle": bundle}}]});
            api.patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await?;
        }
    }
    Ok(())
}
