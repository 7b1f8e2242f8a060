//! A port-forward to an engine's pod that says why it failed, in Kubernetes' own words.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anyhow::{Context as _, Result, anyhow};
use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use topics_crds::names::ENGINE_PORT;

use super::cluster::refusal;

/// The node sends its complaint apart from the data, which then simply ends.
pub struct Forwarded<S> {
    stream: S,
    complaint: MaybeDone<BoxFuture<'static, Option<String>>>,
}

pub async fn open(
    pods: &Api<Pod>,
    pod: &str,
) -> Result<Forwarded<impl AsyncRead + AsyncWrite + Unpin + use<>>> {
    let mut forwarder = match pods.portforward(pod, &[ENGINE_PORT]).await {
        Err(kube::Error::UpgradeConnection(ProtocolSwitch(status))) => {
            // The client drops the body of a refused upgrade. A plain request is refused for the same cause.
            let words = match pods.get_subresource("portforward", pod).await {
                Err(kube::Error::Api(said)) if said.code == status.as_u16() => {
                    format!(": {}", said.message.trim())
                }
                _ => String::new(),
            };
            return Err(anyhow!("a port-forward to pod {pod} got {status}{words}"));
        }
        opened => opened.map_err(refusal)?,
    };
    let parts = forwarder.take_stream(ENGINE_PORT).zip(forwarder.take_error(ENGINE_PORT));
    let (stream, complaint) = parts.context("the port-forward has no stream")?;
    Ok(Forwarded { stream, complaint: maybe_done(complaint.boxed()) })
}

impl<S> Forwarded<S> {
    /// For a stream that has ended.
    fn poll_complaint(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.complaint.poll_unpin(context));
        let words = Pin::new(&mut self.complaint).output_mut().and_then(|words| words.clone());
        Poll::Ready(words.map_or(Ok(()), |words| Err(io::Error::other(words))))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Forwarded<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if room > 0 && buffer.remaining() == room {
            self.poll_complaint(context)
        } else {
            Poll::Ready(Ok(()))
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Forwarded<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
        if written.is_err() {
            ready!(self.poll_complaint(context))?;
        }
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
