//! `orphans`: lists and removes the topics that an engine still holds, though no Topic declares
//! them.

use anyhow::{Result, anyhow, ensure};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::list::Everywhere;
use super::survey::{Look, ORPHAN, Survey};
use crate::human;
use crate::output::{Consent, Output, Status, table_of};
use crate::reach::{Place, Role};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    scope: Everywhere,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, which is the default
    List(Everywhere),
    /// Delete one, with its records and groups
    Remove {
        #[arg(value_parser = human::parse_name)]
        topic: String,

        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(
    Arguments { action, scope }: Arguments,
    place: &Place,
    output: Output,
) -> Result<Status> {
    place.cluster()?;
    match action {
        Some(Action::Remove { topic, consent }) => {
            ensure!(!scope.all_namespaces, "remove takes a namespace, not -A");
            remove(&topic, &consent, place, output).await
        }
        Some(Action::List(own)) => {
            list(own.all_namespaces || scope.all_namespaces, place, output).await
        }
        None => list(scope.all_namespaces, place, output).await,
    }
}

async fn list(everywhere: bool, place: &Place, output: Output) -> Result<Status> {
    let mut seen = Survey::of(place, everywhere, None).await?.take().await?;
    seen.looks.retain(|it| it.status == ORPHAN);
    let row = |Look { namespace, engine, state, .. }: &Look| {
        let size = human::bytes(state.bytes);
        let last_write = human::ago(state.last_write_ts);
        vec![
            namespace.clone(),
            state.topic.clone(),
            engine.clone(),
            state.count.to_string(),
            size,
            last_write,
        ]
    };
    let names = "NAMESPACE,NAME,ENGINE,RECORDS,SIZE,LAST-WRITE";
    seen.list(output, &seen.looks, "orphans", || {
        table_of(names, everywhere, seen.looks.iter().map(row))
    })
}

async fn remove(topic: &str, consent: &Consent, place: &Place, output: Output) -> Result<Status> {
    let find = async || {
        let mut seen = Survey::of(place, false, None).await?.take().await?;
        let found =
            seen.looks.into_iter().find(|it| it.status == ORPHAN && it.state.topic == topic);
        let missing = format!("{topic} is not an orphan on any engine that answers");
        found.ok_or_else(|| {
            seen.failures
                .pop()
                .map_or_else(|| anyhow!(missing.clone()), |it| it.context(missing.clone()))
        })
    };
    let Look { namespace, engine, state, .. } = find().await?;
    let held = human::count(state.count, "record");
    consent.ask(&format!(
        "Delete {namespace}/{topic} and its {held} from engine {engine}, for good?"
    ))?;
    // Its Topic may have come back while the question was open.
    ensure!(find().await?.engine == engine, "{topic} has changed; try again");
    for holder in place.engines(false, Role::Admin).await?.iter().filter(|it| it.name == engine) {
        holder
            .call::<IgnoredAny>(Method::DELETE, &format!("/v0/topics/{topic}"), None::<&()>)
            .await?;
    }
    output.result(&json!({"topic": topic, "deleted": true}), format!("deleted {namespace}/{topic}"))
}
