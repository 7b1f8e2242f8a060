//! The keys that close a namespace's engines to the rest of the cluster.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use crate::context::Context;
use crate::names::{MANAGED_BY, MANAGER};
use crate::status::Phase;

pub const SECRET: &str = "topics-keys";
/// Has every scope.
pub const OPERATOR_KEY: &str = "operator";
/// May read and write, and is the only one that sidecars get.
pub const APP_KEY: &str = "app";

/// Saves a read per Topic, without a watch on the cluster's Secrets.
const CACHE_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Keys {
    pub operator: String,
    pub app: String,
}

#[derive(Default)]
pub struct KeyCache(Mutex<HashMap<String, (Instant, Keys)>>);

impl Context {
    /// The namespace's keys, made on first use.
    pub async fn keys(&self, namespace: &str) -> Result<Keys> {
        let cache = || self.keys.0.lock().unwrap_or_else(PoisonError::into_inner);
        cache().retain(|_, (read_at, _)| read_at.elapsed() < CACHE_FOR);
        if let Some((_, keys)) = cache().get(namespace) {
            return Ok(keys.clone());
        }
        let secret = self.get_or_create(namespace, SECRET, || {
            Ok(json!({
                "metadata": {"name": SECRET, "labels": {MANAGED_BY: MANAGER}},
                "stringData": {OPERATOR_KEY: new_key()?, APP_KEY: new_key()?},
            }))
        });
        let secret =
            secret.await.with_context(|| format!("cannot get or create Secret {SECRET}"))?;
        let keys = Keys { operator: text(&secret, OPERATOR_KEY)?, app: text(&secret, APP_KEY)? };
        cache().insert(namespace.to_owned(), (Instant::now(), keys.clone()));
        Ok(keys)
    }
}

fn new_key() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("no random bytes: {error}"))?;
    Ok(hex(&bytes))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// One entry of a Secret that the operator generated.
pub fn text(secret: &Secret, entry: &str) -> Result<String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(entry));
    bytes.and_then(|bytes| String::from_utf8(bytes.0.clone()).ok()).ok_or_else(|| {
        let name = secret.metadata.name.as_deref().unwrap_or_default();
        let message =
            format!("Secret {name} has no usable {entry:?}; delete it to have a new one made");
        Phase::Stalled.because("InvalidSecret", message).into()
    })
}
