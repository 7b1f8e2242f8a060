//! A connection that is read a little at a time. hyper doubles its buffer whenever a read fills it, up
//! to 400 KiB, and keeps that for as long as the connection lasts.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// One byte less than the buffer that hyper is to stay at.
const MAX_READ_BYTES: usize = (16 << 10) - 1;

pub struct SmallReads<Io> {
    io: Io,
    /// Its next bytes, which have been read already.
    read: Bytes,
    /// How much more may be read. At zero, a read stays pending, and whoever raises it must try again.
    allowance: Option<Arc<AtomicUsize>>,
}

impl<Io> SmallReads<Io> {
    pub fn of(io: Io) -> Self {
        SmallReads { io, read: Bytes::new(), allowance: None }
    }

    pub(crate) fn after(read: Bytes, io: Io) -> Self {
        SmallReads { read, ..SmallReads::of(io) }
    }

    /// The bytes that it has read ahead, and the connection.
    pub(crate) fn into_parts(self) -> (Bytes, Io) {
        (self.read, self.io)
    }

    pub(crate) fn within(allowance: Arc<AtomicUsize>, io: Io) -> Self {
        SmallReads { allowance: Some(allowance), ..SmallReads::of(io) }
    }

    pub(crate) fn lift_allowance(&mut self) {
        self.allowance = None;
    }
}

impl<Io: Connection> Connection for SmallReads<Io> {
    fn connected(&self) -> Connected {
        self.io.connected()
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for SmallReads<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let allowed = self.allowance.as_ref().map_or(usize::MAX, |it| it.load(Relaxed));
        let max = allowed.min(MAX_READ_BYTES);
        let before = buffer.filled().len();
        if max == 0 {
            return Poll::Pending;
        } else if self.read.is_empty() {
            ready!(Pin::new(&mut (&mut self.io).take(max as u64)).poll_read(context, buffer))?;
        } else {
            let count = self.read.len().min(buffer.remaining()).min(max);
            // The last piece takes the allocation along.
            buffer.put_slice(&self.read.split_to(count));
        }
        self.allowance
            .iter()
            .for_each(|it| _ = it.fetch_sub(buffer.filled().len() - before, Relaxed));
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for SmallReads<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
