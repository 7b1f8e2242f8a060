//! Asking the engines where a name is.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;
use topics_protocol::{ApiError, policy};

use super::{Located, Name, Place, garbled};
use crate::Sidecar;
use crate::engine::{Down, Engine, refusal, whole};
use crate::exchange::Wait;
use crate::request::Request;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

enum Unanswered {
    Down(Arc<Engine>, Down),
    Refused(ApiError),
}

impl From<ApiError> for Unanswered {
    fn from(error: ApiError) -> Self {
        Unanswered::Refused(error)
    }
}

impl Sidecar {
    /// The engine for a request about `name`, and whether that is only from memory.
    pub async fn holder(
        &self,
        name: Name<'_>,
        request: &Request,
        wait: &mut Wait<'_>,
    ) -> Result<(Arc<Engine>, bool), ApiError> {
        Ok(match self.directory.remembered(name) {
            Some((engine, false)) => (engine, true),
            Some((engine, true)) => {
                (Box::pin(self.recheck(name, request)).await.map_or(engine, |it| it.engine), false)
            }
            None => (Box::pin(self.look_up(Some(name), request, wait)).await?.engine, false),
        })
    }

    /// For what will last: it asks again, and goes by memory only if that fails.
    pub async fn locate(&self, name: Name<'_>, request: &Request) -> Result<Arc<Engine>, ApiError> {
        match self.holder(name, request, &mut Wait::new(self)).await? {
            (engine, true) => Ok(self.recheck(name, request).await.map_or(engine, |it| it.engine)),
            (engine, false) => Ok(engine),
        }
    }

    /// Some engine that is up.
    pub async fn any_engine(&self, request: &Request) -> Result<Arc<Engine>, ApiError> {
        Ok(self.look_up(None, request, &mut Wait::new(self)).await?.engine)
    }

    /// Waits while the answer depends on an engine that is down.
    pub async fn look_up(
        &self,
        name: Option<Name<'_>>,
        request: &Request,
        wait: &mut Wait<'_>,
    ) -> Result<Located, ApiError> {
        if let Some(engine) = self.directory.sole() {
            return Ok(Located { engine: engine.clone(), found: true });
        }
        let mut question = question(name, request)?;
        loop {
            // A later namespace's topic of the same name would be another log.
            match self.search(name, &question, self.directory.in_cluster && name.is_some()).await {
                Ok(located) => return Ok(located),
                Err(Unanswered::Refused(error)) => return Err(error),
                Err(Unanswered::Down(door, down)) => {
                    let ready = async { tokio::join!(sleep(ASK_AGAIN_AFTER), door.until_ready()) };
                    wait.after(&door, down, ready).await.map_err(|mut error| {
                        if self.directory.in_cluster {
                            error.message += "; a namespace has no engine until it has a Topic";
                        }
                        error
                    })?;
                    // The next connection may reach an engine that knows more.
                    question.set("connection", "close");
                }
            }
        }
    }

    /// One try, which fails if any place that comes first is silent.
    pub async fn recheck(&self, name: Name<'_>, request: &Request) -> Option<Located> {
        if self.directory.sole().is_some() {
            return None;
        }
        self.search(Some(name), &question(Some(name), request).ok()?, true).await.ok()
    }

    /// Every engine of every place, as they are now.
    pub async fn all_engines(&self, request: &Request) -> Result<Vec<Arc<Engine>>, ApiError> {
        for place in self.directory.places.iter().filter(|_| self.directory.in_cluster) {
            let response = self.exchange(&place.door, &question(None, request)?).await?;
            place.learn(read(&place.door, &response)?)?;
        }
        Ok(self.directory.engines())
    }

    pub async fn engine_by_id(
        &self,
        id: &str,
        request: &Request,
    ) -> Result<Option<Arc<Engine>>, ApiError> {
        let among = |engines: Vec<Arc<Engine>>| engines.into_iter().find(|engine| engine.id == id);
        match among(self.directory.engines()) {
            None => self.all_engines(request).await.map(among),
            known => Ok(known),
        }
    }

    async fn search(
        &self,
        name: Option<Name<'_>>,
        question: &Request,
        in_strict_order: bool,
    ) -> Result<Located, Unanswered> {
        let mut fallback = None;
        let mut silent = None;
        for (at, place) in self.directory.places.iter().enumerate() {
            match self.ask_place(place, question, name.is_some()).await {
                Ok(located) if located.found || name.is_none() => {
                    if let Some(Name::Topic(topic)) = name {
                        self.directory.remember(topic, &located.engine, at == 0);
                    }
                    return Ok(located);
                }
                Ok(located) => fallback = fallback.or(Some(Ok(located))),
                Err(down @ Unanswered::Down(..)) if in_strict_order => {
                    return Err(down);
                }
                Err(down @ Unanswered::Down(..)) => silent = silent.or(Some(Err(down))),
                Err(refused) => return Err(refused),
            }
        }
        if let (None, Some(Name::Topic(topic))) = (&silent, name) {
            self.directory.forget(topic);
        }
        silent.or(fallback).unwrap_or_else(|| Err(ApiError::invalid("there is no engine").into()))
    }

    async fn ask_place(
        &self,
        place: &Place,
        question: &Request,
        has_name: bool,
    ) -> Result<Located, Unanswered> {
        let located = place.learn(self.ask(&place.door, question).await?)?;
        if located.found || !has_name {
            return Ok(located);
        }
        // The engine that answered may have been down when the topic was declared on another.
        let mut others = Vec::from_iter(place.engines.lock().values().cloned());
        others.retain(|engine| engine.id != located.engine.id);
        let answers = join_all(others.iter().map(|engine| self.ask(engine, question))).await;
        match answers.into_iter().flatten().find(|told| told.found) {
            Some(told) => Ok(place.learn(told)?),
            None => Ok(located),
        }
    }

    async fn ask(
        &self,
        engine: &Arc<Engine>,
        question: &Request,
    ) -> Result<policy::Directory, Unanswered> {
        match engine.send_briefly(question, &self.memory).await {
            Ok(response) => Ok(read(engine, &response)?),
            Err(down) => Err(Unanswered::Down(engine.clone(), Down { reached: false, ..down })),
        }
    }
}

fn question(name: Option<Name<'_>>, request: &Request) -> Result<Request, ApiError> {
    request.beside(&match name {
        None => "/v0/directory".into(),
        Some(Name::Topic(topic)) => format!("/v0/directory?topic={topic}"),
        Some(Name::Router(router)) => {
            format!("/v0/directory?router={}", router.replace('>', "%3E"))
        }
    })
}

fn read(
    engine: &Engine,
    response: &axum::response::Response,
) -> Result<policy::Directory, ApiError> {
    if !response.status().is_success() {
        return Err(refusal(response));
    }
    serde_json::from_slice(whole(response)).map_err(|error| garbled(engine, error))
}
