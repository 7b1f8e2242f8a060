//! TLS settings from PEM. Only the authorities that are given are trusted, never the system's.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// A certificate chain and its key.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub certificate: &'a [u8],
    pub key: &'a [u8],
}

/// Among a request's extensions if its connection showed a certificate of the clients' authority.
#[derive(Clone, Copy)]
pub struct Certified;

#[allow(deprecated, reason = "for lacking post-quantum key exchange; kube's client uses it too")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let all = all.context("a certificate is not valid PEM")?;
    ensure!(!all.is_empty(), "a PEM certificate is missing");
    Ok(all)
}

fn key(pem: &[u8]) -> Result<PrivateKeyDer<'static>> {
    // The parser's own error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(pem).ok().context("a PEM private key is missing")
}

fn roots(pem: Option<&[u8]>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in pem.map(certificates).transpose()?.unwrap_or_default() {
        roots.add(certificate)?;
    }
    Ok(roots)
}

/// A client need show no certificate. One that does must have it from `client_authority`.
pub fn server(own: Identity<'_>, client_authority: Option<&[u8]>) -> Result<Arc<ServerConfig>> {
    let verifier = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        some => WebPkiClientVerifier::builder_with_provider(roots(some)?.into(), provider())
            .allow_unauthenticated()
            .build()?,
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(own.certificate)?, key(own.key)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}

pub fn client(authority: Option<&[u8]>, own: Option<Identity<'_>>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(authority)?);
    Ok(match own {
        Some(own) => {
            builder.with_client_auth_cert(certificates(own.certificate)?, key(own.key)?)?
        }
        None => builder.with_no_client_auth(),
    })
}
