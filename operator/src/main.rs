//! The topics operator: turns Topics into running engines, and injects the sidecar.

mod context;
mod controller;
mod engine;
mod leader;
mod metrics;
mod names;
mod owned;
mod policy;
mod retention;
mod seen;
mod self_test;
mod settings;
mod status;
mod topic;
mod trust;
mod webhook;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::Parser;
use futures::future::join_all;
use kube::client::ClientBuilder;
use topics_service::{Stop, bind, serve};
use tower::timeout::TimeoutLayer;

use crate::context::Context;
use crate::self_test::SelfTest;
use crate::settings::Settings;

/// For the start of a reply, retries included. kube sets no bound, and an object's next reconcile waits for this one.
const API_TIMEOUT: Duration = Duration::from_secs(30);

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    topics_service::init_logging();
    topics_service::exit_code(match std::env::args().nth(1).as_deref() {
        Some("self-test") => SelfTest::parse_from(std::env::args().skip(1)).run().await,
        _ => run(Settings::parse()).await,
    })
}

/// Every replica serves the webhooks.
async fn run(settings: Settings) -> Result<()> {
    let stop = Stop::on_signal()?;
    let config = kube::Config::infer().await.context("cannot find the Kubernetes API")?;
    let client =
        ClientBuilder::try_from(config)?.with_layer(&TimeoutLayer::new(API_TIMEOUT)).build();
    let context = Arc::new(Context::new(client, settings).await?);
    let listener = bind("::", context.settings.metrics_port).await?;
    tokio::spawn(serve(listener, metrics::router(context.clone()), stop.clone()));
    let leading = leader::lead(&context, &stop, || control(&context));
    tokio::select! {
        ended = async { tokio::try_join!(webhook::serve(context.clone(), stop.clone()), leading) } => ended.map(drop),
        never = trust::follow(&context) => match never {},
        () = retention::follow(&context) => bail!("the watch on RetentionPolicies ended"),
    }
}

/// The leader's work. It may be cut off at any point, since each reconcile starts from what it finds.
async fn control(context: &Arc<Context>) {
    context.policies.forget();
    let _term = metrics::Term(&context.caches);
    let in_scope = async |scope| {
        tokio::select! {
            () = engine::controller(context.clone(), scope) => {}
            () = policy::controller(context.clone(), scope) => {}
            () = topic::controller(context.clone(), scope) => {}
        }
    };
    tokio::select! {
        _ = join_all(context.scopes().into_iter().map(in_scope)) => {}
        () = retention::controller(context.clone()) => {}
        never = policy::signing_keys::follow(context) => match never {},
        never = trust::maintain(context) => match never {},
    }
}
