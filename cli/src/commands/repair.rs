//! `verify` and `repair`. The operator stops the engine, does the work and starts the engine again, so
//! this only asks and watches, and may end at any moment without leaving the engine stopped.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use topics_crds::{TASK, Task, TaskDetails, TaskOutcome};
use topics_service::Stop;

use super::engine_object::{EngineName, EngineObject, LOOK_EVERY, describe};
use crate::output::{self, Consent, Output, Progress, Status};
use crate::reach::{Cluster, patiently};

/// Longer than the operator takes to elect a new leader.
const TAKEN_UP_WITHIN: Duration = Duration::from_secs(45);
const SERVES_WITHIN: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    engine: EngineName,

    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Repair {
    #[command(flatten)]
    common: Verify,

    /// Repair nothing, and delete the damaged bytes that earlier repairs have set aside
    #[arg(long)]
    delete_set_aside: bool,
}

pub async fn verify(arguments: Verify, cluster: &Cluster, output: Output) -> Result<Status> {
    run(Task::Verify, "check every stored byte", arguments, cluster, output).await
}

pub async fn repair(
    Repair { common, delete_set_aside }: Repair,
    cluster: &Cluster,
    output: Output,
) -> Result<Status> {
    let (task, purpose) = match delete_set_aside {
        true => (Task::DeleteSetAside, "delete what repairs have set aside, for good"),
        false => (Task::Repair, "give up the records that cannot be read"),
    };
    run(task, purpose, common, cluster, output).await
}

async fn run(
    task: Task,
    purpose: &str,
    Verify { engine, consent }: Verify,
    cluster: &Cluster,
    output: Output,
) -> Result<Status> {
    let engine = engine.within(cluster);
    let name = &engine.name;
    let before = engine.status().await?;

    if let Some(other) = before.details.task.as_ref().filter(|it| it.outcome.is_none()) {
        bail!(
            "TopicEngine {name} is busy with {}; to cancel that, remove its annotation {TASK}",
            other.request
        );
    }
    consent.ask(&format!(
        "Stop TopicEngine {}/{name} to {purpose}? Its apps get 503 meanwhile, its ephemeral topics are emptied, and any change or upgrade that waits for a restart takes effect.",
        cluster.namespace
    ))?;

    let stop = Stop::on_signal()?;
    let request = format!("{}:{}", task.word(), Timestamp::now());
    engine.ask(TASK, &request).await?;
    let ended = tokio::select! {
        ended = until_ended(&engine, &request) => ended,
        () = stop.requested() => {
            engine.withdraw(TASK, &request).await?;
            bail!("it is cancelled, and the operator starts the engine again");
        }
    };
    // If the cluster cannot be reached, the task goes on, and the engine starts after it.
    let withdrawn = engine.withdraw(TASK, &request).await;
    let ended = ended?;
    output.show(&json!({"outcome": ended.outcome, "output": ended.output}), || {
        ended.output.clone()
    })?;
    withdrawn?;

    let has_succeeded = ended.outcome == Some(TaskOutcome::Succeeded);
    if task == Task::Verify && ended.output.iter().any(|line| line.contains("it is damaged")) {
        output::note("On Kubernetes, that is kubectl topics repair.");
    } else if task == Task::Repair && ended.output.iter().any(|line| line.contains("set aside")) {
        output::note("To delete them: kubectl topics repair --delete-set-aside");
    }
    tokio::select! {
        serving = until_serving(&engine) => serving?,
        () = stop.requested() => {}
    }
    Ok(Status::failed_if(!has_succeeded))
}

/// The operator bounds a task that it has taken up.
async fn until_ended(engine: &EngineObject, request: &str) -> Result<TaskDetails> {
    let asked = Instant::now();
    let mut progress = Progress::start();
    loop {
        let status = patiently(async || engine.status().await).await?;
        match status.details.task.as_ref().filter(|task| task.request == request) {
            Some(task) if task.outcome.is_some() => return Ok(task.clone()),
            Some(_) if status.is("Paused") => {
                bail!("the engine was paused, and stays stopped until that is undone")
            }
            Some(task) => {
                progress.show(task.output.last().map_or("stopping the engine", String::as_str))
            }
            None => ensure!(
                asked.elapsed() < TAKEN_UP_WITHIN,
                "the operator has not taken it up; the engine is {}",
                describe(&status)
            ),
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn until_serving(engine: &EngineObject) -> Result<()> {
    let since = Instant::now();
    loop {
        let status = patiently(async || engine.status().await).await?;
        if status.is("Ready") {
            output::note(format!("TopicEngine {} serves again.", engine.name));
            return Ok(());
        } else if !status.is("Reconciling") || since.elapsed() > SERVES_WITHIN {
            output::note(format!(
                "warning: TopicEngine {} has been started again, and is {}",
                engine.name,
                describe(&status)
            ));
            return Ok(());
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
