//! All that reaches the terminal. Text from records, engines and the cluster stays text.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::json;
use tabwriter::TabWriter;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// How a command ended, once it has said all that it has to.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Done = 0,
    Failed = 1,
    WouldDestroy = 3,
}

impl Status {
    pub fn failed_if(has_failed: bool) -> Status {
        if has_failed { Status::Failed } else { Status::Done }
    }
}

#[derive(Clone, Copy)]
pub struct Output(pub Option<Format>);

impl Output {
    /// Prints `value` in the chosen format, or else the lines for people.
    pub fn show(self, value: &impl Serialize, lines: impl FnOnce() -> Vec<String>) -> Result<()> {
        let text = match self.0 {
            None => return print(lines()),
            Some(Format::Json) => serde_json::to_string_pretty(value)?,
            Some(Format::Yaml) => serde_yaml::to_string(&serde_json::to_value(value)?)?,
        };
        print(text.lines())
    }

    pub fn result(self, value: &impl Serialize, line: String) -> Result<Status> {
        self.show(value, || vec![line]).map(|()| Status::Done)
    }

    /// As kubectl prints a list, with a note in place of an empty table.
    pub fn items(
        self,
        items: &[impl Serialize],
        if_empty: Option<String>,
        lines: impl FnOnce() -> Vec<String>,
    ) -> Result<()> {
        if items.is_empty() && self.0.is_none() {
            if_empty.into_iter().for_each(note);
            return Ok(());
        }
        self.show(&json!({"items": items}), lines)
    }
}

/// One line that cannot steer a terminal. JSON comes out as JSON of the same value.
pub fn plain(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for letter in text.chars() {
        let turns_text = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match letter {
            '\n' | '\r' | '\t' => line.push(' '),
            _ if letter.is_control() || turns_text => line += &format!("\\u{:04x}", letter as u32),
            _ => line.push(letter),
        }
    }
    line
}

pub fn print(lines: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    let text = String::from_iter(lines.into_iter().map(|line| plain(line.as_ref()) + "\n"));
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// To standard error.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(&line.to_string()));
}

pub fn warn(error: &anyhow::Error) {
    note(format!("error: {}", topics_service::describe(error)));
}

pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut writer = TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        // Writing into memory cannot fail.
        let _ = writeln!(writer, "{}", Vec::from_iter(row.iter().map(|it| plain(it))).join("\t"));
    }
    let text = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().map(|line| line.trim_end().to_owned()).collect()
}

/// A heading of `names`, which commas part, over the rows. The first column is the namespace.
pub fn table_of(
    names: &str,
    with_namespace: bool,
    rows: impl Iterator<Item = Vec<String>>,
) -> Vec<String> {
    let heading = names.split(',').map(str::to_owned).collect();
    let rows = std::iter::once(heading).chain(rows);
    table(rows.map(|mut row| row.split_off(usize::from(!with_namespace))))
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", plain(question))?;
        let mut answer = String::new();
        if io::stdin().lock().take(100).read_line(&mut answer)? == 0 {
            note("");
            bail!("there was no answer, so nothing was done; --yes goes ahead without one");
        }
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was done");
        Ok(())
    }
}

/// One line that is rewritten on a terminal, and a line now and then in a log.
pub struct Progress {
    last: Instant,
    is_terminal: bool,
}

impl Progress {
    pub fn start() -> Self {
        Progress { last: Instant::now(), is_terminal: io::stderr().is_terminal() }
    }

    pub fn show(&mut self, line: impl Display) {
        let (pause_ms, end) = if self.is_terminal { (100, "\x1b[K\r") } else { (2000, "\n") };
        if self.last.elapsed() >= Duration::from_millis(pause_ms) {
            self.last = Instant::now();
            let _ = write!(io::stderr(), "{}{end}", plain(&line.to_string()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_terminal {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}

pub fn exit_code(outcome: Result<Status>) -> ExitCode {
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
    };
    match outcome {
        Ok(status) => ExitCode::from(status as u8),
        // As a shell reports a program that `head` has cut off.
        Err(error) if is_closed_pipe(&error) => ExitCode::from(141),
        Err(error) => {
            warn(&error);
            ExitCode::FAILURE
        }
    }
}
