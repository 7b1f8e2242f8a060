//! `list`, `describe`, `groups` and `gaps`.

use anyhow::Result;
use serde::Serialize;
use topics_crds::Limit;
use topics_protocol::{Discard, GroupState, TopicType};
use topics_store::Gap;

use super::survey::{Look, Survey};
use crate::human::{self, NONE};
use crate::output::{self, Output, Status, table, table_of};
use crate::reach::Place;

const DESCRIBED_GAPS: usize = 10;

#[derive(clap::Args)]
pub struct Everywhere {
    /// In every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

#[derive(clap::Args)]
pub struct Describe {
    #[arg(value_parser = human::parse_name)]
    topic: String,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only of this topic
    #[arg(value_parser = human::parse_name, conflicts_with = "all_namespaces")]
    topic: Option<String>,

    #[command(flatten)]
    scope: Everywhere,
}

/// A group or a gap, with where it is.
#[derive(Serialize)]
pub struct Placed<'a, T> {
    namespace: &'a str,
    /// A group names its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'a str>,
    #[serde(flatten)]
    pub item: &'a T,
}

pub async fn list(
    Everywhere { all_namespaces }: Everywhere,
    place: &Place,
    output: Output,
) -> Result<Status> {
    let seen = Survey::of(place, all_namespaces, None).await?.take().await?;
    seen.list(output, &seen.looks, "topics", || topic_table(&seen.looks, all_namespaces))
}

pub async fn groups(
    Selection { topic, scope }: Selection,
    place: &Place,
    output: Output,
) -> Result<Status> {
    let seen = Survey::of(place, scope.all_namespaces, topic.as_deref()).await?.take().await?;
    let groups = groups_of(&seen.looks);
    seen.list(output, &groups, "groups", || group_table(&groups, scope.all_namespaces))
}

pub async fn gaps(
    Selection { topic, scope }: Selection,
    place: &Place,
    output: Output,
) -> Result<Status> {
    let mut survey = Survey::of(place, scope.all_namespaces, topic.as_deref()).await?;
    survey.with_gaps = true;
    let seen = survey.take().await?;
    let gaps = gaps_of(&seen.looks);
    let status = seen.list(output, &gaps, "gaps", || gap_table(&gaps, scope.all_namespaces))?;
    if gaps.iter().any(|it| it.item.reason.as_str() == "restored") {
        output::note(
            "Seqs jump over a restored gap, so its width is not a count. Lost are the writes that were acknowledged with a seq in it.",
        );
    }
    Ok(status)
}

pub async fn describe(
    Describe { topic }: Describe,
    place: &Place,
    output: Output,
) -> Result<Status> {
    let mut survey = Survey::of(place, false, Some(&topic)).await?;
    survey.with_gaps = true;
    let seen = survey.take().await?;
    if let [look] = &seen.looks[..] {
        output.show(look, || {
            let mut lines = fields(look);
            let groups = groups_of(&seen.looks);
            let gaps = gaps_of(&seen.looks);
            let gaps = &gaps[gaps.len().saturating_sub(DESCRIBED_GAPS)..];
            for (title, table) in
                [("Groups", group_table(&groups, false)), ("Gaps", gap_table(gaps, false))]
            {
                if table.len() > 1 {
                    lines.extend([String::new(), format!("{title}:")]);
                    lines.extend(table.iter().map(|line| format!("  {line}")));
                }
            }
            lines
        })?;
    }
    Ok(seen.report_failures())
}

pub fn groups_of(looks: &[Look]) -> Vec<Placed<'_, GroupState>> {
    let all = looks.iter().flat_map(|look| look.groups.iter().map(move |item| (look, item)));
    all.map(|(look, item)| Placed { namespace: &look.namespace, topic: None, item }).collect()
}

fn gaps_of(looks: &[Look]) -> Vec<Placed<'_, Gap>> {
    let all =
        looks.iter().flat_map(|look| look.gaps.iter().flatten().map(move |item| (look, item)));
    all.map(|(look, item)| Placed {
        namespace: &look.namespace,
        topic: Some(&look.state.topic),
        item,
    })
    .collect()
}

fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn or_none(text: Option<String>) -> String {
    text.filter(|it| !it.is_empty()).unwrap_or_else(|| NONE.into())
}

fn against(used: u64, cap: u64, spell: fn(u64) -> String) -> String {
    if cap == 0 { spell(used) } else { format!("{}/{}", spell(used), spell(cap)) }
}

fn to_loss(seconds: Option<f64>) -> String {
    or_none(seconds.map(|it| human::span((it * 1000.0) as u64)))
}

/// Its records, size and oldest record, each against its limit.
fn holdings(Look { state, activity, .. }: &Look) -> [String; 3] {
    let ttl =
        (state.config.ttl_ms > 0).then(|| format!("/{}", Limit::Ttl.spell(state.config.ttl_ms)));
    [
        against(state.count, state.config.cap_records, |it| it.to_string()),
        against(state.bytes, state.config.cap_bytes, human::bytes),
        human::ago(activity.oldest_ts) + &ttl.unwrap_or_default(),
    ]
}

pub fn topic_table(looks: &[Look], with_namespace: bool) -> Vec<String> {
    let row = |look: &Look| {
        let Look { state, groups, .. } = look;
        let [records, size, oldest] = holdings(look);
        let lag = groups.iter().map(|it| it.lag).max().or(state.queue.map(|it| it.ready));
        let of_queue = state.queue_loss.map(|it| (it.lost_records, it.gaps));
        let lost = groups.iter().map(|it| (it.lost_records, it.gaps)).max().or(of_queue);
        vec![
            look.namespace.clone(),
            state.topic.clone(),
            word(state.kind),
            records,
            size,
            oldest,
            human::rate(look.activity.records_per_second),
            or_none(lag.map(|it| it.to_string())),
            to_loss(look.seconds_to_loss()),
            or_none(lost.map(|(records, gaps)| losses(records, gaps))),
            or_none(Some(look.status.clone())),
        ]
    };
    table_of(
        "NAMESPACE,NAME,TYPE,RECORDS,SIZE,OLDEST,WRITES,LAG,TO-LOSS,LOST,STATUS",
        with_namespace,
        looks.iter().map(row),
    )
}

/// A crash leaves a gap with no count of records.
fn losses(records: u64, gaps: u64) -> String {
    if records == 0 && gaps > 0 { "unknown".into() } else { records.to_string() }
}

pub fn group_table(groups: &[Placed<'_, GroupState>], with_namespace: bool) -> Vec<String> {
    let row = |&Placed { namespace, item, .. }: &Placed<'_, GroupState>| {
        vec![
            namespace.into(),
            item.topic.clone(),
            item.group.clone(),
            item.cursor.to_string(),
            item.lag.to_string(),
            item.pending.to_string(),
            to_loss(item.seconds_to_loss),
            losses(item.lost_records, item.gaps),
            item.gaps.to_string(),
            human::ago(item.last_loss_ts),
            human::ago(item.last_seen_ts),
        ]
    };
    let names = "NAMESPACE,TOPIC,GROUP,CURSOR,LAG,PENDING,TO-LOSS,LOST,GAPS,LAST-LOSS,LAST-SEEN";
    table_of(names, with_namespace, groups.iter().map(row))
}

fn gap_table(gaps: &[Placed<'_, Gap>], with_namespace: bool) -> Vec<String> {
    let row = |&Placed { namespace, topic, item }: &Placed<'_, Gap>| {
        vec![
            namespace.into(),
            topic.unwrap_or_default().into(),
            item.gap_from.to_string(),
            item.gap_to.to_string(),
            item.reason.as_str().into(),
            losses(item.missed_estimate, 1),
            or_none((item.written_from_ts > 0).then(|| human::time(item.written_from_ts))),
            human::time(item.written_to_ts),
            human::ago(Some(item.last_ts)),
        ]
    };
    let names = "NAMESPACE,TOPIC,FROM,TO,REASON,RECORDS,WRITTEN-FROM,WRITTEN-TO,LAST-LOSS";
    table_of(names, with_namespace, gaps.iter().map(row))
}

fn fields(look: &Look) -> Vec<String> {
    let Look { state, activity, .. } = look;
    let [records, size, oldest] = holdings(look);
    let config = &state.config;
    let is_kept = state.kind != TopicType::Events;
    let when_full = if config.discard == Discard::Reject {
        "writes are refused"
    } else {
        "the oldest records go"
    };
    let rate = format!(
        "{}, {}/s",
        human::rate(activity.records_per_second),
        human::bytes(activity.bytes_per_second as u64)
    );
    let fields = [
        ("Name", Some(state.topic.clone())),
        ("Namespace", Some(look.namespace.clone())),
        ("Engine", Some(look.engine.clone())),
        (
            "Status",
            Some(format!("{}: {}", look.status, look.message).trim_end_matches(": ").into()),
        ),
        ("Type", Some(word(state.kind))),
        ("Durability", is_kept.then(|| word(config.durability))),
        ("Records", is_kept.then_some(records)),
        ("Size", is_kept.then_some(size)),
        ("At a cap", (config.cap_records > 0 || config.cap_bytes > 0).then(|| when_full.into())),
        ("Oldest", is_kept.then_some(oldest)),
        (
            "Seqs",
            (state.count > 0).then(|| format!("{} to {}", state.earliest_seq, state.head_seq)),
        ),
        ("Writes", Some(rate)),
        ("Last write", state.last_write_ts.map(|ts| human::ago(Some(ts)) + " ago")),
        ("Last read", state.last_read_ts.map(|ts| human::ago(Some(ts)) + " ago")),
        (
            "Jobs",
            state.queue.map(|it| {
                let scheduled =
                    (state.scheduled > 0).then(|| format!("{} scheduled, ", state.scheduled));
                format!(
                    "{} ready, {} in flight, {}{} dead",
                    it.ready,
                    it.in_flight,
                    scheduled.unwrap_or_default(),
                    it.dead_lettered
                )
            }),
        ),
        ("Lost jobs", state.queue_loss.map(|it| losses(it.lost_records, it.gaps))),
        ("Last loss", look.last_loss_ts().map(|ts| human::ago(Some(ts)) + " ago")),
        ("Time to loss", look.seconds_to_loss().map(|seconds| to_loss(Some(seconds)))),
        ("Dead letter", config.dead_letter.clone()),
    ];
    table(fields.into_iter().filter_map(|(name, value)| {
        Some(vec![format!("{name}:"), value.filter(|it| !it.is_empty())?])
    }))
}
