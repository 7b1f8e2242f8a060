//! `publish`: appends records from arguments, a file or a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::task::block_in_place;
use topics_protocol::{ApiError, ErrorCode, Seq};

use crate::human;
use crate::input::{self, Numbered, Values};
use crate::output::{self, Output, Progress, Status};
use crate::reach::{Engine, Place, Role};

const BATCH_RECORDS: usize = 1000;
const BATCH_BYTES: usize = 512 << 10;
/// How long a batch is offered again to an engine that says it has not taken it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = human::parse_name)]
    topic: String,

    /// Each is one record's data, as JSON. With none, and no file, standard input is read
    #[arg(allow_negative_numbers = true, conflicts_with = "file")]
    json: Vec<String>,

    /// A file of JSON Lines, or of JSON; one array stands for its items. - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    file: Option<PathBuf>,

    /// Each value is a whole record, with data, meta, tag and node, as `tail -o json` prints
    #[arg(long)]
    records: bool,

    /// The tag of each record that has none
    #[arg(long)]
    tag: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record, such as {\"data\": 1}")]
pub struct NewRecord {
    pub data: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Box<RawValue>>,
    #[serde(alias = "$tag", skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(alias = "$node", skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(rename = "$seq", skip_serializing)]
    _seq: Option<IgnoredAny>,
    #[serde(rename = "$ts", skip_serializing)]
    _ts: Option<IgnoredAny>,
}

impl NewRecord {
    pub fn of(data: Box<RawValue>) -> Self {
        NewRecord { data, meta: None, tag: None, node: None, _seq: None, _ts: None }
    }
}

#[derive(Serialize)]
pub struct Write<'a> {
    pub records: Vec<&'a NewRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    pub create: bool,
}

#[derive(Clone, Default, Serialize)]
struct Published {
    count: u64,
    first_seq: Option<Seq>,
    last_seq: Option<Seq>,
}

struct Publisher<'a> {
    arguments: &'a Arguments,
    engine: Engine,
    /// What the numbers count: lines or arguments.
    unit: &'static str,
    published: watch::Sender<Published>,
    expected: Option<u64>,
    progress: Progress,
}

pub async fn run(arguments: Arguments, place: &Place, output: Output) -> Result<Status> {
    let engine = place.holder(&arguments.topic, Role::Admin).await?;
    // Any answer will do: after this, silence leaves a batch in doubt.
    if let Err(error) = engine.state(&arguments.topic).await
        && Engine::code(&error).is_none()
    {
        return Err(error);
    }
    let label = engine.label(&arguments.topic);
    let unit = if arguments.json.is_empty() { "line" } else { "argument" };
    let published = watch::Sender::default();
    let progress = Progress::start();
    tokio::spawn(report_interruption(published.subscribe()));
    let mut publisher =
        Publisher { arguments: &arguments, engine, unit, published, expected: None, progress };
    let outcome = match arguments.file.as_deref().filter(|it| it.as_os_str() != "-") {
        Some(path) => publisher.file(path).await.with_context(|| format!("{path:?}")),
        None if arguments.json.is_empty() => {
            publisher.stream(Values::new(io::stdin(), false)).await
        }
        None => publisher.words().await,
    };
    let Publisher { published, progress, .. } = publisher;
    drop(progress);
    let published = published.borrow().clone();
    let seqs = published
        .first_seq
        .zip(published.last_seq)
        .map(|(first, last)| format!(", seqs {first} to {last}"));
    let summary = format!(
        "published {} to {label}{}",
        human::count(published.count, "record"),
        seqs.unwrap_or_default()
    );
    outcome.map_err(|error| anyhow!("{error:#}; {summary}"))?;
    output.result(&published, summary)
}

/// A task of its own, since the command may be blocked on its input.
async fn report_interruption(published: watch::Receiver<Published>) {
    if tokio::signal::ctrl_c().await.is_ok() {
        let count = published.borrow().count;
        output::note(format!(
            "interrupted: the first {count} records are published, and up to {BATCH_RECORDS} more may be"
        ));
        std::process::exit(130);
    }
}

impl Publisher<'_> {
    fn record(&self, (number, value): Numbered) -> Result<(u64, NewRecord)> {
        let mut record = if self.arguments.records {
            serde_json::from_str(value.get())
                .map_err(|it| anyhow!("{} {number}: {}", self.unit, input::cause(&it)))?
        } else {
            NewRecord::of(value)
        };
        record.tag = record.tag.or_else(|| self.arguments.tag.clone());
        Ok((number, record))
    }

    async fn words(&mut self) -> Result<()> {
        let parse = |(word, number): (&String, u64)| {
            let not_json = |it| {
                anyhow!(
                    "argument {number} is not JSON: {}; a string needs its quotes, as in '\"text\"'",
                    input::cause(&it)
                )
            };
            self.record((number, serde_json::from_str(word).map_err(not_json)?))
        };
        let batch = self.arguments.json.iter().zip(1..).map(parse).collect::<Result<Vec<_>>>()?;
        self.send(&batch).await
    }

    /// A file that can be read twice is checked first, so that a bad line publishes nothing.
    async fn file(&mut self, path: &Path) -> Result<()> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let open = || {
            anyhow::Ok(Values::new(
                File::open(path)?,
                extension == "jsonl" || extension == "ndjson",
            ))
        };
        if path.is_file() {
            let mut values = open()?;
            let mut count = 0;
            while let Some(value) = values.next()? {
                count += self.record(value).map(|_| 1)?;
                self.progress.show(format_args!("checked {count} records"));
            }
            self.expected = Some(count);
        }
        self.stream(open()?).await
    }

    /// All that comes before a bad line is published, and nothing after it.
    async fn stream(&mut self, mut values: Values<impl Read>) -> Result<()> {
        loop {
            let mut batch = Vec::new();
            let has_more = block_in_place(|| self.gather(&mut values, &mut batch));
            self.send(&batch).await?;
            if !has_more? {
                return Ok(());
            }
        }
    }

    fn gather(
        &self,
        values: &mut Values<impl Read>,
        batch: &mut Vec<(u64, NewRecord)>,
    ) -> Result<bool> {
        let mut bytes = 0;
        while batch.is_empty()
            || values.is_ready() && batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES
        {
            let Some(value) = values.next()? else { return Ok(false) };
            bytes += value.1.get().len();
            batch.push(self.record(value)?);
        }
        Ok(true)
    }

    /// A write is all or nothing, so a refused batch is halved until the record at fault stands alone.
    async fn send(&mut self, batch: &[(u64, NewRecord)]) -> Result<()> {
        let mut parts = vec![batch];
        let unit = self.unit;
        while let Some(part) = parts.pop() {
            let (Some((first, _)), Some((last, _))) = (part.first(), part.last()) else { continue };
            let Err(error) = self.offer(part).await else { continue };
            match Engine::code(&error).map(|code| code.status().as_u16()) {
                Some(400 | 413 | 422) if part.len() > 1 => {
                    let (front, back) = part.split_at(part.len() / 2);
                    parts.extend([back, front]);
                }
                Some(400..500 | 507) => return Err(error.context(format!("{unit} {first}"))),
                _ => {
                    return Err(error
                        .context(format!("{unit}s {first} to {last} may or may not be stored")));
                }
            }
        }
        Ok(())
    }

    async fn offer(&mut self, batch: &[(u64, NewRecord)]) -> Result<()> {
        #[derive(Deserialize)]
        struct Appended {
            first_seq: Seq,
            last_seq: Seq,
        }
        let topic = &self.arguments.topic;
        let began = Instant::now();
        // A slip of the keyboard is not to make a topic that no manifest declares.
        let create = self.engine.name.is_empty() || self.engine.open_prefix(topic).is_some();
        let write = Write {
            records: batch.iter().map(|it| &it.1).collect(),
            idempotency_key: None,
            create,
        };
        let is_untaken = |error: &anyhow::Error| {
            error
                .downcast_ref::<ApiError>()
                .is_some_and(|it| it.code == ErrorCode::Throttled || it.is_at_the_door())
        };
        let Appended { first_seq, last_seq } = loop {
            match self.engine.post(&format!("{topic}?return_seqs=false"), &write).await {
                Err(error) if is_untaken(&error) && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                outcome => break outcome?,
            }
        };
        self.published.send_modify(|it| {
            it.first_seq = it.first_seq.or(Some(first_seq));
            it.last_seq = Some(last_seq);
            it.count += batch.len() as u64;
        });
        let of = self.expected.map(|count| format!(" of {count}")).unwrap_or_default();
        self.progress.show(format_args!("published {}{of} records", self.published.borrow().count));
        Ok(())
    }
}
