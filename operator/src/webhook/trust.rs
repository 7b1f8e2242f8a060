//! The operator's own certificate authority, and the API server's trust in it.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::ring;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::context::{Context, RETRY};
use crate::keys;
use crate::names::{MANAGED_BY, MANAGER};

const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";

fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "topics operator CA");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

/// Returns the authority's certificate, and an acceptor with a certificate signed by it. The
/// authority's Secret has no owner, so old and new pods agree on it through any upgrade.
pub async fn establish(context: &Context) -> Result<(ByteString, TlsAcceptor)> {
    let (namespace, name) = (&context.settings.namespace, &context.settings.name);
    let secret_name = format!("{name}-ca");
    let secret = context.get_or_create(namespace, &secret_name, || {
        let key = KeyPair::generate()?;
        let certificate = authority_parameters().self_signed(&key)?;
        Ok(json!({
            "metadata": {"name": secret_name, "labels": {MANAGED_BY: MANAGER}},
            "stringData": {CERTIFICATE: certificate.pem(), KEY: key.serialize_pem()},
        }))
    });
    let secret =
        secret.await.with_context(|| format!("cannot get or create Secret {secret_name}"))?;
    let issuer =
        Issuer::new(authority_parameters(), KeyPair::from_pem(&keys::text(&secret, KEY)?)?);

    // The serving key is made at each start and never leaves this process.
    let key = KeyPair::generate()?;
    let mut parameters = CertificateParams::new([format!("{name}.{namespace}.svc")])?;
    parameters.distinguished_name.push(DnType::CommonName, MANAGER);
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let chain = vec![parameters.signed_by(&key, &issuer)?.der().clone()];
    #[allow(
        deprecated,
        reason = "for lacking post-quantum key exchange; kube's client uses it too"
    )]
    let provider = ring::default_provider();
    let tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;

    let authority = ByteString(keys::text(&secret, CERTIFICATE)?.into_bytes());
    while !publish(context, &authority).await {
        sleep(RETRY).await;
    }
    Ok((authority, Arc::new(tls).into()))
}

/// Labelled pods cannot start while the bundle is missing, as after a forced re-install.
pub async fn keep_published(context: &Context, authority: &ByteString) -> Infallible {
    loop {
        sleep(3 * RETRY).await;
        publish(context, authority).await;
    }
}

/// Sets `caBundle` where it differs, and says whether it is now right.
async fn publish(context: &Context, authority: &ByteString) -> bool {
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
