//! Sends a request until an engine answers it, or the wait limit passes.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use tokio::time::{Instant, timeout_at};
use topics_protocol::{ApiError, ErrorCode};

use crate::Sidecar;
use crate::directory::Name;
use crate::engine::{Down, Engine};
use crate::request::Request;

/// One request's wait. It begins at the first failure, so a long-poll has all of it.
pub struct Wait<'a> {
    sidecar: &'a Sidecar,
    deadline: Option<Instant>,
    reached: bool,
}

impl<'a> Wait<'a> {
    pub fn new(sidecar: &'a Sidecar) -> Self {
        Wait { sidecar, deadline: None, reached: false }
    }

    /// Returns when another try is due: once `ready` resolves.
    pub async fn after(
        &mut self,
        engine: &Engine,
        down: Down,
        ready: impl Future,
    ) -> Result<(), ApiError> {
        let Sidecar { wait, metrics, stop, .. } = self.sidecar;
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + *wait);
        self.reached |= down.reached;
        metrics.retries.inc();
        tokio::select! {
            Ok(_) = timeout_at(deadline, ready), if Instant::now() < deadline => return Ok(()),
            () = tokio::time::sleep_until(deadline) => {}
            // The app's containers have ended by now, so nobody is left to wait.
            () = stop.requested() => {}
        }
        metrics.unavailable.inc();
        let outcome = match self.reached {
            true => "it may have got the request, so retry a write with the same idempotency key",
            false => "the request was not carried out",
        };
        let message =
            format!("{} did not answer within {wait:?} ({}); {outcome}", engine.url, down.cause);
        tracing::warn!(?message, "giving up on a request");
        Err(ApiError::new(ErrorCode::EngineUnavailable, message))
    }
}

impl Sidecar {
    pub async fn exchange(
        &self,
        engine: &Arc<Engine>,
        request: &Request,
    ) -> Result<Response, ApiError> {
        self.persist(engine.clone(), None, request, Wait::new(self))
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
        let (engine, name) = match self.directory.remembered(name) {
            Some(engine) => (engine, Some(name)),
            None => (self.look_up(Some(name), request, &mut wait).await?.engine, None),
        };
        self.persist(engine, name, request, wait).await
    }

    /// `remembered` is the name, if it is from memory that `engine` holds it.
    async fn persist(
        &self,
        mut engine: Arc<Engine>,
        mut remembered: Option<Name<'_>>,
        request: &Request,
        mut wait: Wait<'_>,
    ) -> Result<(Arc<Engine>, Response), ApiError> {
        let mut numbered = request.is_append.then(|| engine.producer.next());
        loop {
            let attempt = numbered.as_ref().map(|it| it.attempt(wait.reached));
            let outcome = engine.send(request, attempt, &self.replies).await;
            let may_have_moved = match &outcome {
                Ok(response) => response.status() == StatusCode::NOT_FOUND,
                Err(down) => !down.reached,
            };
            // Only a request that no engine has acted on may go to another.
            if let Some(name) = remembered.take_if(|_| may_have_moved && !wait.reached)
                && let Some(holder) = self.moved(name, &engine, request).await
            {
                numbered = request.is_append.then(|| holder.producer.next());
                engine = holder;
                continue;
            }
            match outcome {
                Ok(response) => return Ok((engine, response)),
                Err(down) => wait.after(&engine, down, engine.until_ready()).await?,
            }
        }
    }
}
