//! Sends a request until an engine answers it, or the wait limit passes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use tokio::time::{Instant, sleep_until};
use topics_protocol::ApiError;

use crate::Sidecar;
use crate::budget::LEAST_BYTES;
use crate::directory::Name;
use crate::engine::{Down, Engine, REPLY_TIMEOUT, refusal};
use crate::producer::Numbered;
use crate::request::Request;
use crate::retry::{Next, Tries, given_up};

/// How often the wait may begin again, for a long-poll that meets one restart after another.
const FRESH_WAITS: u8 = 3;
/// An engine that held a request for this long was back.
const BACK_FOR: Duration = Duration::from_secs(1);

/// One request's wait. It begins at the first failure, so a long-poll has all of it.
pub struct Wait<'a> {
    sidecar: &'a Sidecar,
    deadline: Option<Instant>,
    last_try: Option<Instant>,
    fresh_waits: u8,
    reached: bool,
}

impl<'a> Wait<'a> {
    pub fn new(sidecar: &'a Sidecar) -> Self {
        Wait { sidecar, deadline: None, last_try: None, fresh_waits: 0, reached: false }
    }

    /// Returns when another try is due: once `ready` resolves.
    pub async fn after(
        &mut self,
        engine: &Engine,
        down: Down,
        ready: impl Future,
    ) -> Result<(), ApiError> {
        let Sidecar { wait, metrics, stop, .. } = self.sidecar;
        let was_back =
            self.last_try.is_some_and(|at| (BACK_FOR..REPLY_TIMEOUT).contains(&at.elapsed()));
        if down.reached && was_back && self.fresh_waits < FRESH_WAITS {
            self.deadline = None;
            self.fresh_waits += 1;
        }
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + *wait);
        self.reached |= down.reached;
        metrics.retries.inc();
        tokio::select! {
            biased;
            () = sleep_until(deadline) => {}
            // The app's containers have ended by now, so nobody is left to wait.
            () = stop.requested() => {}
            _ = ready => {
                self.last_try = Some(Instant::now());
                return Ok(());
            }
        }
        Err(self.give_up(format!("{} did not answer within {wait:?} ({})", engine.url, down.cause)))
    }

    fn give_up(&self, cause: String) -> ApiError {
        self.sidecar.metrics.unavailable.inc();

        tracing::warn!(?cause, "giving up on a request");
        given_up(&cause, self.reached)
    }
}

/// An append that has its number, and what came of its first try if it has had one.
pub struct Begun {
    pub numbered: Numbered,
    pub outcome: Option<Result<Response, Down>>,
}

/// A request's bytes among those that wait for one engine, until dropped.
struct Waiting<'a>(&'a AtomicU64, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Sidecar {
    pub async fn exchange(
        &self,
        engine: &Arc<Engine>,
        request: &Request,
    ) -> Result<Response, ApiError> {
        self.persist(engine.clone(), None, request, Wait::new(self), None)
            .await
            .map(|(_, response)| response)
    }

    /// With whichever engine holds `name`, which is returned too.
    pub async fn exchange_about(
        &self,
        name: Name<'_>,
        request: &Request,
    ) -> Result<(Arc<Engine>, Response), ApiError> {
        let mut wait = Wait::new(self);
        let (engine, is_from_memory) = self.holder(name, request, &mut wait).await?;
        self.persist(engine, is_from_memory.then_some(name), request, wait, None).await
    }

    /// Goes on with an append that has been offered to the channel of the engine that is remembered to hold `name`.
    pub async fn carry_on(
        &self,
        engine: Arc<Engine>,
        name: Option<Name<'_>>,
        request: &Request,
        begun: Begun,
    ) -> Result<Response, ApiError> {
        Ok(self.persist(engine, name, request, Wait::new(self), Some(begun)).await?.1)
    }

    /// `remembered` is the name, if it is from memory that `engine` holds it.
    async fn persist(
        &self,
        mut engine: Arc<Engine>,
        mut remembered: Option<Name<'_>>,
        request: &Request,
        mut wait: Wait<'_>,
        begun: Option<Begun>,
    ) -> Result<(Arc<Engine>, Response), ApiError> {
        let number = |engine: &Engine| {
            (request.numbers > 0).then(|| engine.producers.for_requests.take(request.numbers))
        };
        let (mut numbered, mut first_outcome) = match begun {
            Some(Begun { numbered, outcome }) => (Some(numbered), outcome),
            None => (number(&engine), None),
        };
        loop {
            let attempt = numbered.as_ref().map(|it| it.attempt(wait.reached));
            let resend = request.resend_as.as_deref().filter(|_| wait.reached);
            let outcome = match first_outcome.take() {
                Some(outcome) => outcome,
                None => engine.send(resend.unwrap_or(request), attempt, &self.memory).await,
            };
            let may_have_moved = match &outcome {
                Ok(response) => response.status() == StatusCode::NOT_FOUND,
                Err(down) => !down.reached,
            };
            // Only a request that no engine has acted on may go to another.
            if let Some(name) = remembered.take_if(|_| may_have_moved && !wait.reached)
                && let Some(located) = Box::pin(self.recheck(name, request)).await
                && located.found
                && located.engine.id != engine.id
            {
                engine = located.engine;
                numbered = number(&engine);
                continue;
            }
            let tries = Tries {
                has_waited: wait.deadline.is_some(),
                may_be_done: wait.reached && (request.numbers > 0 || resend.is_some()),
            };
            let down = match outcome {
                Err(down) => down,
                Ok(response) => match tries
                    .next_after(response.status(), || refusal(&response).code)
                {
                    Next::PassOn => return Ok((engine, response)),
                    Next::TryLater => Down { cause: refusal(&response).message, reached: false },
                    Next::OutcomeUnknown => {
                        let cause = format!(
                            "{} went away, and then said: {}",
                            engine.url,
                            refusal(&response)
                        );
                        return Err(wait.give_up(cause));
                    }
                },
            };
            Box::pin(self.wait_for(&engine, down, request, &mut wait)).await?;
        }
    }

    /// Beside other engines, one that is down may take up only half of the buffer.
    async fn wait_for(
        &self,
        engine: &Engine,
        down: Down,
        request: &Request,
        wait: &mut Wait<'_>,
    ) -> Result<(), ApiError> {
        let bytes = LEAST_BYTES.max(request.body.len() as u64);
        let before = engine.waiting_bytes.fetch_add(bytes, Relaxed);
        let _waiting = Waiting(&engine.waiting_bytes, bytes);
        if before > 0
            && before + bytes > self.memory.requests.max_bytes / 2
            && self.directory.has_several_engines()
        {
            wait.reached |= down.reached;
            return Err(wait.give_up(format!(
                "too many requests are waiting for {} ({})",
                engine.url, down.cause
            )));
        }
        wait.after(engine, down, engine.until_ready()).await
    }
}
