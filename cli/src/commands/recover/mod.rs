//! `recover`: shows what each way on from a lost volume costs, and then sets the annotation for one.

mod choices;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, ResourceExt};
use serde_json::json;
use topics_crds::{EngineStatus, RECOVER, Topic, names};

use self::choices::Way;
use super::engine_object::{EngineName, EngineObject, LOOK_EVERY, describe};
use crate::output::{self, Consent, Output, Progress, Status, table};
use crate::reach::{Cluster, patiently};

/// A large restore takes longer, and goes on without us.
const PATIENCE: Duration = Duration::from_secs(600);
/// The reasons of an engine that waits for a choice.
const LOST: [&str; 2] = ["VolumeLost", "RestoreFailed"];
/// Those of one that is down, and whose volume may yet turn out to be lost.
const MAYBE_LOST: [&str; 5] =
    ["Starting", "Unschedulable", "ClaimUnbound", "FailingOver", "AwaitingArchive"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    engine: EngineName,

    /// The way to go on. Without this, it only shows what each costs
    #[arg(long, value_name = "CHOICE")]
    choose: Option<Way>,

    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    Arguments { engine, choose, consent }: Arguments,
    cluster: &Cluster,
    output: Output,
) -> Result<Status> {
    let engine = engine.within(cluster);
    let name = &engine.name;
    let object = engine.get().await?;
    let status = object.status.clone().unwrap_or_default();
    let mut topics = cluster.list::<Topic>(false).await?;
    topics.retain(|topic| topic.spec.engine_name() == name);
    let offered = choices::of(&object, &status.details, &topics);
    ensure!(
        !offered.is_empty(),
        "TopicEngine {name} has never had a store, so it has lost none; it is {}",
        describe(&status)
    );
    output::note(format!("TopicEngine {}/{name} is {}", cluster.namespace, describe(&status)));
    let retained = retained_volumes(cluster, name).await;
    for volume in &retained {
        output::note(format!(
            "Volume {volume} was once this engine's, and is retained. If it holds the store, binding it again loses nothing: see docs/operating.md."
        ));
    }

    let Some(way) = choose else {
        let rows = offered.iter().map(|it| vec![it.choice.word(), it.cost.clone()]);
        output.show(&json!({"items": offered, "retained_volumes": retained}), || table(rows))?;
        output::note("Nothing was changed. To go on, add --choose and one of these.");
        return Ok(Status::Done);
    };
    // The annotation would wait there, and approve a later loss that nobody has looked at.
    let reason = status.summary().map_or("", |it| &it.reason);
    let waits_for_it = status.details.found_store.is_some() || LOST.contains(&reason);
    ensure!(!status.is("Ready"), "the engine serves, so there is nothing to recover");
    ensure!(
        waits_for_it || MAYBE_LOST.contains(&reason),
        "the engine's trouble is not a lost volume, so there is nothing to recover"
    );
    let choice = offered.iter().find(|it| it.choice == way);
    let choice = choice.with_context(|| {
        format!("{} is not open to this engine; leave --choose out to see what is", way.word())
    })?;
    output::note(format!("{}: {}.", way.word(), choice.cost));
    consent.ask("Go on?")?;
    engine.ask(RECOVER, &choice.annotation).await?;

    let annotated = format!("set the annotation {RECOVER}: {}", choice.annotation);

    if !waits_for_it {
        let line = format!(
            "{annotated}. It counts once the volume is found to be lost, and until you remove it: see docs/operating.md"
        );
        return output.result(choice, line);
    }
    until_recovered(&engine, &status).await.context(annotated.clone())?;
    output.result(choice, format!("{annotated}, and TopicEngine {name} serves again"))
}

/// Only a hint, so it does without the right to list volumes.
async fn retained_volumes(cluster: &Cluster, engine: &str) -> Vec<String> {
    let was_its_own = |volume: &PersistentVolume| {
        let fields = json!(volume);
        let claim = &fields["spec"]["claimRef"];
        // A successor's claim has a dot and a number after its engine's name.
        fields["status"]["phase"] == "Released"
            && claim["namespace"] == *cluster.namespace
            && claim["name"].as_str().and_then(|name| name.split('.').next())
                == Some(&names::of_engine(engine))
    };
    let volumes =
        Api::<PersistentVolume>::all(cluster.client.clone()).list(&Default::default()).await;
    volumes.into_iter().flatten().filter(was_its_own).map(|volume| volume.name_any()).collect()
}

async fn until_recovered(engine: &EngineObject, before: &EngineStatus) -> Result<()> {
    let started = Instant::now();
    let mut progress = Progress::start();
    while started.elapsed() < PATIENCE {
        let status = patiently(async || engine.status().await).await?;
        if status.is("Ready") {
            return Ok(());
        }
        let is_stalled_anew = status.is("Stalled") && describe(&status) != describe(before);
        ensure!(!is_stalled_anew, "the engine is now {}", describe(&status));
        progress.show(status.summary().map_or("", |it| &it.reason));
        tokio::time::sleep(LOOK_EVERY).await;
    }
    bail!("the engine does not serve after {PATIENCE:?}, and the operator keeps at it")
}
