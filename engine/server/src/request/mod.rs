//! From an HTTP request to checked input.

mod body;
mod json;
mod payload;
mod query;
mod scanner;
mod write;
mod write_fields;
mod write_usual;

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use topics_protocol::{ApiError, ConfigRequest, ErrorCode, TopicConfig, TopicType, check_name};
use topics_service::{Failure, discard};
use topics_store::{QueueError, ReadError, Store};

pub(crate) use body::JsonBody;
pub(crate) use query::Query;
pub(crate) use write::{WriteRequest, check_node};

use crate::admission::Counted;
use crate::app::App;
use crate::keys::{Grant, Scope};
use crate::reply::Reply;

/// An authenticated request to a ready engine. It is a handler's only way to the store.
pub(crate) struct Call {
    pub app: Arc<App>,
    pub store: Arc<Store>,
    pub grant: Arc<Grant>,
    pub head: Parts,
    body: Body,
    started: Instant,
    _in_flight: Counted,
}

impl FromRequest<Arc<App>> for Call {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        Call::admit(request, app, None)
    }
}

/// A call that opens a stream, and so may carry its key as `?token=`.
pub(crate) struct Streaming(pub Call);

impl FromRequest<Arc<App>> for Streaming {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        let mut query =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let token = query.find(|(name, _)| name == "token").map(|(_, token)| token.into_owned());
        Call::admit(request, app, token.as_deref()).map(Streaming)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        discard(&self.head.headers, std::mem::take(&mut self.body));
    }
}

impl Call {
    fn admit(request: Request, app: &Arc<App>, token: Option<&str>) -> Result<Self, Failure> {
        let (started, (head, body)) = (Instant::now(), request.into_parts());
        let admitted = app.keys.authenticate_or(&head.headers, token).and_then(|grant| {
            let max = app.keys.per_key(app.settings.max_inflight_per_key);
            Ok((app.ready()?.clone(), grant.requests.enter("max_inflight_per_key", max)?, grant))
        });
        match admitted {
            Ok((store, _in_flight, grant)) => {
                Ok(Call { app: app.clone(), store, grant, head, body, started, _in_flight })
            }
            Err(error) => {
                discard(&head.headers, body);
                Err(error.into())
            }
        }
    }

    /// The topic in the path, once the caller is known to have `scope` on it.
    pub async fn topic(&mut self, scope: Scope) -> Result<String, ApiError> {
        self.grant.require_scope(scope)?;
        let path = Path::<String>::from_request_parts(&mut self.head, &()).await;
        let Path(name) = path.map_err(|_| ApiError::invalid("the topic's name is not UTF-8"))?;
        check_name("topic", &name)?;
        self.grant.require_name(&name)?;
        Ok(name)
    }

    /// As [`Self::topic`]. A missing topic is reported before anything about the body.
    pub async fn existing_topic(&mut self, scope: Scope) -> Result<String, ApiError> {
        let topic = self.topic(scope).await?;
        if self.store.exists(&topic) { Ok(topic) } else { Err(self.missing(&topic)) }
    }

    /// The queue in the path, on which the caller may write.
    pub async fn queue(&mut self) -> Result<(String, Arc<TopicConfig>), ApiError> {
        let topic = self.topic(Scope::Write).await?;
        match self.store.config(&topic) {
            Some(config) if config.kind == TopicType::Queue => Ok((topic, config)),
            Some(_) => Err(QueueError::NotAQueue.into()),
            None => Err(self.missing(&topic)),
        }
    }

    pub fn read_failure(&self, topic: &str, error: ReadError) -> ApiError {
        match error {
            ReadError::TopicNotFound => self.missing(topic),
            other => other.into(),
        }
    }

    pub fn missing(&self, topic: &str) -> ApiError {
        let advice = match self.app.settings.declared_only {
            true => "; declare it with a Topic manifest",
            false => "",
        };
        ApiError::new(ErrorCode::TopicNotFound, format!("topic {topic:?} does not exist{advice}"))
    }

    pub fn query(&self, known: &'static [&'static str]) -> Result<Query, ApiError> {
        Query::parse(self.head.uri.query().unwrap_or_default(), known)
    }

    pub async fn body(&mut self) -> Result<JsonBody, ApiError> {
        body::read(&self.app, &self.head.headers, &mut self.body).await
    }

    /// Resolves a config that the caller may set.
    pub fn config(&self, topic: &str, request: ConfigRequest) -> Result<TopicConfig, ApiError> {
        self.grant.require_scope(Scope::Admin)?;
        let config = request.resolve(topic)?;
        config.dead_letter.iter().try_for_each(|name| self.grant.require_name(name))?;
        Ok(config)
    }

    pub fn reply(&self) -> Reply {
        Reply::since(self.started)
    }
}
