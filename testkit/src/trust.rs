//! Stand-ins for the operator's certificate authority and the cluster's signing key.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair as _};
use rustls::ClientConfig;
use serde_json::{Value, json};
use topics_service::tls::{self, Identity};

pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Self {
        let mut parameters = CertificateParams::default();
        let key = KeyPair::generate().unwrap();
        parameters.distinguished_name.push(DnType::CommonName, "test CA");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parameters.self_signed(&key).unwrap().pem();
        Authority { certificate, issuer: Issuer::new(parameters, key) }
    }

    /// A certificate for 127.0.0.1, and its key.
    pub fn issue(&self, for_client: bool) -> (String, String) {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let mut parameters = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        parameters.extended_key_usages = vec![if for_client { ClientAuth } else { ServerAuth }];
        let key = KeyPair::generate().unwrap();
        (parameters.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem())
    }

    /// A client that trusts this authority, and may show a certificate.
    pub fn client(&self, own: Option<&(String, String)>) -> ClientConfig {
        let own = own.map(|(certificate, key)| Identity {
            certificate: certificate.as_bytes(),
            key: key.as_bytes(),
        });
        tls::client(Some(self.certificate.as_bytes()), own).unwrap()
    }
}

pub struct SigningKey {
    id: String,
    pair: EcdsaKeyPair,
}

impl SigningKey {
    pub fn generate(id: &str) -> Self {
        let random = SystemRandom::new();
        let secret = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        SigningKey {
            id: id.into(),
            pair: EcdsaKeyPair::from_pkcs8(&ES256, secret.as_ref(), &random).unwrap(),
        }
    }

    pub fn public(&self) -> Value {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }

    /// A token of `account`, written `namespace:name`, that expires in so many seconds.
    pub fn token(&self, account: &str, audience: &str, seconds: i64) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
        self.sign(json!({"sub": format!("system:serviceaccount:{account}"), "aud": [audience], "exp": now + seconds}))
    }

    pub fn sign(&self, claims: Value) -> String {
        let parts = [json!({"alg": "ES256", "kid": self.id}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = self.pair.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }
}
