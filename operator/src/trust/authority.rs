//! The certificate authority as its Secret holds it, and what it signs.

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use topics_protocol::policy::digest;
use topics_service::tls::Identity;

use crate::names::CA_FILE;

pub const KEY: &str = "ca.key";
/// Trusted already, and to sign later.
pub const NEXT: [&str; 2] = ["next.crt", "next.key"];
/// Still trusted, though it no longer signs.
pub const PREVIOUS: &str = "previous.crt";

pub struct Authority {
    /// Every certificate that is to be trusted, as PEM.
    pub bundle: String,
    /// Changes with the bundle, and with the one that signs.
    pub version: String,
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

/// Each has a name of its own, since some clients try only the first authority of a name.
fn authority_parameters(key: &KeyPair) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    let name = format!("topics CA {}", &digest(key.public_key_raw())[..12]);
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

pub fn generate() -> Result<Issued> {
    let key = KeyPair::generate()?;
    Ok(Issued {
        certificate: authority_parameters(&key).self_signed(&key)?.pem(),
        key: key.serialize_pem(),
    })
}

pub fn text<'a>(secret: &'a Secret, entry: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(entry)?.0).ok()
}

impl Authority {
    pub fn of(secret: &Secret) -> Result<Self> {
        let unusable = || "the CA's Secret is not usable; delete it to have a new one made";
        let key = text(secret, CA_FILE).and(text(secret, KEY)).with_context(unusable)?;
        let key = KeyPair::from_pem(key).with_context(unusable)?;
        // The one that signs is first.
        let bundle = String::from_iter(
            [CA_FILE, NEXT[0], PREVIOUS].iter().filter_map(|it| text(secret, it)),
        );
        let version = digest(bundle.as_bytes())[..16].to_owned();
        Ok(Authority { bundle, version, issuer: Issuer::new(authority_parameters(&key), key) })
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
