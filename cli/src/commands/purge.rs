//! `purge`: deletes records on purpose, after asking.

use anyhow::Result;
use serde_json::{Value, json};
use topics_protocol::TagMatch;

use crate::human;
use crate::output::{Consent, Output, Status};
use crate::reach::{Place, Role, patiently};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = human::parse_name)]
    topic: String,

    /// Only records below this seq
    #[arg(long, value_name = "SEQ")]
    before_seq: Option<u64>,

    /// Only records with this tag
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tag: Option<String>,

    /// Only records whose tag starts with this
    #[arg(long, value_name = "PREFIX", conflicts_with = "tag", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tag_prefix: Option<String>,

    /// Wait until their bytes have left every file
    #[arg(long)]
    erase: bool,

    #[command(flatten)]
    consent: Consent,
}

pub async fn run(arguments: Arguments, place: &Place, output: Output) -> Result<Status> {
    let Arguments { topic, before_seq, tag, tag_prefix, erase, consent } = arguments;
    let engine = place.holder(&topic, Role::Admin).await?;
    let state = engine.state(&topic).await?;
    let label = engine.label(&topic);
    // What is written while the question is open was not asked about.
    let below = before_seq.map_or(state.next_seq.0, |seq| seq.min(state.next_seq.0));
    let (tagged, rule) = match (tag, tag_prefix) {
        (Some(tag), _) => (format!(" tagged {tag:?}"), Some(TagMatch::Equal(tag))),
        (_, Some(prefix)) => {
            (format!(" whose tag starts with {prefix:?}"), Some(TagMatch::Prefix(prefix)))
        }
        _ => (String::new(), None),
    };
    let held = human::count(state.count, "record");
    consent.ask(&match (&rule, below == state.next_seq.0) {
        (None, true) => format!("Delete all {held} of {label}, for good?"),
        _ => format!("{label} has {held}. Delete those below seq {below}{tagged}, for good?"),
    })?;
    let path = format!("{topic}/delete?erase={erase}");
    let request = json!({"before_seq": below, "match": rule});
    let mut done: Value = patiently(async || engine.post(&path, &request).await).await?;
    done.as_object_mut().map(|fields| fields.remove("performance"));
    let deleted = human::count(done["deleted"].as_u64().unwrap_or(0), "record");
    output.result(&done, format!("deleted {deleted} of {label}, which has {} left", done["count"]))
}
