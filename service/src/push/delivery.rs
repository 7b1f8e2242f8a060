//! One record's way: its request, the renewals of its lease meanwhile, and what is then said to the engine.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::Either;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, RwLock, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use topics_protocol::ErrorCode;
use topics_protocol::client::ClientError;
use topics_protocol::push::Push;

use super::Pusher;
use super::event::{Event, Job};
use super::handler::{Answer, BROKE, Handler, as_reason};
use super::pool::{Lease, Pool, Terms};

/// A renewal is also how a cancel is heard of, so it comes at least this often.
const RENEW_WITHIN: Duration = Duration::from_secs(1);
/// A handler that has gone may have crashed, or its pod may be stopping. The stop reaches a sidecar only
/// when the pod's other containers have ended, for which Kubernetes gives them this long by default.
const POD_STOPS_WITHIN: Duration = Duration::from_secs(30);
/// A process that is ending may close its connections a moment before its port.
const CLOSES_WITHIN: Duration = Duration::from_millis(100);

/// One of an entry's `concurrency` places, which is free again once its job is settled.
type Place = Option<OwnedSemaphorePermit>;

pub(super) struct Worker {
    pusher: Arc<Pusher>,
    entry: Push,
    handler: Handler,
    pool: Arc<Pool>,
    /// It never holds more than there are places.
    acks: mpsc::UnboundedSender<(Lease, Place)>,
    paused_until: Mutex<Instant>,
    is_listening: AtomicBool,
    /// Jobs share it. One that was there when the handler broke down takes it alone, so that if it
    /// is the cause, it uses up no more of the others' deliveries.
    company: RwLock<()>,
}

enum Verdict {
    Answered(Answer),
    /// The handler has not had it, or not through any fault of the job's.
    Untried,
    Cancelled(Option<String>),
    LeaseLost,
}

impl Worker {
    pub fn new(
        pusher: Arc<Pusher>,
        entry: Push,
        pool: Arc<Pool>,
        acks: mpsc::UnboundedSender<(Lease, Place)>,
    ) -> Self {
        let handler = Handler::on_port(entry.port);
        Worker {
            pusher,
            entry,
            handler,
            pool,
            acks,
            paused_until: Instant::now().into(),
            is_listening: false.into(),
            company: RwLock::new(()),
        }
    }

    fn pause(&self) -> Option<Instant> {
        Some(*self.paused_until.lock()).filter(|until| *until > Instant::now())
    }

    /// Waits until the handler listens, and has not asked for a pause.
    pub async fn until_wanted(&self) {
        while let Some(until) = self.pause() {
            sleep_until(until).await;
        }
        if !self.is_listening.load(Relaxed) {
            self.handler.until_listening().await;
            self.is_listening.store(true, Relaxed);
        }
    }

    /// Has the next claim wait until the handler is seen to listen.
    pub fn doubt_handler(&self) {
        self.is_listening.store(false, Relaxed);
    }

    pub fn begin(self: &Arc<Self>, mut job: Job, source: &str, place: Place) {
        let lease = job.lease_id.take().map(|id| Lease { seq: job.seq, id });
        let is_suspect = job.last_error.as_ref().is_some_and(|it| it.starts_with(BROKE));
        let event = Event::of_job(job, source, self.entry.format);
        let size_bytes = event.body.len();
        self.pusher.held_bytes.fetch_add(size_bytes, Relaxed);
        let worker = self.clone();
        tokio::spawn(async move {
            let began = Instant::now();
            let verdict = worker.deliver(event, lease.as_ref(), is_suspect).await;
            let seconds = began.elapsed().as_secs_f64();
            worker.pusher.held_bytes.fetch_sub(size_bytes, Relaxed);
            let outcome = match lease {
                Some(lease) => worker.settle(lease, verdict, place).await,
                None if matches!(verdict, Verdict::Answered(Answer::Done(_))) => "acked",
                None => "dropped",
            };
            worker.pusher.metrics.count_delivery(&worker.entry, outcome, seconds);
        });
    }

    async fn deliver(&self, event: Event, lease: Option<&Lease>, is_suspect: bool) -> Verdict {
        tokio::select! {
            biased;
            () = self.pusher.stop.requested() => Verdict::Untried,
            verdict = self.ask_handler(event, is_suspect) => verdict,
            Some(verdict) = async { Some(self.renew(lease?).await) } => verdict,
        }
    }

    async fn ask_handler(&self, event: Event, is_suspect: bool) -> Verdict {
        let _turn = match is_suspect {
            true => Either::Left(self.company.write().await),
            false => Either::Right(self.company.read().await),
        };
        // A claim that was waiting when the pause began can still bring jobs.
        if self.pause().is_some() {
            return Verdict::Untried;
        }
        let Push { path, timeout: limit, .. } = &self.entry;
        let answer =
            timeout(*limit, self.handler.post(path, event, &self.pusher.large_replies)).await;
        let answer = answer.unwrap_or_else(|_| {
            Answer::Failed(format!("the handler did not answer within {limit:?}"))
        });
        match answer {
            Answer::Busy(pause) => {
                let mut until = self.paused_until.lock();
                *until = (*until).max(Instant::now() + pause);
            }
            Answer::NotListening => self.doubt_handler(),
            // If the stop comes during this wait, the job is given back untried.
            Answer::Broke(_) => {
                self.doubt_handler();
                sleep(CLOSES_WITHIN).await;
                let _ = timeout(POD_STOPS_WITHIN, self.handler.until_listening()).await;
            }
            _ => {}
        }
        Verdict::Answered(answer)
    }

    /// Returns when the job is no longer this worker's to do.
    async fn renew(&self, lease: &Lease) -> Verdict {
        loop {
            sleep(RENEW_WITHIN.min(self.pool.lease / 3)).await;
            let terms =
                Terms { lease_ms: Some(self.pool.lease.as_millis() as u64), ..Terms::default() };
            match self.pool.settle("extend", slice::from_ref(lease), terms).await {
                Ok(settled) if !settled.skipped.is_empty() => return Verdict::LeaseLost,
                Ok(ref settled) if let Some(reason) = settled.cancelled.values().next() => {
                    return Verdict::Cancelled(reason.clone());
                }
                Err(ClientError::Api(error))
                    if matches!(
                        error.code,
                        ErrorCode::TopicNotFound | ErrorCode::GroupNotFound
                    ) =>
                {
                    return Verdict::LeaseLost;
                }
                // An engine that is away may come back with the lease still in force.
                Ok(_) | Err(_) => {}
            }
        }
    }

    /// Returns the outcome, as the metrics name it.
    async fn settle(&self, lease: Lease, verdict: Verdict, place: Place) -> &'static str {
        let reason = match verdict {
            Verdict::LeaseLost => return "lease_lost",
            Verdict::Answered(Answer::Done(None)) => {
                let _ = self.acks.send((lease, place));
                return "acked";
            }
            Verdict::Answered(Answer::Done(Some(outputs))) => {
                let terms = Terms { append: Some(&outputs.list), ..Terms::default() };
                match self.pool.settle("ack", slice::from_ref(&lease), terms).await {
                    Ok(_) => return "acked",
                    Err(error) => format!("the handler's append was refused: {error}"),
                }
            }
            Verdict::Untried | Verdict::Answered(Answer::Busy(_) | Answer::NotListening) => {
                warn_of(self.nack(&lease, Terms { release: true, ..Terms::default() }).await);
                return "released";
            }
            Verdict::Answered(Answer::Rejected(words)) => {
                let reason = Some(as_reason(&words));
                let terms = Terms { dead_letter: true, reason, ..Terms::default() };
                // This is refused where there is no dead letter.
                if self.nack(&lease, terms).await.is_ok() {
                    return "dead_letter";
                }
                words
            }
            Verdict::Answered(Answer::Failed(reason) | Answer::Broke(reason)) => reason,
            Verdict::Cancelled(None) => "it was cancelled".into(),
            Verdict::Cancelled(Some(reason)) => format!("it was cancelled: {reason}"),
        };
        let terms = Terms { reason: Some(as_reason(&reason)), ..Terms::default() };
        warn_of(self.nack(&lease, terms).await);
        "nacked"
    }

    async fn nack(&self, lease: &Lease, terms: Terms<'_>) -> Result<(), ClientError> {
        self.pool.settle("nack", slice::from_ref(lease), terms).await.map(drop)
    }
}

fn warn_of<T>(settled: Result<T, ClientError>) {
    if let Err(error) = settled {
        tracing::warn!(problem = ?error.to_string(), "jobs could not be settled, and come again when their leases end");
    }
}

/// Sends the acks that have gathered during the last request as one. So none waits, and many cost little.
pub(super) async fn ack_together(
    pool: Arc<Pool>,
    mut acks: mpsc::UnboundedReceiver<(Lease, Place)>,
) {
    let mut gathered = Vec::new();
    while acks.recv_many(&mut gathered, usize::MAX).await > 0 {
        let (leases, _places): (Vec<_>, Vec<_>) = gathered.drain(..).unzip();
        warn_of(pool.settle("ack", &leases, Terms::default()).await);
    }
}
