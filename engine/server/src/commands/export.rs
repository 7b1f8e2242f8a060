//! `export`: prints a stopped directory's records, in the form that `kubectl topics publish --records` takes.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::Args;
use topics_protocol::Seq;

use super::places::Place;
use super::words::say;
use crate::render::put_record;

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    place: Place,

    /// The topic; with none, the names of the topics are printed
    topic: Option<String>,

    /// Only the records above this seq, such as the one before a tombstone's gap_from
    #[arg(long, default_value_t = 0, requires = "topic")]
    from_seq: u64,
}

impl Export {
    pub(super) fn run(self) -> Result<()> {
        let directory = self.place.existing()?.open()?;
        let cannot = || self.place.cannot("export from");
        let Some(topic) = &self.topic else {
            directory.topics().with_context(cannot)?.iter().for_each(|name| say!("{name}"));
            return Ok(());
        };
        let mut out = BufWriter::new(io::stdout().lock());
        let mut line = Vec::new();
        let mut written = Ok(());
        let exported = directory.export(topic, Seq(self.from_seq), |seq, ts, record| {
            line.clear();
            put_record(&mut line, seq, ts, record);
            line.push(b'\n');
            written = out.write_all(&line);
            written.is_ok()
        });
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write the records")?,
        }
        let left_out =
            exported.with_context(cannot)?.with_context(|| format!("it has no topic {topic:?}"))?;
        if left_out > 0 {
            let _ = writeln!(
                io::stderr(),
                "{left_out} records are only in the archive, and were left out."
            );
        }
        Ok(())
    }
}
