//! `GET /v0/channel`: the engine's end of a sidecar's [append channel](topics_service::channel).
//!
//! The appends of one read go to the store together. Those that are then due are answered together, and
//! each of the others when its own ticket is.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::time::{interval_at, timeout};
use topics_protocol::relay::{Attempt, plain_append};
use topics_protocol::{ApiError, ErrorEnvelope};
use topics_service::Slot;
use topics_service::channel::{self, Answer, MAX_UNANSWERED, PROTOCOL};
use topics_service::express::MAX_BODY_BYTES;
use topics_service::tls::Certified;
use topics_store::{Appended, Ticket};

use super::append::AppendReply;
use super::write::{Checked, Sent};
use crate::access::Scope;
use crate::admission::Counted;
use crate::app::App;
use crate::caller::Caller;
use crate::openapi::{Gives, Operation};
use crate::reply::{Outcome, put_performance, wait_for_disk};
use crate::request::{AppendBody, Call, JsonBody, Transport};
use crate::responses::RequestKind;

const READ_BYTES: usize = 16 << 10;
/// Answers are written once there are this many bytes of them, even if more are at hand.
const WRITE_BYTES: usize = 16 << 10;
/// Or once so many reads have been made without a wait.
const READS_PER_WRITE: usize = 8;
/// How long the sidecar has to read the last frame.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

pub(super) fn operations() -> Vec<Operation> {
    let open = Operation::new(Method::GET, channel::PATH, open)
        .named("channel", "For sidecars: upgrade to a connection that carries many appends")
        .gives_other(Gives::Upgrade);
    vec![open]
}

async fn open(mut call: Call) -> Outcome {
    call.query(&[]).and(call.grant.require_some_grant())?;
    let is_asked_for = call.head.headers.get(UPGRADE).is_some_and(|protocol| protocol == PROTOCOL);
    let upgrade = call.head.extensions.remove::<OnUpgrade>().filter(|_| is_asked_for);
    let upgrade = upgrade
        .ok_or_else(|| ApiError::invalid(format!("this route needs Upgrade: {PROTOCOL}")))?;
    let slot = call.head.extensions.remove::<Slot>();
    let channel = Channel {
        app: call.app.clone(),
        is_certified: call.head.extensions.get::<Certified>().is_some(),
        authorization: None,
        waiting: FuturesUnordered::new(),
        output: Vec::new(),
        json: Vec::new(),
    };
    tokio::spawn(async move {
        if let Ok(io) = upgrade.await {
            channel.serve(TokioIo::new(io)).await;
        }
        drop(slot);
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)])
        .into_response())
}

struct Channel {
    app: Arc<App>,
    is_certified: bool,
    /// It is checked again for each group, since a token can expire and a grant be taken back.
    authorization: Option<Vec<u8>>,
    waiting: FuturesUnordered<BoxFuture<'static, Waited>>,
    output: Vec<u8>,
    /// Scratch space for one reply.
    json: Vec<u8>,
}

/// What the answer to an append needs, beside its topic and its outcome.
struct Asked {
    id: u32,
    return_seqs: bool,
    started: Instant,
    _in_flight: Counted,
}

struct Waited {
    asked: Asked,
    topic: String,
    appended: Appended,
    wait: Result<Duration, ApiError>,
}

impl Channel {
    /// `None` if the connection broke.
    async fn serve(mut self, mut io: TokioIo<Upgraded>) -> Option<()> {
        let stop = self.app.stop.clone();
        let mut stopped = pin!(stop.requested());
        let idle_timeout = self.app.settings.idle_timeout();
        let mut idle_checks = interval_at(tokio::time::Instant::now() + idle_timeout, idle_timeout);
        let mut was_used = false;
        let mut input = BytesMut::new();
        loop {
            input.reserve(READ_BYTES);
            tokio::select! {
                biased;
                Some(waited) = self.waiting.next() => self.answer_all_due(waited),
                () = &mut stopped, if self.waiting.is_empty() => break,
                read = io.read_buf(&mut input) => {
                    read.ok().filter(|count| *count > 0)?;
                    was_used = true;
                    self.take_all_at_hand(&mut io, &mut input)?;
                }
                _ = idle_checks.tick() => if !std::mem::take(&mut was_used) && self.waiting.is_empty() {
                    break;
                },
            }
            if !self.output.is_empty() {
                io.write_all(&self.output).await.and(io.flush().await).ok()?;
                self.output.clear();
                self.output.shrink_to(2 * WRITE_BYTES);
                self.json.shrink_to(WRITE_BYTES);
            }
        }
        channel::put(&mut self.output, &Answer::Closing);
        let close = async {
            io.write_all(&self.output).await.and(io.shutdown().await)?;
            // To close with input unread would reset the connection, and that could overtake the last frame.
            io::copy(&mut io, &mut io::sink()).await
        };
        timeout(CLOSE_GRACE, close).await.ok().map(drop)
    }

    fn take_all_at_hand(&mut self, io: &mut TokioIo<Upgraded>, input: &mut BytesMut) -> Option<()> {
        for _ in 1..READS_PER_WRITE {
            self.take(channel::take_whole(input).ok()?)?;
            input.reserve(READ_BYTES);
            if self.output.len() >= WRITE_BYTES
                || !matches!(io.read_buf(input).now_or_never(), Some(Ok(1..)))
            {
                return Some(());
            }
        }
        self.take(channel::take_whole(input).ok()?)
    }

    /// `None` if the frames are garbled.
    fn take(&mut self, frames: Bytes) -> Option<()> {
        let mut group = Vec::new();
        for call in channel::frames(&frames) {
            match call.ok()? {
                channel::Call::Append(append) => group.push(append),
                channel::Call::Authorization(header) => {
                    self.append(&frames, std::mem::take(&mut group));
                    self.authorization = header.map(Vec::from);
                }
            }
        }
        self.append(&frames, group);
        Some(())
    }

    /// Carries out one caller's appends, which lie in `frames`.
    fn append(&mut self, frames: &Bytes, group: Vec<channel::Append<'_>>) {
        if group.is_empty() {
            return;
        }
        let started = Instant::now();
        let grant =
            self.app.access.identify(self.authorization.as_deref(), self.is_certified, None);
        let Ok(caller) = grant.and_then(|grant| Caller::new(&self.app, grant)) else {
            return group.iter().for_each(|append| self.decline(append.id));
        };
        let mut accepted = Vec::with_capacity(group.len());
        let mut route: Option<(&str, (&str, bool))> = None;
        for append in &group {
            let has_room = self.waiting.len() + accepted.len() < MAX_UNANSWERED;
            // Appends to one topic mostly come in a row, and have the same rights.
            if route.is_none_or(|(target, _)| target != append.target) {
                let may_write =
                    |(topic, _): &(&str, bool)| caller.check_topic(topic, Scope::Write).is_ok();
                route = plain_append(append.target)
                    .filter(may_write)
                    .map(|route| (append.target, route));
            }
            match route
                .filter(|_| has_room)
                .and_then(|(_, route)| check(&caller, frames, route, append, started))
            {
                Some(checked) => accepted.push(checked),
                None => self.decline(append.id),
            }
        }
        let appends = accepted.iter().map(|(_, topic, checked)| (*topic, checked.by(&caller)));
        let outcomes = caller.store.append_each(&Vec::from_iter(appends));
        let now = Instant::now();
        for ((asked, topic, _), outcome) in accepted.into_iter().zip(outcomes) {
            let fits = |it: &Appended| {
                !it.deduped || it.last_seq.since(it.first_seq) < channel::MAX_LISTED_SEQS
            };
            match outcome.filter(fits) {
                None => self.decline(asked.id),
                Some(mut appended) if appended.ticket.waits() => {
                    let topic = topic.to_owned();
                    self.waiting.push(Box::pin(async move {
                        let wait =
                            wait_for_disk(std::mem::replace(&mut appended.ticket, Ticket::DUE))
                                .await;
                        Waited { asked, topic, appended, wait }
                    }));
                }
                Some(appended) => {
                    let fields = AppendReply::new(topic, &appended, Some(asked.return_seqs));
                    self.answer(asked, Ok((fields, Duration::ZERO)), now);
                }
            }
        }
    }

    fn decline(&mut self, id: u32) {
        channel::put(&mut self.output, &Answer::Declined { id });
    }

    fn answer_all_due(&mut self, first: Waited) {
        let mut due = Some(first);
        while let Some(Waited { asked, topic, appended, wait }) = due.take() {
            let fields = AppendReply::new(&topic, &appended, Some(asked.return_seqs));
            self.answer(asked, wait.map(|wait| (fields, wait)), Instant::now());
            if self.output.len() < WRITE_BYTES {
                due = self.waiting.next().now_or_never().flatten();
            }
        }
    }

    fn answer(
        &mut self,
        asked: Asked,
        reply: Result<(AppendReply<'_>, Duration), ApiError>,
        now: Instant,
    ) {
        let took = now.saturating_duration_since(asked.started);
        let status = reply.as_ref().map_or_else(|error| error.code.status(), |_| StatusCode::OK);
        self.json.clear();
        match reply {
            Ok((fields, wait)) => {
                fields.open(&mut self.json);
                put_performance(&mut self.json, took, Some(wait));
            }
            Err(error) => {
                self.json = serde_json::to_vec(&ErrorEnvelope { error }).unwrap_or_default()
            }
        }
        channel::put(
            &mut self.output,
            &Answer::Response { id: asked.id, status: status.as_u16(), json: &self.json },
        );
        self.app.responses.time(RequestKind::Append, took);
        self.app.responses.count(status);
    }
}

/// Makes the rest of the checks that a request would get. It never creates a topic, which is left to a request too.
fn check<'a>(
    caller: &Caller,
    frames: &Bytes,
    (topic, return_seqs): (&'a str, bool),
    append: &channel::Append<'_>,
    started: Instant,
) -> Option<(Asked, &'a str, Checked)> {
    let channel::Append { id, idempotency_key, producer, number, answered_below, body, .. } =
        *append;
    let limits = &caller.app.settings.limits;
    if body.len() > MAX_BODY_BYTES
        || body.len() as u64 > limits.max_body_bytes
        || answered_below > number
    {
        return None;
    }
    let asked = Asked { id, return_seqs, started, _in_flight: caller.enter_request().ok()? };
    let body = JsonBody::uncounted(frames.slice_ref(body));
    let fields = AppendBody::parse(&body, limits, Transport::Http).ok()?;
    let attempt = Some(Attempt { producer, number, answered_below, is_resend: false });
    let sent =
        Sent { body: &body, transport: Transport::Http, header_key: idempotency_key, attempt };
    Some((asked, topic, Checked::new(caller, topic, sent, fields, false).ok()?))
}
