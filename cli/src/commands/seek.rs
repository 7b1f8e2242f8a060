//! `seek`: moves a group's cursor.

use anyhow::Result;
use serde_json::json;
use topics_protocol::{GroupState, Seq, Start};

use crate::human;
use crate::output::{Output, Status};
use crate::reach::{Place, Role};

#[derive(Clone, Copy, clap::ValueEnum)]
enum End {
    Earliest,
    Latest,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("start").required(true)))]
pub struct Arguments {
    #[arg(value_parser = human::parse_name)]
    topic: String,

    #[arg(value_parser = human::parse_name)]
    group: String,

    /// To the first record that is kept, or past the last
    #[arg(long, group = "start", value_name = "END")]
    to: Option<End>,

    /// To read on above this seq
    #[arg(long, group = "start", value_name = "SEQ")]
    from_seq: Option<u64>,

    /// To read on from this long ago, such as 10m, or from a time, such as 2026-01-31T08:00:00Z
    #[arg(long, group = "start", value_parser = human::parse_moment, value_name = "WHEN")]
    since: Option<u64>,
}

pub async fn run(arguments: Arguments, place: &Place, output: Output) -> Result<Status> {
    let Arguments { topic, group, to, from_seq, since } = arguments;
    let start = match (to, from_seq, since) {
        (_, Some(seq), _) => Start::Above(Seq(seq)),
        (_, _, Some(ts)) => Start::At(ts),
        (Some(End::Latest), ..) => Start::Latest,
        _ => Start::Earliest,
    };
    let engine = place.holder(&topic, Role::Admin).await?;
    let path = format!("{topic}/groups/{group}");
    // A seek alone would make a mistyped group.
    let before: GroupState = engine.get(&path).await?;
    let after: GroupState = engine.post(&format!("{path}/seek"), &json!({"start": start})).await?;
    let label = engine.label(&topic);
    let from = before.cursor;
    let to = after.cursor;
    let lag = after.lag;
    output.result(
        &after,
        format!("moved group {group} of {label} from seq {from} to {to}; its lag is {lag}"),
    )
}
