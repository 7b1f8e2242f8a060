//! Connections to an engine: direct, or each through a port-forward of its own.

use anyhow::Result;
use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::port_forward;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

type Io = TokioIo<Box<dyn Stream>>;
type Dialer = BoxCloneSyncService<Uri, Io, anyhow::Error>;
pub type Connector = HttpsConnector<Dialer>;

fn boxed(stream: impl Stream + 'static) -> Io {
    TokioIo::new(Box::new(stream))
}

fn trusting(authority: Option<&[u8]>, dialer: Dialer) -> Result<Connector> {
    Ok((dialer, topics_service::tls::client(authority, None)?).into())
}

pub fn direct(authority: Option<&[u8]>) -> Result<Connector> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    let dialer = connector
        .map_response(|it: TokioIo<_>| boxed(it.into_inner()))
        .map_err(anyhow::Error::from);
    trusting(authority, Dialer::new(dialer))
}

/// No local port is opened, so nothing else on this machine can use the tunnel.
pub fn to_pod(pods: Api<Pod>, pod: String, authority: &[u8]) -> Result<Connector> {
    let dial = move |_| {
        let pods = pods.clone();
        let pod = pod.clone();
        async move { port_forward::open(&pods, &pod).await.map(boxed) }
    };
    trusting(Some(authority), Dialer::new(service_fn(dial)))
}
