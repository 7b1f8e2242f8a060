//! The routes that make, read, list and delete routers.

use axum::http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use topics_protocol::{
    ApiError, ErrorCode, RouterConfig, RouterRequest, RouterState, check_router_name,
};
use topics_store::{Route, RouterError};

use crate::access::{Grant, Scope};
use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::{Call, LISTING, Listing, Parameter};

const LIST_QUERY: &[Parameter] =
    &[LISTING[0], LISTING[1], LISTING[2], Parameter::Text("source"), Parameter::Text("dest")];

pub(super) fn operations() -> Vec<Operation> {
    let path = "/v0/routers/{router}";
    vec![
        Operation::new(Method::PUT, path, put)
            .named("putRouter", "Create a router, or replace its whole config")
            .takes::<RouterRequest>()
            .gives::<RouterPut>()
            .creates(),
        Operation::new(Method::GET, path, state)
            .named("getRouter", "A router's state")
            .gives::<RouterState>(),
        Operation::new(Method::DELETE, path, delete)
            .named("deleteRouter", "Delete a router; its copies stay")
            .gives::<RouterDeleted>(),
        Operation::new(Method::GET, "/v0/routers", list)
            .named("listRouters", "Routers, by name")
            .query(LIST_QUERY)
            .gives::<RouterList>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct RouterPut {
    router: String,
    created: bool,
    #[serde(flatten)]
    config: RouterConfig,
}

#[derive(Serialize, JsonSchema)]
struct RouterDeleted {
    router: String,
    deleted: bool,
}

#[derive(Serialize, JsonSchema)]
struct RouterList {
    routers: Vec<RouterState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

pub(super) fn covers(grant: &Grant, scope: Scope, name: &str, config: &RouterConfig) -> bool {
    [name, &config.source, &config.dest].into_iter().all(|name| grant.allows(scope, name))
}

/// The router in the path, once it has dealt with what was written before this request.
async fn router_name(call: &mut Call, scope: Scope) -> Result<String, ApiError> {
    call.grant.require_somewhere(scope)?;
    let name: String = call.path().await?;
    check_router_name("router", &name)?;
    call.grant.require_other(scope, &name)?;
    call.query(&[])?;
    call.let_routers_finish([call.store.backlog_of(&name)]).await;
    Ok(name)
}

async fn put(mut call: Call) -> Outcome {
    let router = router_name(&mut call, Scope::Admin).await?;
    let request: RouterRequest = call.body().await?.parse()?;
    let backfill_above = request.backfill_above();
    let config = request.resolve()?;
    [&config.source, &config.dest]
        .into_iter()
        .try_for_each(|end| call.grant.require_other(Scope::Admin, end))?;
    let max = call.app.settings.limits.max_tag_bytes;
    if config.filter.as_ref().is_some_and(|filter| filter.lowest().len() as u64 > max) {
        let error = ApiError::invalid("filter is longer than any tag can be");
        return Err(error.with_limit("max_tag_bytes", max).into());
    }

    let mut route = Route::to(config.clone());
    route.backfill_above = backfill_above;
    route.creator = call.grant.creator.clone();
    // Copies of earlier writes are not among the source's later records.
    call.let_routers_finish([call.store.arrivals(&config.source, None)]).await;
    let put = call
        .store
        .put_router(&router, route, |old| covers(&call.grant, Scope::Admin, &router, old));
    let (created, ticket) = put.map_err(|error| match error {
        RouterError::Cycle(mut cycle) => {
            cycle.retain(|topic| call.grant.may_know(topic));
            RouterError::Cycle(cycle).into()
        }
        other => call.with_holder(other),
    })?;
    call.reply().created(created).after(ticket).await?.json(&RouterPut { router, created, config })
}

async fn state(mut call: Call) -> Outcome {
    let name = router_name(&mut call, Scope::Read).await?;
    let missing = || {
        ApiError::new(ErrorCode::RouterNotFound, format!("router {name:?} does not exist"))
            .with_detail(json!({"router": name}))
    };
    let state = call.store.router(&name).ok_or_else(missing)?;
    if !covers(&call.grant, Scope::Read, &name, &state.config) {
        return Err(RouterError::Forbidden.into());
    }
    call.reply().json(&state)
}

async fn delete(mut call: Call) -> Outcome {
    let router = router_name(&mut call, Scope::Destroy).await?;
    let (deleted, ticket) =
        call.store.delete_router(&router, |it| covers(&call.grant, Scope::Destroy, &router, it))?;
    call.reply().after(ticket).await?.json(&RouterDeleted { router, deleted })
}

async fn list(call: Call) -> Outcome {
    call.grant.require_somewhere(Scope::Read)?;
    let query = call.query(LIST_QUERY)?;
    let page = Listing::of(&query)?;
    let is = |end, topic: &str| query.text(end).is_none_or(|it| it.is_empty() || it == topic);
    let mut routers = call.store.routers(page.prefix, page.after, page.limit(), |name, config| {
        is("source", &config.source)
            && is("dest", &config.dest)
            && covers(&call.grant, Scope::Read, name, config)
    });
    let next_cursor = page.cut(&mut routers, |router| router.router.clone());
    call.reply().json(&RouterList { routers, next_cursor })
}
