//! The public keys that service account tokens are signed with. They cannot be watched.

use std::time::Duration;

use anyhow::Result;
use axum::http::Request;
use futures::channel::mpsc::Sender;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::context::Context;

const READ_EVERY: Duration = Duration::from_secs(5);

/// Sends to `rotated` when they change. While they cannot be read, the last ones stay.
pub async fn follow(context: &Context, mut rotated: Sender<()>) {
    loop {
        let read = read(context).await.map_err(|error| topics_service::describe(&error));
        if let Err(error) = &read {
            tracing::warn!(%error, "cannot read the cluster's signing keys");
        }
        let changed = context.policies.signing_keys.send_if_modified(|keys| {
            let changed = *keys != read && (read.is_ok() || keys.is_err());
            if changed {
                *keys = read;
            }
            changed
        });
        // A full channel already holds the news.
        let _ = changed.then(|| rotated.try_send(()));
        sleep(READ_EVERY).await;
    }
}

async fn read(context: &Context) -> Result<Vec<Value>> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }
    let request = Request::get("/openid/v1/jwks").body(Vec::new())?;
    let KeySet { mut keys } = timeout(2 * READ_EVERY, context.client.request(request)).await??;
    anyhow::ensure!(!keys.is_empty(), "the API server lists none");
    // Several API servers may list them in different orders.
    keys.sort_by_key(Value::to_string);
    Ok(keys)
}
