//! The `topics-engine` program: it serves, or runs one command on a data directory.

use std::process::ExitCode;

use clap::Parser;
use topics_engine::{Command, Engine, Settings};

/// A durable event log over HTTP that reports every loss as a tombstone. With no command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    settings: Settings,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, settings } = Arguments::parse();
    topics_service::init_logging();
    topics_service::exit_code(match command {
        Some(command) => command.run().await,
        None => async { Engine::bind(settings).await?.run(|_| Ok(())).await }.await,
    })
}
