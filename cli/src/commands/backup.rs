//! `backup`: asks an engine for a backup now, and waits until it is whole.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use topics_crds::DEFAULT_ENGINE;
use topics_protocol::backup::{BackupState, Run};

use crate::human;
use crate::output::{Output, Progress, Status};
use crate::reach::{Place, Role, patiently};

#[derive(clap::Args)]
pub struct Arguments {
    /// The TopicEngine [default: the namespace's only one, or default]
    engine: Option<String>,
}

pub async fn run(
    Arguments { engine: name }: Arguments,
    place: &Place,
    output: Output,
) -> Result<Status> {
    let engines = place.engines(false, Role::Admin).await?;
    let wanted = name.as_deref().unwrap_or(DEFAULT_ENGINE);
    let found = engines.iter().find(|it| it.name == wanted || name.is_none() && engines.len() == 1);
    let engine = found.with_context(|| format!("there is no TopicEngine {wanted} here"))?;
    let call = async |method| engine.call::<BackupState>(method, "/v0/backup", None::<&()>).await;

    let asked_ts = call(Method::POST).await?.asked_ts;
    let mut progress = Progress::start();
    // One that was already running may have begun before the last write.
    let is_ours = |run: &Run| Some(run.began_ts) >= asked_ts;
    let run = loop {
        let state = patiently(async || call(Method::GET).await).await?;
        match (state.last.filter(is_ours), state.running) {
            (Some(run), _) => break run,
            (_, Some(run)) => progress.show(format_args!(
                "copied {} of {}",
                human::bytes(run.copied_bytes),
                human::bytes(run.size_bytes)
            )),
            _ => ensure!(
                state.asked_ts.is_some(),
                "the engine restarted before the backup was whole; try again"
            ),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    drop(progress);
    let size = human::bytes(run.size_bytes);
    let copied = human::bytes(run.copied_bytes);
    match (&run.id, &run.failure) {
        (Some(id), None) => {
            output.result(&run, format!("backup {id} is whole: {size}, of which {copied} was new"))
        }
        (Some(id), Some(failure)) => {
            bail!("backup {id} is whole, but old ones were not removed: {failure}")
        }
        (None, failure) => bail!("the backup failed: {}", failure.as_deref().unwrap_or_default()),
    }
}
