//! From an HTTP request to checked input.

mod append;
mod body;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod json;
mod listing;

mod query;

use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::HeaderValue;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use topics_protocol::ApiError;
use topics_protocol::relay::IS_NEW_HEADER;
use topics_service::{Failure, discard};
use topics_store::Creator;

pub(crate) use append::{AppendBody, Outputs, Transport, WithOutputs};
pub(crate) use body::{JsonBody, read as read_body};
pub(crate) use json::{from_value, unknown};
pub(crate) use listing::{LISTING, Listing};
pub(crate) use query::{Parameter, Query};

use crate::access::Scope;
use crate::admission::Counted;
use crate::app::App;
use crate::caller::Caller;
use crate::reply::Reply;
use crate::responses::RequestKind;

/// One request of a caller.
pub(crate) struct Call {
    caller: Caller,
    pub head: Parts,
    body: Body,
    started: Instant,
    pub in_flight: Counted,
}

impl Deref for Call {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl FromRequest<Arc<App>> for Call {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        Call::admit(request, app, None).await
    }
}

/// A call that opens a stream, and so may carry its key as `?token=`.
pub(crate) struct Streaming(pub Call);

impl FromRequest<Arc<App>> for Streaming {
    type Rejection = Response;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Response> {
        let mut query =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let token = query.find(|(name, _)| name == "token").map(|(_, token)| token.into_owned());
        let headers = request.headers().clone();
        let call = Call::admit(request, app, token.as_deref())
            .await
            .map_err(|it| it.for_stream(&headers))?;
        // A browser opens these without asking first, whatever page it is on.
        app.settings
            .allowed_origins
            .check(&call.head)
            .map_err(|error| Failure(error).into_response())?;
        Ok(Streaming(call))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        discard(&self.head.headers, std::mem::take(&mut self.body));
        if !self.in_flight.is_long_poll() {
            self.app.responses.time(
                RequestKind::of(&self.head.method, self.head.uri.path()),
                self.started.elapsed(),
            );
        }
    }
}

impl Call {
    async fn admit(request: Request, app: &Arc<App>, token: Option<&str>) -> Result<Self, Failure> {
        let started = Instant::now();
        let (head, body) = request.into_parts();
        match app
            .access
            .authenticate_patiently(&head, token)
            .await
            .and_then(|grant| Caller::admit(app, grant))
        {
            Ok((caller, in_flight)) => Ok(Call { caller, head, body, started, in_flight }),
            Err(error) => {
                discard(&head.headers, body);
                Err(error.into())
            }
        }
    }

    /// The names in the path, unchecked.
    pub async fn path<T: DeserializeOwned + Send>(&mut self) -> Result<T, ApiError> {
        let path = Path::<T>::from_request_parts(&mut self.head, &()).await;
        path.map(|path| path.0).map_err(|_| ApiError::invalid("a name in the path is not UTF-8"))
    }

    /// The topic in the path, once the caller is known to have `scope` on it.
    pub async fn topic(&mut self, scope: Scope) -> Result<String, ApiError> {
        let name: String = self.path().await?;
        self.check_topic(&name, scope).map(|()| name)
    }

    /// As [`Self::topic`]. A missing topic is reported before anything about the body.
    pub async fn existing_topic(&mut self, scope: Scope) -> Result<String, ApiError> {
        let topic = self.topic(scope).await?;
        if self.store.exists(&topic) { Ok(topic) } else { Err(self.missing(&topic)) }
    }

    /// A header that is absent, or else has to be a `T`.
    pub fn header<T: FromStr>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let parse = |value: &HeaderValue| value.to_str().ok()?.parse().ok();
        let invalid = || ApiError::invalid(format!("the header {name} cannot be read"));
        self.head.headers.get(name).map(|value| parse(value).ok_or_else(invalid)).transpose()
    }

    /// The caller, as the maker of what a `PUT` names.
    pub fn creator(&self) -> Result<Creator, ApiError> {
        let mut creator = self.grant.creator.clone();
        creator.knows_it_is_new = self.header(IS_NEW_HEADER)?.unwrap_or(false);
        Ok(creator)
    }

    pub fn query(&self, known: &[Parameter]) -> Result<Query, ApiError> {
        Query::parse(self.head.uri.query().unwrap_or_default(), known)
    }

    pub async fn body(&mut self) -> Result<JsonBody, ApiError> {
        body::read((&self.caller.app, &self.caller.grant), &self.head.headers, &mut self.body).await
    }

    /// Outside the budget, so that no app can keep the operator from taking a grant back.
    pub async fn uncounted_body(&mut self) -> Result<JsonBody, ApiError> {
        let max = self.app.settings.limits.max_body_bytes as usize;
        let bytes = axum::body::to_bytes(std::mem::take(&mut self.body), max).await;
        bytes
            .map(JsonBody::uncounted)
            .map_err(|error| ApiError::invalid(format!("the body: {error}")))
    }

    pub fn reply(&self) -> Reply {
        Reply::since(self.started)
    }
}
