//! Push delivery, as a client of the sidecar's own API. So it finds engines and waits for them as an app would.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::uri::PathAndQuery;
use futures::FutureExt;
use topics_service::push::Pusher;

use crate::Sidecar;
use crate::directory::Name;
use crate::request::Request;

pub fn pusher(sidecar: &Arc<Sidecar>, api: SocketAddr) -> Pusher {
    let shared = sidecar.clone();
    let namespaces = move |topic: String| namespace_of(shared.clone(), topic).boxed();
    Pusher::new(
        format!("http://{api}"),
        Box::new(namespaces),
        sidecar.metrics.push.clone(),
        sidecar.stop.clone(),
    )
}

async fn namespace_of(sidecar: Arc<Sidecar>, topic: String) -> Option<String> {
    if !sidecar.directory.in_cluster {
        return Some("default".into());
    }
    let request = Request::get(PathAndQuery::from_static("/"), Default::default());
    let engine = sidecar.locate(Name::Topic(&topic), &request).await.ok()?;
    // An engine's host is its Service, then its namespace, and then the cluster's domain.
    Some(engine.url.host()?.split('.').nth(1).unwrap_or("default").into())
}
