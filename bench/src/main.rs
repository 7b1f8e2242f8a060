//! The loads of `scripts/bench` that wrk and valkey-benchmark cannot make. Each takes a port on
//! loopback and some numbers, checks the replies, and prints its figures on one line.

mod archive;
mod jetstream;
mod latency;
mod neighbour;
mod paced;
mod push;
mod queues;
mod tags;
mod wire;

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let record = std::env::var("RECORD").context("RECORD")?;
    let name = words.next().unwrap_or_default();
    let numbers = words.map(|word| word.parse()).collect::<Result<Vec<usize>, _>>()?;
    let figures = match (&*name, &numbers[..]) {
        ("lone", &[port, count]) => latency::lone(port, &record, count)?,
        ("paced", &[port, rate, seconds]) => paced::appends(port, &record, rate, seconds)?,
        ("watchers", &[port, watchers, writes]) => {
            latency::watchers(port, &record, watchers, writes)?
        }
        ("fill", &[port, records]) => latency::fill(port, &record, records, 1000)?,
        ("fill", &[port, records, tags]) => latency::fill(port, &record, records, tags)?,
        ("delay", &[port, target, ms]) => archive::delay(port, target, ms)?,
        ("lag", &[port, rate, seconds]) => archive::lag(port, &record, rate, seconds)?,
        ("write", &[port, records]) => archive::write(port, &record, records)?,
        ("read", &[port, records]) => archive::read(port, &record, records)?,
        ("neighbour", &[port]) => neighbour::appends(port, &record)?,
        ("queue", &[port, seconds]) => queues::topics(port, &record, seconds, 0)?,
        ("queue", &[port, seconds, tags]) => queues::topics(port, &record, seconds, tags)?,
        ("fill-tagged", &[port, records, tags]) => tags::fill_tagged(port, &record, records, tags)?,
        ("fill-scheduled", &[port, records]) => tags::fill_scheduled(port, &record, records)?,
        ("find", &[port, tags, each]) => tags::find(port, tags, each)?,
        ("expect", &[port, seconds]) => tags::expect(port, &record, seconds)?,
        ("newcomer", &[port]) => tags::newcomer(port)?,
        ("soon", &[port]) => tags::soon(port)?,
        ("lateness", &[port]) => tags::lateness(port)?,
        ("push", &[port, handler, backlog]) => push::deliveries(port, &record, handler, backlog)?,
        ("valkey-push", &[port]) => push::valkey(port, &record)?,
        ("valkey-queue", &[port, seconds]) => queues::valkey(port, &record, seconds)?,
        ("jetstream-append", &[port, batch, connections, seconds]) => {
            jetstream::append(port, &record, batch, connections, seconds)?
        }
        ("jetstream-read", &[port]) => jetstream::read(port, &record)?,
        _ => bail!("unknown load; scripts/bench runs this"),
    };
    println!("{}", Vec::from_iter(figures.iter().map(|it| format!("{it:.3}"))).join(" "));
    Ok(())
}
