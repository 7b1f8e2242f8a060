//! `move`: hands an engine over to another node, and waits until it serves there.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use topics_crds::{DEFAULT_ENGINE, MOVE, TopicEngine};

use crate::human;
use crate::output::{Output, Progress, Status};
use crate::reach::{Cluster, refusal};

/// The operator gives a successor a minute, and then goes back.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Arguments {
    /// The TopicEngine
    #[arg(value_parser = human::parse_name, default_value = DEFAULT_ENGINE)]
    engine: String,
}

pub async fn run(
    Arguments { engine: name }: Arguments,
    cluster: &Cluster,
    output: Output,
) -> Result<Status> {
    let api = cluster.api::<TopicEngine>();
    let status =
        async || anyhow::Ok(api.get(&name).await.map_err(refusal)?.status.unwrap_or_default());
    let before = status().await?.details;
    let archive = before.archive.with_context(|| {
        format!("TopicEngine {name} has no archive to move through; set spec.archive")
    })?;
    ensure!(
        archive.is_current() && archive.failure.is_none(),
        "its archive is {}, so it cannot move now; its status says why",
        archive.state
    );
    let patch = json!({"metadata": {"annotations": {MOVE: Timestamp::now().to_string()}}});
    api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(refusal)?;

    let started = Instant::now();
    let mut progress = Progress::start();
    let mut has_begun = false;
    while started.elapsed() < PATIENCE {
        let now = status().await?;
        let ready = now.condition("Ready").context("the engine has no status")?;
        has_begun |= now.details.claim != before.claim;
        if now.is("Ready") && now.details.last_takeover != before.last_takeover {
            drop(progress);
            let node = now.details.node.as_deref().unwrap_or_default();
            return output.result(
                &json!({"node": node, "takeover": now.details.last_takeover}),
                format!("TopicEngine {name} now runs on node {node}"),
            );
        }
        ensure!(!has_begun || !now.is("Stalled"), "it has not moved: {}", ready.message);
        progress.show(format_args!("{}", ready.reason));
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    bail!(
        "it has not moved within {PATIENCE:?}, and the operator keeps trying; see kubectl describe topicengine {name}"
    )
}
