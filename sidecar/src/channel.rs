//! The sidecar's end of an engine's [append channel](topics_service::channel).
//!
//! Nothing ever waits for the channel to open. While it is closed or full, appends go as requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, CONNECTION, UPGRADE};
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use bytes::{Bytes, BytesMut};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use slab::Slab;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};
use topics_protocol::relay::Attempt;
use topics_service::channel::{self, Answer, Call, MAX_UNANSWERED, PROTOCOL};

use crate::append::PlainAppend;
use crate::engine::{Engine, REPLY_TIMEOUT};
use crate::request::Request;

const READ_BYTES: usize = 16 << 10;
/// With this much unsent, the engine is not keeping up, and requests are as quick.
const MAX_UNSENT_BYTES: usize = 512 << 10;
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const OPEN_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// For an engine that has no such route, and will have one only once it has been upgraded.
const OLD_ENGINE_PAUSE: Duration = Duration::from_secs(60);
/// The time that an append has waited is counted in these, which spares each one a timer.
const TICK: Duration = Duration::from_secs(5);

/// What became of an append that was sent.
pub enum Outcome {
    Answered(StatusCode, Bytes),
    /// The engine did nothing.
    Declined,
    /// The engine may have carried it out.
    Broke(String),
}

#[derive(Default)]
pub struct Channel {
    state: Mutex<State>,
    has_output: Notify,
}

enum State {
    /// It may be opened from this time on.
    Closed(Instant),
    Opening,
    Open(Open),
}

impl Default for State {
    fn default() -> Self {
        State::Closed(Instant::now())
    }
}

#[derive(Default)]
struct Open {
    unsent: Vec<u8>,
    /// What the engine has been told last.
    authorization: Option<HeaderValue>,
    /// By id, each with the ticks that it has waited.
    unanswered: Slab<(oneshot::Sender<Outcome>, u32)>,
}

/// Why a channel ended.
enum End {
    ClosedByEngine,
    Broke(String),
}

impl Engine {
    /// `None` if the append has to go as a request.
    pub fn send_on_channel(
        self: &Arc<Self>,
        append: &PlainAppend,
        attempt: Attempt,
    ) -> Option<oneshot::Receiver<Outcome>> {
        let own_key = self.access.key.as_ref().map(|key| key.borrow());
        let authorization = own_key.as_deref().or(append.authorization.as_ref());
        let mut state = self.channel.state.lock();
        match &mut *state {
            State::Open(open) => {
                let is_first = open.unsent.is_empty();
                let outcome = open.add(append, authorization, attempt)?;
                if is_first {
                    self.channel.has_output.notify_one();
                }
                return Some(outcome);
            }
            State::Closed(next_try) if *next_try <= Instant::now() => {
                *state = State::Opening;
                tokio::spawn(self.clone().keep_channel(authorization.cloned()));
            }
            State::Closed(_) | State::Opening => {}
        }
        None
    }

    async fn keep_channel(self: Arc<Self>, authorization: Option<HeaderValue>) {
        let opened = timeout(OPEN_TIMEOUT, self.open_channel(authorization)).await;
        match opened.unwrap_or(Err(OPEN_AGAIN_AFTER)) {
            Ok(io) => self.channel.run(TokioIo::new(io)).await,
            Err(pause) => *self.channel.state.lock() = State::Closed(Instant::now() + pause),
        }
    }

    /// The error is how long to wait before the next try.
    async fn open_channel(&self, authorization: Option<HeaderValue>) -> Result<Upgraded, Duration> {
        let mut headers = HeaderMap::from_iter(authorization.map(|key| (AUTHORIZATION, key)));
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
        let request = Request::get(PathAndQuery::from_static(channel::PATH), headers);
        let response = self.start(&request, None).await.map_err(|_| OPEN_AGAIN_AFTER)?;
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => Err(OLD_ENGINE_PAUSE),
            _ => hyper::upgrade::on(response).await.map_err(|_| OPEN_AGAIN_AFTER),
        }
    }
}

impl Open {
    fn add(
        &mut self,
        append: &PlainAppend,
        authorization: Option<&HeaderValue>,
        Attempt { producer, number, answered_below, .. }: Attempt,
    ) -> Option<oneshot::Receiver<Outcome>> {
        if self.unanswered.len() >= MAX_UNANSWERED || self.unsent.len() >= MAX_UNSENT_BYTES {
            return None;
        }
        if self.authorization.as_ref() != authorization {
            self.authorization = authorization.cloned();
            channel::put(
                &mut self.unsent,
                &Call::Authorization(authorization.map(HeaderValue::as_bytes)),
            );
        }
        let (sender, outcome) = oneshot::channel();
        let append = channel::Append {
            id: self.unanswered.insert((sender, 0)) as u32,
            target: &append.target,
            idempotency_key: append.idempotency_key.as_ref().map(HeaderValue::as_bytes),
            producer,
            number,
            answered_below,
            body: &append.body,
        };
        channel::put(&mut self.unsent, &Call::Append(append));
        Some(outcome)
    }
}

impl Channel {
    async fn run(&self, io: impl AsyncRead + AsyncWrite) {
        *self.state.lock() = State::Open(Open::default());
        let (reader, writer) = tokio::io::split(io);
        let end = tokio::select! {
            biased;
            Err(end) = self.read(reader) => end,
            Err(end) = self.write(writer) => end,
            end = self.watch_for_silence() => end,
        };
        let closed = State::Closed(Instant::now() + OPEN_AGAIN_AFTER);
        let State::Open(open) = std::mem::replace(&mut *self.state.lock(), closed) else { return };
        for (_, (sender, _)) in open.unanswered {
            let _ = sender.send(match &end {
                End::ClosedByEngine => Outcome::Declined,
                End::Broke(cause) => Outcome::Broke(cause.clone()),
            });
        }
    }

    fn with_open<T>(&self, work: impl FnOnce(&mut Open) -> T) -> Option<T> {
        match &mut *self.state.lock() {
            State::Open(open) => Some(work(open)),
            _ => None,
        }
    }

    /// Sends whatever has arrived during the last send.
    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> Result<Infallible, End> {
        let mut sending = Vec::new();
        loop {
            self.has_output.notified().await;
            self.with_open(|open| std::mem::swap(&mut open.unsent, &mut sending));
            writer.write_all(&sending).await.and(writer.flush().await).map_err(broke)?;
            sending.clear();
            sending.shrink_to(MAX_UNSENT_BYTES / 2);
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> Result<Infallible, End> {
        let garbled = || broke("the engine's answers cannot be read");
        let mut input = BytesMut::new();
        loop {
            input.reserve(READ_BYTES);
            if reader.read_buf(&mut input).await.map_err(broke)? == 0 {
                return Err(broke("the engine closed the connection"));
            }
            let frames = channel::take_whole(&mut input).map_err(|_| garbled())?;
            for answer in channel::frames(&frames) {
                let (id, outcome) = match answer.map_err(|_| garbled())? {
                    Answer::Response { id, status, json } => {
                        let status = StatusCode::from_u16(status).map_err(|_| garbled())?;
                        (id, Outcome::Answered(status, Bytes::copy_from_slice(json)))
                    }
                    Answer::Declined { id } => (id, Outcome::Declined),
                    Answer::Closing => return Err(End::ClosedByEngine),
                };
                let waiting = self.with_open(|open| open.unanswered.try_remove(id as usize));
                // An app that has hung up takes no answer.
                let _ = waiting.flatten().ok_or_else(garbled)?.0.send(outcome);
            }
        }
    }

    async fn watch_for_silence(&self) -> End {
        loop {
            sleep(TICK).await;
            let longest = self.with_open(|open| {
                open.unanswered.iter_mut().for_each(|(_, (_, ticks))| *ticks += 1);
                open.unanswered.iter().map(|(_, (_, ticks))| *ticks).max()
            });
            if longest.flatten().is_some_and(|ticks| ticks * TICK >= REPLY_TIMEOUT) {
                return broke(format!("no reply within {REPLY_TIMEOUT:?}"));
            }
        }
    }
}

fn broke(cause: impl ToString) -> End {
    End::Broke(cause.to_string())
}
