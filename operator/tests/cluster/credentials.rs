//! Tokens and certificates, made with the test cluster's own keys.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Namespace, inside};

pub const CLUSTER_KEY: &str = r#""$CLUSTER_STATE/etc/pki/sa.key""#;
pub const OTHER_KEY: &str = "<(openssl genrsa 2048)";

impl Namespace {
    /// One that Kubernetes issues for this namespace's engines.
    pub fn token(&self, account: &str) -> String {
        self.kubectl(&format!("create token {account} --audience topics.dev/{}", self.0))
            .trim()
            .into()
    }

    /// The status of a request to the default engine.
    pub fn call_with(&self, token: &str, method: &str, path: &str) -> String {
        self.call_engine(method, path, &["-H", &format!("Authorization: Bearer {token}")])
    }

    /// Changes a topic behind the operator's back, with a certificate like its own.
    pub fn configure_as_operator(&self, topic: &str, config: Value) -> String {
        let (files, system) = (
            TempDir::new().unwrap(),
            std::mem::ManuallyDrop::new(Namespace("topics-system".into())),
        );
        for entry in ["ca.crt", "ca.key"] {
            std::fs::write(files.path().join(entry), system.secret("topics-operator-ca", entry))
                .unwrap();
        }
        let directory = files.path().display();
        let issue = format!(
            "cd {directory} && openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -CA ca.crt -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth -keyout key -out crt"
        );
        inside(&["sh", "-c", &issue], "").unwrap();
        let shown = ["--cert", &format!("{directory}/crt"), "--key", &format!("{directory}/key")];
        let body = ["-H", "Content-Type: application/json", "-d", &config.to_string()];
        self.call_engine("PUT", &format!("/v0/topics/{topic}"), &[shown, body].concat())
    }
}

/// `token`, signed again with `key`, to expire in so many seconds.
pub fn signed_again(token: &str, key: &str, seconds: i64) -> String {
    let parts = Vec::from_iter(token.split('.'));
    let mut claims: Value = serde_json::from_slice(&BASE64.decode(parts[1]).unwrap()).unwrap();
    claims["exp"] =
        json!(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds);
    let signed = format!("{}.{}", parts[0], BASE64.encode(claims.to_string()));
    let sign = format!("openssl dgst -sha256 -sign {key} | basenc --base64url -w0 | tr -d =");
    format!("{signed}.{}", inside(&["bash", "-c", &sign], &signed).unwrap())
}
