//! The public keys that service account tokens are signed with. They cannot be watched.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Request;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::AccessPolicies;

const READ_EVERY: Duration = Duration::from_secs(5);
/// While API servers are restarted one by one, each read may reach one that lacks the new key.
const KEPT_FOR: Duration = Duration::from_secs(300);

/// While they cannot be read, the last ones stay.
pub async fn follow(policies: &AccessPolicies) -> Infallible {
    let mut seen = BTreeMap::new();
    loop {
        let read =
            read(policies).await.map_err(|error| topics_service::describe(&error)).map(|keys| {
                seen.extend(keys.into_iter().map(|key| (key.to_string(), (key, Instant::now()))));
                seen.retain(|_, (_, at)| at.elapsed() < KEPT_FOR);
                Vec::from_iter(seen.values().map(|(key, _)| key.clone()))
            });
        if let Err(error) = &read {
            tracing::warn!(%error, "cannot read the cluster's signing keys");
        }
        policies.signing_keys.send_if_modified(|keys| {
            let changed = *keys != read && (read.is_ok() || keys.is_err());
            if changed {
                *keys = read;
            }
            changed
        });
        sleep(READ_EVERY).await;
    }
}

async fn read(policies: &AccessPolicies) -> Result<Vec<Value>> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }
    let request = Request::get("/openid/v1/jwks").body(Vec::new())?;
    let KeySet { keys } =
        timeout(2 * READ_EVERY, policies.cluster.client.request(request)).await??;
    ensure!(keys.iter().any(|key| key["crv"] != "P-521"), "none is for RS256, ES256 or ES384");
    Ok(keys)
}
