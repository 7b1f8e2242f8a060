//! The topics operator: turns Topics into running engines, and injects the sidecar.

mod context;
mod engine;
mod names;
mod policy;
mod settings;
mod status;
mod topic;
mod trust;
mod webhook;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::Parser;
use topics_service::Stop;

use crate::context::Context;
use crate::settings::Settings;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let settings = Settings::parse();
    topics_service::init_logging();
    topics_service::exit_code(run(settings).await)
}

async fn run(settings: Settings) -> Result<()> {
    let stop = Stop::on_signal()?;
    let client = kube::Client::try_default().await.context("cannot find the Kubernetes API")?;
    let context = Arc::new(Context::new(client, settings).await?);
    // A reconcile may be cut off at any point, since the next one starts from what it finds.
    tokio::select! {
        served = webhook::serve(context.clone(), stop) => served,
        () = engine::controller(context.clone()) => anyhow::bail!("the TopicEngine controller ended"),
        () = policy::controller(context.clone()) => anyhow::bail!("the policy controller ended"),
        () = topic::controller(context.clone()) => anyhow::bail!("the Topic controller ended"),
    }
}
