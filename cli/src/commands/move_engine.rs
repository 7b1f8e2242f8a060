//! `move`: hands an engine over to another node, and waits until it serves there.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use topics_crds::MOVE;

use super::engine_object::{EngineName, LOOK_EVERY};
use crate::output::{Output, Progress, Status};
use crate::reach::Cluster;

/// The operator gives a successor a minute, and then goes back.
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(engine: EngineName, cluster: &Cluster, output: Output) -> Result<Status> {
    let engine = engine.within(cluster);
    let name = &engine.name;
    let before = engine.status().await?.details;
    let archive = before.archive.with_context(|| {
        format!("TopicEngine {name} has no archive to move through; set spec.archive")
    })?;
    ensure!(
        archive.is_current() && archive.failure.is_none(),
        "its archive is {}, so it cannot move now; its status says why",
        archive.state
    );
    engine.ask(MOVE, &Timestamp::now().to_string()).await?;

    let started = Instant::now();
    let mut progress = Progress::start();
    let mut has_begun = false;
    while started.elapsed() < PATIENCE {
        let now = engine.status().await?;
        let ready = now.summary().context("the engine has no status")?;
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
        tokio::time::sleep(LOOK_EVERY).await;
    }
    bail!(
        "it has not moved within {PATIENCE:?}, and the operator keeps trying; see kubectl describe topicengine {name}"
    )
}
