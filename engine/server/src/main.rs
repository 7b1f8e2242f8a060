use std::process::ExitCode;

use clap::Parser;
use topics_engine::{Engine, Settings};

/// A durable event log over HTTP that reports every loss as a tombstone.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { settings } = Arguments::parse();
    topics_service::init_logging();
    let run = async { Engine::bind(settings).await?.run(|_| Ok(())).await };
    topics_service::exit_code(run.await)
}
