//! The operator's route, and the one by which a sidecar finds an engine.

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::block_in_place;
use topics_protocol::policy::{Directory, Policy};
use topics_protocol::{ApiError, ErrorCode};

use crate::access::{Grant, PolicyFile};
use crate::app::App;
use crate::caller::Caller;
use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::{Call, Parameter};

const DIRECTORY_QUERY: &[Parameter] = &[Parameter::Text("topic"), Parameter::Text("router")];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::PUT, "/v0/policy", put)
            .named("putPolicy", "For the operator: replace the grants, signing keys and directory")
            .takes::<Policy>()
            .gives::<PolicyState>(),
        Operation::new(Method::GET, "/v0/policy", state)
            .named("getPolicy", "For the operator: which policy is stored")
            .gives::<PolicyState>(),
        Operation::new(Method::DELETE, "/v0/policy", withdraw)
            .named("deletePolicy", "For the operator: serve no pod until the next policy")
            .gives::<PolicyState>(),
        Operation::new(Method::GET, "/v0/directory", directory)
            .named("directory", "For sidecars: the engines, and which one holds a name")
            .query(DIRECTORY_QUERY)
            .gives::<Directory>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct PolicyState {
    /// The SHA-256 of its JSON, in hexadecimal.
    digest: Option<String>,
    store: String,
}

pub(super) fn operator_only<'a>(app: &'a App, grant: &Grant) -> Result<&'a PolicyFile, ApiError> {
    let file = app.access.policy.as_ref().filter(|_| grant.is_operator());
    file.ok_or_else(|| {
        ApiError::new(ErrorCode::Forbidden, "this route needs the operator's client certificate")
    })
}

fn file(caller: &Caller) -> Result<&PolicyFile, ApiError> {
    operator_only(&caller.app, &caller.grant)
}

async fn withdraw(call: Call) -> Outcome {
    let file = file(&call)?;
    block_in_place(|| file.withdraw())
        .map_err(|error| ApiError::new(ErrorCode::Internal, error.to_string()))?;
    state(call).await
}

async fn put(mut call: Call) -> Outcome {
    file(&call).and(call.query(&[]))?;
    let policy = call.uncounted_body().await?.parse()?;
    block_in_place(|| file(&call)?.replace(policy))?;
    state(call).await
}

async fn state(call: Call) -> Outcome {
    let file = file(&call)?;
    call.query(&[])?;
    call.reply().json(&PolicyState {
        digest: block_in_place(|| file.digest()),
        store: format!("{:016x}", call.store.id()),
    })
}

/// It tells no more than the choice between 403 and 404 does, so there is no way to list names.
async fn directory(call: Call) -> Outcome {
    let query = call.query(DIRECTORY_QUERY)?;
    let topic = query.text("topic");
    let router = query.text("router");
    let mut directory = Directory::default();
    if let Some(policy) = call.app.access.policy.as_ref().map(PolicyFile::current) {
        // Another namespace's open prefix must not hide the caller's own.
        let is_declared = |name| policy.engines.values().any(|it| it.topics.contains_key(name));
        let name = topic.or(router).filter(|name| call.grant.is_local() || is_declared(*name));
        let holder = name.and_then(|name| policy.holder(name));
        directory.found = holder.is_some();
        directory.engine = holder.unwrap_or(&policy.engine).into();
        directory.engines =
            policy.engines.iter().map(|(name, it)| (name.clone(), it.url.clone())).collect();
    } else {
        let may_know = |name: &&str| call.grant.may_know(name);
        directory.found = topic.filter(may_know).is_some_and(|name| call.store.exists(name))
            || router.filter(may_know).is_some_and(|name| call.store.router(name).is_some());
    }
    call.reply().json(&directory)
}
