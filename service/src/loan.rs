//! Knowing when hyper has finished with a connection, so that the express path can take it back.
//!
//! hyper does not say when it is between two requests. It is there when every request's body has been
//! read to its end, every response has been dropped, and the connection has been flushed since. The
//! wrappers here watch for those three things.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What hyper has done with one connection.
#[derive(Default)]
pub(crate) struct Loan {
    has_had_request: AtomicBool,
    /// The request bodies and the responses that are not finished.
    unfinished: AtomicUsize,
    is_flushed: AtomicBool,
}

impl Loan {
    pub fn has_had_request(&self) -> bool {
        self.has_had_request.load(Relaxed)
    }

    pub fn is_between_requests(&self) -> bool {
        self.has_had_request()
            && self.unfinished.load(Acquire) == 0
            && self.is_flushed.load(Relaxed)
    }

    /// For a connection that is to close, or to change its protocol.
    pub fn keep_for_good(&self) {
        self.unfinished.fetch_add(1, Relaxed);
    }

    /// Counts a request as it arrives. Its response must be given to [`Self::watch_response`].
    pub fn watch_request<B: Body>(self: &Arc<Self>, body: B) -> Watched<B> {
        let has_body = !body.is_end_stream();
        self.has_had_request.store(true, Relaxed);
        self.unfinished.fetch_add(1 + usize::from(has_body), Relaxed);
        Watched { body, loan: has_body.then(|| self.clone()), is_response: false }
    }

    pub fn watch_response<B>(self: Arc<Self>, body: B) -> Watched<B> {
        Watched { body, loan: Some(self), is_response: true }
    }
}

/// A request's body, which is finished at its end, or a response's, which is when hyper drops it.
pub(crate) struct Watched<B> {
    body: B,
    loan: Option<Arc<Loan>>,
    is_response: bool,
}

impl<B> Drop for Watched<B> {
    fn drop(&mut self) {
        if let Some(loan) = self.loan.as_ref().filter(|_| self.is_response) {
            loan.is_flushed.store(false, Relaxed);
            loan.unfinished.fetch_sub(1, Release);
        }
    }
}

impl<B: Body + Unpin> Body for Watched<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let is_finished = match &frame {
            _ if self.is_response => false,
            Some(Ok(_)) => self.body.is_end_stream(),
            // The count stays, since hyper closes a connection whose request broke off.
            Some(Err(_)) => {
                self.loan = None;
                false
            }
            None => true,
        };
        if let Some(loan) = self.loan.take_if(|_| is_finished) {
            loan.unfinished.fetch_sub(1, Release);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The connection, while hyper has it.
pub(crate) struct Lent<Io> {
    pub io: Io,
    pub loan: Arc<Loan>,
}

impl<Io: Unpin> Lent<Io> {
    fn for_writing(&mut self) -> Pin<&mut Io> {
        self.loan.is_flushed.store(false, Relaxed);
        Pin::new(&mut self.io)
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Lent<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Lent<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.for_writing().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.for_writing().poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.for_writing().poll_flush(context))?;
        self.loan.is_flushed.store(true, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.for_writing().poll_shutdown(context)
    }
}
