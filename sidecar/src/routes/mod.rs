//! From an app's request to the engine or engines that it concerns. Whatever the sidecar cannot
//! place goes to any engine, so that errors are the engine's own.

mod lists;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use topics_protocol::relay::{MAX_OUTPUTS, THROUGH_HEADER};
use topics_protocol::{ApiError, ErrorCode, check_name, check_router_name};
use topics_service::{Failure, json_response};

use crate::append::{PlainAppend, Reply};
use crate::directory::Name;
use crate::engine::{Engine, whole};
use crate::exchange::Wait;
use crate::request::Request;
use crate::{Sidecar, socket, streams};

type Outcome = Result<Response, ApiError>;

pub fn router(sidecar: Arc<Sidecar>) -> Router {
    Router::new().fallback(handle).with_state(sidecar)
}

async fn handle(State(sidecar): State<Arc<Sidecar>>, request: axum::extract::Request) -> Response {
    let (head, body) = request.into_parts();
    // Only a GET can be a stream.
    let headers = if head.method == Method::GET { head.headers.clone() } else { HeaderMap::new() };
    let outcome = match (head.uri.path(), &head.method) {
        ("/v0/ws", &Method::GET | &Method::CONNECT) => Box::pin(socket::open(sidecar, head)).await,
        // A preflight has no key to ask the directory with.
        ("/healthz" | "/readyz" | "/v0/health" | "/v0/ready", _) | (_, &Method::OPTIONS) => {
            Box::pin(probe(&sidecar, Request::of(head))).await
        }
        _ => async { route(&sidecar, Request::read(&sidecar, head, body).await?).await }.await,
    };
    outcome.unwrap_or_else(|error| Failure(error).for_stream(&headers))
}

// The rare ways are boxed, so that an append does not carry their state.
async fn route(sidecar: &Arc<Sidecar>, request: Request) -> Outcome {
    let method = request.method.clone();
    let path = request.path.clone();
    let segments = Vec::from_iter(path.path().splitn(5, '/').skip(1));
    let name = percent_decode_str(segments.get(2).unwrap_or(&"")).decode_utf8_lossy();
    match (&segments[..], method) {
        (["v0", "topics", _, rest @ ..], _) if check_name("topic", &name).is_ok() => {
            topic(sidecar, &name, rest.first().copied(), request).await
        }
        _ if let Some(engine) =
            sidecar.directory.sole().filter(|_| segments.get(1) != Some(&"watch")) =>
        {
            Box::pin(sidecar.exchange(engine, &request)).await
        }
        (["v0", field @ ("topics" | "routers")], Method::GET) => {
            Box::pin(lists::list(sidecar, field, request)).await
        }
        (["v0", "metrics"], Method::GET) => Box::pin(lists::metrics(sidecar, request)).await,
        (["v0", "routers", _], _) if check_router_name("router", &name).is_ok() => {
            Box::pin(named_router(sidecar, &name, request)).await
        }
        (["v0", "watch"], Method::POST) => Box::pin(watch::create(sidecar, request)).await,
        (["v0", "watch", _], Method::GET | Method::HEAD) => {
            Box::pin(watch::open(sidecar, &name, request)).await
        }
        _ => Box::pin(anywhere(sidecar, &request)).await,
    }
}

async fn anywhere(sidecar: &Sidecar, request: &Request) -> Outcome {
    sidecar.exchange(&sidecar.any_engine(request).await?, request).await
}

/// Whether some engine answers now, so it does not wait.
async fn probe(sidecar: &Sidecar, request: Request) -> Outcome {
    let mut causes = Vec::new();
    for door in sidecar.directory.doors() {
        match door.send_briefly(&request, &sidecar.memory).await {
            Ok(response) => return Ok(response),
            Err(down) => causes.push(format!("{} does not answer ({})", door.url, down.cause)),
        }
    }
    Err(ApiError::new(ErrorCode::EngineUnavailable, causes.join("; ")))
}

async fn topic(
    sidecar: &Arc<Sidecar>,
    topic: &str,
    action: Option<&str>,
    mut request: Request,
) -> Outcome {
    let name = Name::Topic(topic);
    match (&request.method, action) {
        (&Method::POST, None) => {
            if let Some((engine, append)) =
                sidecar.directory.known(topic).zip(PlainAppend::of(&request))
            {
                return match sidecar.append(&engine, &append).await {
                    Reply::Json(json) => Ok(json_response(StatusCode::OK, json)),
                    Reply::Other(outcome) => outcome,
                };
            }
            request.numbers = 1;
        }
        (&Method::POST, Some(action))
            if (action == "ack" || action.ends_with("/commit")) && request.may_have_outputs() =>
        {
            request.numbers = MAX_OUTPUTS;
            if sidecar.directory.engines_are_strangers() {
                let engine = Box::pin(sidecar.locate(name, &request)).await?;
                return Box::pin(step(sidecar, &engine, &request)).await;
            }
        }
        (&Method::POST, Some("delete")) => return Box::pin(delete(sidecar, name, request)).await,
        (&Method::POST, Some("claim")) => return Box::pin(sidecar.claim(topic, request)).await,
        (&Method::POST, Some("drain")) => return Box::pin(sidecar.drain(topic, request)).await,
        (&Method::GET, Some("watch")) => {
            return Box::pin(streams::of_topic(sidecar, name, request)).await;
        }
        (&Method::GET, Some("work")) => {
            return Box::pin(streams::of_work(sidecar, topic, request)).await;
        }
        (&Method::DELETE, None) => return Box::pin(delete_topic(sidecar, name, request)).await,
        (&Method::PUT, _) if sidecar.directory.engines_are_strangers() => {
            let engine = Box::pin(sidecar.locate(name, &request)).await?;
            return Box::pin(put(sidecar, &engine, &request)).await;
        }
        _ => {}
    }
    Ok(sidecar.exchange_about(name, &request).await?.1)
}

/// Pins the head first, so that a second try cannot take records written since the first.
async fn delete(sidecar: &Sidecar, name: Name<'_>, mut request: Request) -> Outcome {
    // Deleting nothing gives the head even to a caller that may not read.
    let mut nothing = request.with_json(&json!({"before_seq": 0}));
    nothing.path = request.beside(request.path.path())?.path;
    nothing.set("content-type", "application/json");
    let (engine, response) = sidecar.exchange_about(name, &nothing).await?;
    let reply: Value = serde_json::from_slice(whole(&response)).unwrap_or_default();
    let Some(head) = reply["head_seq"].as_u64() else { return Ok(response) };
    request.set(THROUGH_HEADER, head);
    sidecar.exchange(&engine, &request).await
}

/// A second try must not take records that have since gone into a new topic of the name.
async fn delete_topic(sidecar: &Sidecar, name: Name<'_>, mut request: Request) -> Outcome {
    let erase = request.query("erase").map(|it| format!("&erase={it}")).unwrap_or_default();
    let if_empty = request.beside(&format!("{}?if_empty=true{erase}", request.path.path()))?;
    request.resend_as = Some(Box::new(Request { path: if_empty.path, ..request.clone() }));
    let (_, response) = sidecar.exchange_about(name, &request).await?;
    if let Name::Topic(topic) = name {
        sidecar.directory.forget(topic);
    }
    Ok(response)
}

async fn put(sidecar: &Sidecar, engine: &Arc<Engine>, request: &Request) -> Outcome {
    let body =
        request.json().filter(|_| sidecar.directory.engines_are_strangers()).unwrap_or_default();
    for field in ["source", "dest", "dead_letter"] {
        check_same_engine(sidecar, engine, (field, &body[field]), request).await?;
    }
    sidecar.exchange(engine, request).await
}

/// An ack or a commit with `append`.
async fn step(sidecar: &Sidecar, engine: &Arc<Engine>, request: &Request) -> Outcome {
    let body = request.json().unwrap_or_default();
    for output in body["append"].as_array().into_iter().flatten().take(MAX_OUTPUTS as usize) {
        check_same_engine(sidecar, engine, ("topic", &output["topic"]), request).await?;
    }
    sidecar.exchange(engine, request).await
}

/// Refuses to have an engine make a second topic of a name that another engine holds.
async fn check_same_engine(
    sidecar: &Sidecar,
    engine: &Engine,
    (field, name): (&str, &Value),
    request: &Request,
) -> Result<(), ApiError> {
    let Some(other) = name.as_str().filter(|it| check_name(field, it).is_ok()) else {
        return Ok(());
    };
    let located =
        sidecar.look_up(Some(Name::Topic(other)), request, &mut Wait::new(sidecar)).await?;
    if located.found && located.engine.id != engine.id {
        let there = &located.engine.url;
        let here = &engine.url;
        return Err(ApiError::invalid(format!(
            "{field} {other:?} is on {there}, and records cannot go there from {here}"
        )));
    }
    Ok(())
}

/// A new router goes where its source is.
async fn named_router(sidecar: &Sidecar, name: &str, request: Request) -> Outcome {
    let located =
        sidecar.look_up(Some(Name::Router(name)), &request, &mut Wait::new(sidecar)).await?;
    let body = request.json().filter(|_| !located.found).unwrap_or_default();
    match body["source"].as_str().filter(|source| check_name("topic", source).is_ok()) {
        Some(source) => {
            put(sidecar, &sidecar.locate(Name::Topic(source), &request).await?, &request).await
        }
        None => put(sidecar, &located.engine, &request).await,
    }
}

/// A reply that is to be merged with others. An error is what the engine refused with.
fn parsed(response: &Response) -> Result<Value, ApiError> {
    if !response.status().is_success() {
        return Err(crate::engine::refusal(response));
    }
    serde_json::from_slice(whole(response)).map_err(|_| no_room())
}

fn no_room() -> ApiError {
    ApiError::new(ErrorCode::Throttled, "the sidecar has no room to merge the engines' replies")
}

/// `response` with another body.
fn replaced(response: Response, body: impl ToString) -> Response {
    let (mut head, _) = response.into_parts();
    head.extensions.clear();
    Response::from_parts(head, body.to_string().into())
}
