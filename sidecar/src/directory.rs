//! Which engine holds a name. In a cluster, any engine of a namespace knows that for all of them.
//! Outside one, each engine knows only its own topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topics_protocol::client::pool;
use topics_protocol::{ApiError, ErrorCode, policy};
use topics_service::{follow, tls};

use crate::Sidecar;
use crate::engine::{Access, Down, Engine, follow_key, refusal, whole};
use crate::exchange::Wait;
use crate::request::Request;
use crate::settings::{Settings, base_url};

const REMEMBERED_TOPICS: usize = 4096;
const ASK_TIMEOUT: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// A valid name, which therefore needs no escapes but for `>`.
#[derive(Clone, Copy)]
pub enum Name<'a> {
    Topic(&'a str),
    Router(&'a str),
}

/// A namespace, or an engine outside a cluster.
struct Place {
    door: Arc<Engine>,
    /// A namespace's engines, as last told.
    engines: Mutex<BTreeMap<String, Arc<Engine>>>,
}

pub struct Directory {
    places: Vec<Place>,
    in_cluster: bool,
    topics: Cache<String, Arc<Engine>>,
}

pub struct Located {
    /// The holder, or else the engine that is to say that there is none, or to create the topic.
    pub engine: Arc<Engine>,
    pub found: bool,
}

enum Unanswered {
    Down(Arc<Engine>, Down),
    Refused(ApiError),
}

impl From<ApiError> for Unanswered {
    fn from(error: ApiError) -> Self {
        Unanswered::Refused(error)
    }
}

impl Directory {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let pool = match &settings.ca_file {
            Some(path) => {
                follow(vec![path.clone()], |files| tls::client(Some(&files[0]), None).map(pool))?
            }
            None => watch::channel(pool(tls::client(None, None)?)).1,
        };
        let engines = settings.engine.iter().map(|url| (url, settings.key_file.as_ref()));
        let namespaces = settings.namespace.iter().map(|(url, token)| (url, Some(token)));
        let mut places = Vec::new();
        for (url, key_file) in engines.chain(namespaces) {
            ensure!(
                url.scheme_str() == Some("http") || settings.ca_file.is_some(),
                "{url} needs --ca-file"
            );
            let access =
                Access { pool: pool.clone(), key: key_file.cloned().map(follow_key).transpose()? };
            let door = Engine::new(places.len().to_string(), url.clone(), access)?;
            places.push(Place { door, engines: Mutex::default() });
        }
        Ok(Directory {
            places,
            in_cluster: settings.engine.is_empty(),
            topics: Cache::new(REMEMBERED_TOPICS),
        })
    }

    /// The engine, if there can be no other.
    pub fn sole(&self) -> Option<&Arc<Engine>> {
        Some(&self.places[0].door).filter(|_| self.places.len() == 1 && !self.in_cluster)
    }

    /// For requests that any engine can answer. In a cluster, each may reach another.
    pub fn doors(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.places.iter().map(|place| &place.door)
    }

    pub fn remembered(&self, name: Name<'_>) -> Option<Arc<Engine>> {
        match name {
            Name::Topic(topic) => self.topics.get(topic),
            Name::Router(_) => None,
        }
    }

    pub fn forget(&self, topic: &str) {
        self.topics.remove(topic);
    }

    /// In the order in which names are looked for.
    fn engines(&self) -> Vec<Arc<Engine>> {
        match self.in_cluster {
            true => self
                .places
                .iter()
                .flat_map(|it| Vec::from_iter(it.engines.lock().values().cloned()))
                .collect(),
            false => self.doors().cloned().collect(),
        }
    }
}

impl Place {
    /// Takes in what one of its engines has said.
    fn learn(&self, told: policy::Directory) -> Result<Located, ApiError> {
        let mut engines = self.engines.lock();
        for (name, url) in told.engines.iter().filter(|(name, _)| !name.is_empty()) {
            let url = base_url(url).map_err(|error| garbled(&self.door, error))?;
            if engines.get(name).is_none_or(|known| known.url != url) {
                let id = format!("{}.{name}", self.door.id);
                engines.insert(name.clone(), Engine::new(id, url, self.door.access.clone())?);
            }
        }
        engines.retain(|name, _| told.engines.contains_key(name));
        Ok(Located {
            engine: engines.get(&told.engine).unwrap_or(&self.door).clone(),
            found: told.found,
        })
    }
}

fn garbled(engine: &Engine, error: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        ErrorCode::Internal,
        format!("the directory at {} cannot be read: {error}", engine.url),
    )
}

impl Sidecar {
    /// For what will last: it asks again, and goes by memory only if that fails.
    pub async fn locate(&self, name: Name<'_>, request: &Request) -> Result<Arc<Engine>, ApiError> {
        match self.directory.remembered(name) {
            Some(engine) => Ok(self.moved(name, &engine, request).await.unwrap_or(engine)),
            None => Ok(self.look_up(Some(name), request, &mut Wait::new(self)).await?.engine),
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
            match self.search(name, &question).await {
                Ok(located) => return Ok(located),
                Err(Unanswered::Refused(error)) => return Err(error),
                Err(Unanswered::Down(door, down)) => {
                    let ready = async { tokio::join!(sleep(ASK_AGAIN_AFTER), door.until_ready()) };
                    wait.after(&door, down, ready).await?;
                    // The next connection may reach an engine that knows more.
                    question.set("connection", "close");
                }
            }
        }
    }

    /// The engine that now holds `name`, if one other than `before` is known to. It does not wait.
    pub async fn moved(
        &self,
        name: Name<'_>,
        before: &Arc<Engine>,
        request: &Request,
    ) -> Option<Arc<Engine>> {
        if self.directory.sole().is_some() {
            return None;
        }
        let located = self.search(Some(name), &question(Some(name), request).ok()?).await.ok()?;
        Some(located.engine).filter(|engine| located.found && engine.id != before.id)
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
    ) -> Result<Located, Unanswered> {
        let (mut fallback, mut silent) = (None, None);
        for place in &self.directory.places {
            match self.ask_place(place, question, name.is_some()).await {
                Ok(located) if located.found || name.is_none() => {
                    if let Some(Name::Topic(topic)) = name {
                        self.directory.topics.insert(topic.to_owned(), located.engine.clone());
                    }
                    return Ok(located);
                }
                Ok(located) => fallback = fallback.or(Some(Ok(located))),
                // A later namespace's topic of the same name would be another log.
                Err(down @ Unanswered::Down(..)) if self.directory.in_cluster && name.is_some() => {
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
        let late =
            |_| Err(Down { cause: format!("no reply within {ASK_TIMEOUT:?}"), reached: false });
        match timeout(ASK_TIMEOUT, engine.send(question, None, &self.replies))
            .await
            .unwrap_or_else(late)
        {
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
