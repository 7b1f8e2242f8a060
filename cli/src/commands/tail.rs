//! `tail`: prints a topic's records and its gaps, and can go on following it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use topics_protocol::{Seq, TagMatch, Tombstone, TopicType};

use crate::human;
use crate::output::{self, Format, Output, Status};
use crate::reach::{Place, Record, Role, patiently};

const WAIT_MS: u64 = 25_000;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("start")))]
pub struct Arguments {
    #[arg(value_parser = human::parse_name)]
    topic: String,

    /// Start this many records before the end
    #[arg(long, group = "start", default_value_t = 10, value_name = "COUNT")]
    last: u64,

    /// Start above this seq, as a reader with this cursor would; 0 is the beginning
    #[arg(long, group = "start", value_name = "SEQ")]
    from_seq: Option<u64>,

    /// Start this long ago, such as 10m, or at a time, such as 2026-01-31T08:00:00Z
    #[arg(long, group = "start", value_parser = human::parse_moment, value_name = "WHEN")]
    since: Option<u64>,

    /// End with this seq
    #[arg(long, value_name = "SEQ", conflicts_with = "follow")]
    to_seq: Option<u64>,

    /// Only records with this tag. One that ends in * stands for every tag that starts so
    #[arg(long = "match", value_name = "TAG")]
    tag: Option<String>,

    /// Go on printing records as they are written
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(arguments: Arguments, place: &Place, output: Output) -> Result<Status> {
    let Arguments { topic, last, from_seq, since, to_seq, tag, follow } = arguments;
    let engine = place.holder(&topic, Role::Viewer).await?;
    let state = engine.state(&topic).await?;
    if state.kind == TopicType::Events && !follow {
        output::note("An events topic keeps nothing; -f shows what is published from now on.");
        return Ok(Status::Done);
    }
    ensure!(
        from_seq <= Some(state.head_seq.0),
        "--from-seq is above the topic's last seq, {}",
        state.head_seq
    );
    let mut request = match (from_seq, since) {
        (Some(seq), _) => json!({"from_seq": seq}),
        (_, Some(ts)) => json!({"from_ts": ts}),
        _ => json!({"last": last}),
    };
    let tag = tag.map(|tag| {
        tag.strip_suffix('*')
            .map_or_else(|| TagMatch::Equal(tag.clone()), |prefix| TagMatch::Prefix(prefix.into()))
    });
    let mut end = to_seq.map(Seq);
    request["to_seq"] = json!(end);
    loop {
        request["limit"] = 1000.into();
        // Left out otherwise, for an engine that does not know it.
        if let Some(tag) = &tag {
            request["match"] = json!(tag);
        }
        let page = patiently(async || engine.read(&topic, request.clone()).await).await?;
        if let Some(tombstone) = page.tombstone {
            output::note(describe(tombstone));
        }
        output::print(
            page.records.iter().map(|it| lines(it, output)).collect::<Result<Vec<_>>>()?.concat(),
        )?;
        request = json!({"from_seq": page.next_from_seq});
        match follow {
            true => request["wait_ms"] = WAIT_MS.into(),
            false if page.caught_up => return Ok(Status::Done),
            // Or a busy topic would never end.
            false => request["to_seq"] = json!(end.get_or_insert(page.head_seq)),
        }
    }
}

fn describe(Tombstone { gap_from, gap_to, reason, missed_estimate, .. }: Tombstone) -> String {
    let records = match missed_estimate {
        0 => "it is not known how many held records".into(),
        known => human::count(known, "record"),
    };
    format!("gap: seqs {gap_from} to {gap_to} are lost ({}): {records}", reason.as_str())
}

/// Where a dead letter came from.
fn origin(record: &Record) -> Option<String> {
    let meta: Value = serde_json::from_str(record.meta.as_ref()?.get()).ok()?;
    // Any writer can set these, so one that is no name must not pass for more of the line.
    let field = |name: &str| {
        meta[format!("$dead_letter_{name}")].as_str().filter(|it| human::parse_name(it).is_ok())
    };
    let more = [("group", "group"), ("seq", "src_seq"), ("deliveries", "deliveries")];
    let more = String::from_iter(
        more.iter().filter_map(|(label, name)| Some(format!(" {label}={}", field(name)?))),
    );
    let reason = meta.get("$dead_letter_reason").map(|reason| format!(" reason={reason}"));
    Some(format!("  from={}{more}{}", field("from")?, reason.unwrap_or_default()))
}

fn lines(record: &Record, output: Output) -> Result<Vec<String>> {
    Ok(match output.0 {
        Some(Format::Json) => vec![serde_json::to_string(record)?],
        Some(Format::Yaml) => {
            // Each field stays JSON, which is YAML too, so that no number is rounded.
            let fields: BTreeMap<String, Box<RawValue>> =
                serde_json::from_str(&serde_json::to_string(record)?)?;
            ["---".into()]
                .into_iter()
                .chain(fields.iter().map(|(name, value)| format!("{name}: {value}")))
                .collect()
        }
        None => {
            let tag = record.tag.as_ref().map(|tag| format!("  tag={}", json!(tag)));
            vec![format!(
                "{}  {}{}{}  {}",
                record.seq,
                human::time(record.ts),
                tag.unwrap_or_default(),
                origin(record).unwrap_or_default(),
                record.data
            )]
        }
    })
}
