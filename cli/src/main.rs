//! `kubectl topics`.

mod apply;
mod dev;
mod manifests;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Work with topics, a durable event log for Kubernetes.
#[derive(Parser)]
#[command(name = "kubectl-topics", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an engine on this machine, with the Topics in some manifests and no cluster
    Dev(dev::Arguments),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Command::Dev(arguments) = Arguments::parse().command;
    topics_service::init_logging();
    topics_service::exit_code(dev::run(arguments).await)
}
