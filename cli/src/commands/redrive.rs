//! Each run of dead letters is appended to its queue, and only then deleted. So an interruption
//! loses none, and the run's idempotency key keeps a prompt second try from doubling it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use topics_protocol::{Discard, Durability, GroupState, Seq, TopicState, TopicType};

use super::publish::{NewRecord, Write};
use crate::human;
use crate::output::{self, Consent, Output, Progress, Status};
use crate::reach::{Engine, Place, Record, Role, patiently};

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic that holds the dead letters
    #[arg(value_parser = human::parse_name)]
    topic: String,

    /// Send them here instead. A group's dead letters need this, since every group of a log would get them again
    #[arg(long, value_name = "TOPIC", value_parser = human::parse_name)]
    to: Option<String>,

    /// Only those that came from this topic
    #[arg(long, value_name = "TOPIC", value_parser = human::parse_name)]
    from: Option<String>,

    /// Only those with this tag
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tag: Option<String>,

    /// Only those whose tag starts with this
    #[arg(long, value_name = "PREFIX", conflicts_with = "tag", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tag_prefix: Option<String>,

    /// Only those at these seqs of the dead letter topic, as tail shows them; with commas, or repeated
    #[arg(long = "seq", value_name = "SEQ", value_delimiter = ',')]
    seqs: Vec<u64>,

    /// Only the oldest so many
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,

    /// Only say what would move
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    consent: Consent,
}

impl Arguments {
    fn selects(&self, seq: Seq, tag: Option<&str>) -> bool {
        (self.seqs.is_empty() || self.seqs.contains(&seq.0))
            && self.tag.as_deref().is_none_or(|wanted| tag == Some(wanted))
            && self
                .tag_prefix
                .as_deref()
                .is_none_or(|prefix| tag.is_some_and(|tag| tag.starts_with(prefix)))
    }
}

struct Letter {
    seq: Seq,
    ts: u64,
    /// `None` for a record that stays.
    target: Option<String>,
    record: NewRecord,
}

/// Pages through the letters up to a seq, with no more to move than the limit.
struct Letters<'a> {
    arguments: &'a Arguments,
    engine: &'a Engine,
    cursor: Seq,
    through: Seq,
    left: u64,
    of_groups: u64,
}

pub async fn run(arguments: Arguments, place: &Place, output: Output) -> Result<Status> {
    let engine = place.holder(&arguments.topic, Role::Admin).await?;
    let state = engine.state(&arguments.topic).await?;
    let label = engine.label(&arguments.topic);
    let seqs = || arguments.seqs.iter().copied().map(Seq);
    let cursor =
        seqs().min().map_or(state.earliest_seq, |first| first.max(state.earliest_seq)).previous();
    let through = seqs().max().map_or(state.head_seq, |last| last.min(state.head_seq));
    let left = arguments.limit.unwrap_or(u64::MAX);
    let letters =
        || Letters { arguments: &arguments, engine: &engine, cursor, through, left, of_groups: 0 };

    let Tally { counts, sizes } = tally(letters(), &label).await?;
    let mut targets = BTreeMap::new();
    for name in counts.keys() {
        let holder = place.holder(name, Role::Admin).await?;
        ensure!(*name != arguments.topic, "{label} cannot take its own dead letters");
        check_keeps(&holder, name, counts[name], sizes[name]).await?;
        targets.insert(name, holder);
    }
    let what = describe_moves(&counts);
    if arguments.dry_run || counts.is_empty() {
        return output
            .result(&json!({"would_move": counts}), format!("{label}: would move {what}"));
    }
    arguments.consent.ask(&format!("{label}: move {what}?"))?;

    let mut second_pass = letters();
    let mut moved = 0;
    let mut progress = Progress::start();
    while let Some(page) = second_pass.next().await? {
        for run in page.chunk_by(|a, b| a.target == b.target) {
            let Some((to, target)) =
                run[0].target.as_ref().and_then(|it| targets.get_key_value(it))
            else {
                continue;
            };
            let done = move_run(run, (&engine, &arguments.topic), (target, to)).await;
            done.with_context(|| {
                format!("stopped after {moved}, and the rest are still in {label}")
            })?;
            moved += run.len() as u64;
            progress.show(format_args!("moved {moved}"));
        }
    }
    drop(progress);
    output.result(
        &json!({"moved": moved}),
        format!("{label}: moved {}", human::count(moved, "dead letter")),
    )
}

/// How many letters would move to each target, and how many bytes.
struct Tally {
    counts: BTreeMap<String, u64>,
    sizes: BTreeMap<String, u64>,
}

async fn tally(mut letters: Letters<'_>, label: &str) -> Result<Tally> {
    let mut counts = BTreeMap::<String, u64>::new();
    let mut unmatched = BTreeSet::from_iter(letters.arguments.seqs.iter().copied().map(Seq));
    let mut sizes = BTreeMap::<String, u64>::new();
    while let Some(page) = letters.next().await? {
        for Letter { seq, target, record, .. } in page {
            let Some(target) = target else { continue };
            unmatched.remove(&seq);
            *sizes.entry(target.clone()).or_default() +=
                (record.data.get().len() + record.meta.map_or(0, |it| it.get().len())) as u64;
            *counts.entry(target).or_default() += 1;
        }
    }
    if letters.of_groups > 0 {
        let count = human::count(letters.of_groups, "dead letter");
        output::note(format!(
            "Leaving {count} of groups, since every group of their log would get them again. --to sends them anyway."
        ));
    }
    if let Some(seq) = unmatched.first().filter(|_| letters.left > 0) {
        bail!("{label} has no dead letter to move at seq {seq}, so none was moved");
    }
    Ok(Tally { counts, sizes })
}

/// As in "2 dead letters to a and 1 dead letter to b".
fn describe_moves(counts: &BTreeMap<String, u64>) -> String {
    let listed = Vec::from_iter(
        counts.iter().map(|(to, count)| format!("{} to {to}", human::count(*count, "dead letter"))),
    );
    if listed.is_empty() { "no dead letters".into() } else { listed.join(" and ") }
}

/// The letters are deleted, so their target must neither drop them nor drop other work for them.
async fn check_keeps(holder: &Engine, name: &str, records: u64, bytes: u64) -> Result<()> {
    let TopicState { config, count, bytes: held_bytes, .. } = holder.state(name).await?;
    ensure!(
        config.class() != Durability::Ephemeral,
        "{name} keeps nothing across a restart, so it could lose them"
    );
    let unread = match config.kind {
        TopicType::Queue => count,
        _ => holder
            .list::<GroupState>(&format!("{name}/groups"), "groups")
            .await?
            .iter()
            .map(|it| it.lag)
            .max()
            .unwrap_or(0),
    };
    let unread_bytes = held_bytes.div_ceil(count.max(1)).saturating_mul(unread).min(held_bytes);
    let fits = |wanted: u64, cap| cap == 0 || wanted <= cap || config.discard == Discard::Reject;
    ensure!(
        fits(unread + records, config.cap_records) && fits(unread_bytes + bytes, config.cap_bytes),
        "{name} would evict unread records to take {records} more; raise its cap, or use --limit"
    );
    Ok(())
}

async fn move_run(
    run: &[Letter],
    (source, from): (&Engine, &str),
    (target, to): (&Engine, &str),
) -> Result<()> {
    let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
    let key = topics_protocol::policy::digest(
        json!([from, first.seq, first.ts, last.seq, run.len()]).to_string().as_bytes(),
    );
    let write = Write {
        records: run.iter().map(|it| &it.record).collect(),
        idempotency_key: Some(key),
        create: false,
    };
    patiently(async || target.post::<IgnoredAny>(&format!("{to}?return_seqs=false"), &write).await)
        .await?;
    let range = json!({"from_seq": first.seq.previous(), "before_seq": last.seq.next()});
    patiently(async || source.post::<IgnoredAny>(&format!("{from}/delete"), &range).await)
        .await
        .map(drop)
}

impl Letters<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Letter>>> {
        if self.cursor >= self.through || self.left == 0 {
            return Ok(None);
        }
        let request = json!({"from_seq": self.cursor, "to_seq": self.through, "limit": 100, "max_batch_bytes": 256 << 10});
        let page =
            patiently(async || self.engine.read(&self.arguments.topic, request.clone()).await)
                .await?;
        self.cursor = if page.caught_up { self.through } else { page.next_from_seq };
        page.records.into_iter().map(|record| self.open(record)).collect::<Result<_>>().map(Some)
    }

    fn open(&mut self, Record { seq, ts, node, tag, data, meta }: Record) -> Result<Letter> {
        let fields = meta.as_ref().and_then(|it| serde_json::from_str(it.get()).ok());
        let mut fields: BTreeMap<String, &RawValue> = fields.unwrap_or_default();
        let origin = fields
            .get("$dead_letter_from")
            .and_then(|it| serde_json::from_str::<String>(it.get()).ok());
        let Arguments { to, from, .. } = self.arguments;
        let is_wanted = self.left > 0 && self.arguments.selects(seq, tag.as_deref());
        let mut target = origin.filter(|it| {
            is_wanted
                && human::parse_name(it).is_ok()
                && from.as_ref().is_none_or(|from| from == it)
        });
        if target.is_some() && to.is_some() {
            target.clone_from(to);
        } else if fields.contains_key("$dead_letter_group") {
            self.of_groups += u64::from(target.take().is_some());
        }
        self.left -= u64::from(target.is_some());

        fields.retain(|name, _| !name.starts_with("$dead_letter_"));
        let mut record = NewRecord::of(data);
        record.tag = tag;
        record.node = node;
        record.meta = (!fields.is_empty()).then(|| to_raw_value(&fields)).transpose()?;
        Ok(Letter { seq, ts, target, record })
    }
}
