//! Which engine holds a name. In a cluster, any engine of a namespace knows that for all of them.
//! Outside one, each engine knows only its own topics.

mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::watch;
use topics_protocol::{ApiError, ErrorCode, policy};
use topics_service::{follow, tls};

use crate::engine::{Access, Engine, follow_key};
use crate::pools::Pools;
use crate::settings::{Settings, base_url};

const REMEMBERED_TOPICS: usize = 4096;
/// A topic in any place but the first can be hidden by a new one, and its engine would not know.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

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
    pub in_cluster: bool,
    /// Each with the time to ask again, if there is one.
    topics: Cache<String, (Arc<Engine>, Option<Instant>)>,
}

pub struct Located {
    /// The holder, or else the engine that is to say that there is none, or to create the topic.
    pub engine: Arc<Engine>,
    pub found: bool,
}

impl Directory {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let pool = match &settings.ca_file {
            Some(path) => follow(vec![path.clone()], |files| {
                tls::client(Some(&files[0]), None).map(Pools::new)
            })?,
            None => watch::channel(Pools::new(tls::client(None, None)?)).1,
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

    /// Outside a cluster, an engine would make a topic that another one holds.
    pub fn engines_are_strangers(&self) -> bool {
        !self.in_cluster && self.places.len() > 1
    }

    pub fn has_several_engines(&self) -> bool {
        self.engines().len() > 1
    }

    /// The engine for a topic, if there is no need to ask.
    pub fn known(&self, topic: &str) -> Option<Arc<Engine>> {
        self.sole().cloned().or_else(|| {
            let (engine, recheck_at) = self.topics.get(topic)?;
            recheck_at.is_none_or(|at| at > Instant::now()).then_some(engine)
        })
    }

    /// The engine, and whether this caller is the one to ask again.
    fn remembered(&self, name: Name<'_>) -> Option<(Arc<Engine>, bool)> {
        let Name::Topic(topic) = name else { return None };
        let (engine, recheck_at) = self.topics.get(topic)?;
        let is_due = recheck_at.is_some_and(|at| at <= Instant::now());
        if is_due {
            self.remember(topic, &engine, false);
        }
        Some((engine, is_due))
    }

    fn remember(&self, topic: &str, engine: &Arc<Engine>, is_first: bool) {
        let recheck_at = (!is_first).then(|| Instant::now() + RECHECK_AFTER);
        self.topics.insert(topic.to_owned(), (engine.clone(), recheck_at));
    }

    pub fn forget(&self, topic: &str) {
        self.topics.remove(topic);
    }

    /// In the order in which names are looked for.
    fn engines(&self) -> Vec<Arc<Engine>> {
        if self.in_cluster {
            self.places
                .iter()
                .flat_map(|it| Vec::from_iter(it.engines.lock().values().cloned()))
                .collect()
        } else {
            self.doors().cloned().collect()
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
