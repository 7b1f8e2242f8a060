//! `delete-group`: forgets a group, after asking.

use anyhow::{Result, ensure};
use http::Method;
use serde::de::IgnoredAny;
use topics_protocol::GroupState;

use crate::human;
use crate::output::{Consent, Output, Status};
use crate::reach::{Place, Role};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = human::parse_name)]
    topic: String,

    #[arg(value_parser = human::parse_name)]
    group: String,

    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    Arguments { topic, group, consent }: Arguments,
    place: &Place,
    output: Output,
) -> Result<Status> {
    let engine = place.holder(&topic, Role::Admin).await?;
    let label = engine.label(&topic);
    let path = format!("{topic}/groups/{group}");
    let state: GroupState = engine.get(&path).await?;
    ensure!(
        !state.config.declared || place.cluster().is_err(),
        "group {group} is in the manifest of Topic {label}, so the operator would make it again; remove it from spec.groups"
    );
    consent.ask(&format!(
        "Delete group {group} of {label}, which is at seq {} with a lag of {}? A reader that uses it again starts over.",
        state.cursor, state.lag
    ))?;
    engine.call::<IgnoredAny>(Method::DELETE, &format!("/v0/topics/{path}"), None::<&()>).await?;
    output.result(
        &state,
        format!("deleted group {group} of {label}; its cursor was {}", state.cursor),
    )
}
