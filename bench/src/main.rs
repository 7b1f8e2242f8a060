//! The loads and the statistics of `scripts/bench`, which starts the servers. A load takes a port on
//! loopback and some numbers, checks the replies, and prints its figures on one line.

mod archive;
mod chart;
mod flood;
mod jetstream;
mod latency;
mod loads;
mod lock;
mod neighbour;
mod paced;
mod push;
mod queues;
mod records;
mod statistics;
mod tags;
mod watchers;
mod wire;

use std::io::{Write, read_to_string, stdin, stdout};

use anyhow::{Result, bail};

use crate::flood::Flood;
use crate::records::record;
use crate::statistics::Rounds;
use crate::watchers::Server;

fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1));
    let in_line = |figures: Vec<f64>| {
        let places = |figure: f64| if figure.fract() == 0.0 { 0 } else { 3 };
        Vec::from_iter(figures.iter().map(|it| format!("{it:.*}", places(*it)))).join(" ")
    };
    let rounds = |figures: &[&str]| Rounds::parse(figures.iter().copied());
    let output = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["record"] => record(),
        ["valkey-entries", count] => {
            return Ok(stdout().write_all(loads::valkey_entries(count.parse()?).as_bytes())?);
        }
        ["median", ref figures @ ..] => rounds(figures)?.median().to_string(),
        ["highest", ref figures @ ..] => rounds(figures)?.highest().to_string(),
        ["rates", ref figures @ ..] => rounds(figures)?.as_rates(),
        ["row", label, ours, theirs] => statistics::row(label, ours, theirs)?,
        ["medians"] => in_line(statistics::medians(&read_to_string(stdin())?)?),
        ["chart"] => chart::svg(&read_to_string(stdin())?)?,
        [name, ref numbers @ ..] => in_line(load(
            name,
            &numbers.iter().map(|word| word.parse()).collect::<Result<Vec<_>, _>>()?,
        )?),
        [] => bail!("scripts/bench runs this"),
    };
    Ok(writeln!(stdout(), "{output}")?)
}

fn load(name: &str, numbers: &[usize]) -> Result<Vec<f64>> {
    let server = if name.starts_with("streams-") { Server::DurableStreams } else { Server::Topics };
    match (name, numbers) {
        ("lone", &[port, count]) => latency::lone(port, count),
        ("paced", &[port, rate, seconds]) => paced::appends(port, rate, seconds),
        ("watchers" | "streams-watchers", &[port, watchers, writes]) => {
            watchers::last_served(server, port, watchers, writes)
        }
        ("fan-out" | "streams-fan-out", &[port, watchers, seconds]) => {
            watchers::beside(server, port, watchers, seconds)
        }
        ("lock", &[records, together, seconds]) => lock::held(records, together, seconds),
        ("fill", &[port, records]) => latency::fill(port, records, 1000),
        ("fill", &[port, records, tags]) => latency::fill(port, records, tags),
        ("delay", &[port, target, ms]) => archive::delay(port, target, ms),
        ("lag", &[port, rate, seconds]) => archive::lag(port, rate, seconds),
        ("write", &[port, records]) => archive::write(port, records),
        ("read", &[port, records]) => archive::read(port, records),
        ("neighbour", &[port]) => neighbour::appends(port),
        ("queue", &[port, seconds]) => queues::topics(port, seconds, 0),
        ("queue", &[port, seconds, tags]) => queues::topics(port, seconds, tags),
        ("fill-tagged", &[port, records, tags]) => tags::fill_tagged(port, records, tags),
        ("fill-scheduled", &[port, records]) => tags::fill_scheduled(port, records),
        ("find", &[port, tags, each]) => tags::find(port, tags, each),
        ("expect", &[port, seconds]) => tags::expect(port, seconds),
        ("newcomer", &[port]) => tags::newcomer(port),
        ("soon", &[port]) => tags::soon(port),
        ("lateness", &[port]) => tags::lateness(port),
        ("push", &[port, handler, backlog]) => push::deliveries(port, &record(), handler, backlog),
        ("valkey-push", &[port]) => push::valkey(port, &record()),
        ("valkey-queue", &[port, seconds]) => queues::valkey(port, seconds),
        ("jetstream-append", &[port, batch, connections, seconds]) => {
            jetstream::append(port, batch, connections, seconds)
        }
        ("jetstream-read", &[port]) => jetstream::read(port),
        (_, &[port, seconds, size, connections, ref more @ ..]) => {
            let flood = Flood { port, connections, seconds, rate: more.get(1).copied() };
            loads::run(name, &flood, size, more.first().copied().unwrap_or(1))
        }
        _ => bail!("unknown load; scripts/bench runs this"),
    }
}
