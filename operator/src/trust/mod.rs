//! The operator's own certificate authority, and what it signs.

mod publish;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use serde_json::json;
use topics_service::tls::Identity;

use crate::context::get_or_create;
use crate::names::{CA_FILE, MANAGED_BY, MANAGER};
use crate::settings::Settings;

const KEY: &str = "ca.key";

pub struct Authority {
    /// As PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// As PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Issued {
    pub fn identity(&self) -> Identity<'_> {
        Identity { certificate: self.certificate.as_bytes(), key: self.key.as_bytes() }
    }
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "topics operator CA");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

fn text<'a>(secret: &'a Secret, entry: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(entry)?.0).ok()
}

impl Authority {
    /// Its Secret has no owner, so old and new pods agree on it through any upgrade.
    pub async fn load(client: &Client, settings: &Settings) -> Result<Self> {
        let (api, name) =
            (Api::namespaced(client.clone(), &settings.namespace), format!("{}-ca", settings.name));
        let secret = get_or_create(&api, &name, || {
            let key = KeyPair::generate()?;
            let certificate = authority_parameters().self_signed(&key)?;
            Ok(json!({
                "metadata": {"name": name, "labels": {MANAGED_BY: MANAGER}},
                "stringData": {CA_FILE: certificate.pem(), KEY: key.serialize_pem()},
            }))
        });
        let secret = secret.await.with_context(|| format!("cannot get or create Secret {name}"))?;
        let unusable = || format!("Secret {name} is not usable; delete it to have a new one made");
        let (certificate, key) =
            text(&secret, CA_FILE).zip(text(&secret, KEY)).with_context(unusable)?;
        let issuer =
            Issuer::new(authority_parameters(), KeyPair::from_pem(key).with_context(unusable)?);
        Ok(Authority { certificate: certificate.into(), issuer })
    }

    /// Engines take whoever shows this for the operator. Its key never leaves this process.
    pub fn issue_client(&self) -> Result<Issued> {
        self.issue(CertificateParams::default(), ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// It is good for serving only, so reading an engine's key does not make anyone the operator.
    pub fn issue_server(&self, host: String, until_month: Option<(i16, i8)>) -> Result<Issued> {
        let mut parameters = CertificateParams::new([host])?;
        if let Some((year, month)) = until_month {
            parameters.not_after = date_time_ymd(year.into(), month as u8, 1);
        }
        self.issue(parameters, ExtendedKeyUsagePurpose::ServerAuth)
    }

    fn issue(
        &self,
        mut parameters: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Issued> {
        let key = KeyPair::generate()?;
        parameters.distinguished_name.push(DnType::CommonName, "topics");
        parameters.extended_key_usages = vec![purpose];
        Ok(Issued {
            certificate: parameters.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}
