//! The API server's trust in the webhook.

use std::convert::Infallible;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;

use crate::context::{Context, RETRY};

pub async fn establish(context: &Context) {
    while !publish(context).await {
        sleep(RETRY).await;
    }
}

/// Labelled pods cannot start while the bundle is missing, as after a forced re-install.
pub async fn keep_published(context: &Context) -> Infallible {
    let mut sidecars_have_it = false;
    loop {
        if !sidecars_have_it {
            let republished = context.republish_authority().await;
            sidecars_have_it = republished
                .inspect_err(|error| tracing::warn!(%error, "cannot publish the CA"))
                .is_ok();
        }
        sleep(3 * RETRY).await;
        publish(context).await;
    }
}

/// Sets `caBundle` where it differs, and says whether it is now right.
async fn publish(context: &Context) -> bool {
    let authority = &ByteString(context.authority.certificate.clone().into_bytes());
    let api = Api::<MutatingWebhookConfiguration>::all(context.client.clone());
    let name = &context.settings.name;
    let published = async {
        let hooks = api.get(name).await?.webhooks.unwrap_or_default();
        for hook in
            hooks.iter().filter(|hook| hook.client_config.ca_bundle.as_ref() != Some(authority))
        {
            let patch =
                json!({"webhooks": [{"name": hook.name, "clientConfig": {"caBundle": authority}}]});
            api.patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await?;
        }
        kube::Result::<()>::Ok(())
    };
    published
        .await
        .inspect_err(|error| tracing::warn!(%error, "cannot publish the webhook's CA"))
        .is_ok()
}
