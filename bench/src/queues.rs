//! Jobs a second through produce, claim and ack, a hundred at a time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use memchr::memmem;

use crate::records::record;
use crate::wire::{Wire, append, append_each, command, post, xadd};

const WORKERS: usize = 4;
const BATCH: usize = 100;

fn rate(
    port: usize,
    seconds: usize,
    round: impl Fn(&mut Wire, usize) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    let began = Instant::now();
    let work = |worker| {
        let mut wire = Wire::open(port)?;
        let mut jobs = 0;
        while began.elapsed().as_secs() < seconds as u64 {
            jobs += round(&mut wire, worker).map(|()| BATCH)?;
        }
        anyhow::Ok(jobs)
    };
    let jobs = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..WORKERS).map(|worker| scope.spawn(move || work(worker))));
        workers
            .into_iter()
            .map(|it| it.join().map_err(|_| anyhow!("a worker panicked"))?)
            .sum::<Result<usize>>()
    })?;
    Ok(vec![jobs as f64 / began.elapsed().as_secs_f64()])
}

/// With `tags`, the jobs have so many tags, which take turns.
pub fn topics(port: usize, seconds: usize, tags: usize) -> Result<Vec<f64>> {
    let tagged = |first| {
        append_each(
            (first..first + BATCH).map(|tag| format!(r#""data":{},"tag":"order-{tag}""#, record())),
        )
    };
    let mut produce = Vec::from_iter((0..tags).step_by(BATCH).map(tagged));
    produce.extend(produce.is_empty().then(|| append(BATCH)));
    let rounds = AtomicUsize::new(0);
    let seq = memmem::Finder::new(r#""$seq":"#);
    rate(port, seconds, |wire, worker| {
        wire.call(&produce[rounds.fetch_add(1, Relaxed) % produce.len()])?;
        let jobs =
            wire.call(&post("/claim", &format!(r#"{{"node":"w{worker}","max":{BATCH}}}"#)))?;
        let digits = |at| {
            jobs[at + seq.needle().len()..].split(|byte| *byte == b',').next().unwrap_or_default()
        };
        let seqs = String::from_utf8(Vec::from_iter(seq.find_iter(jobs).map(digits)).join(&b','))?;
        let acked =
            wire.call(&post("/ack", &format!(r#"{{"node":"w{worker}","seqs":[{seqs}]}}"#)))?;
        ensure!(
            memmem::find(acked, format!(r#""acked":{BATCH},"#).as_bytes()).is_some(),
            "a short round"
        );
        Ok(())
    })
}

/// Reads one reply, and gives `found` each string in it.
fn strings(wire: &mut Wire, found: &mut impl FnMut(&[u8])) -> Result<()> {
    let line = wire.line()?;
    let count: usize = line
        .get(1..)
        .and_then(|it| it.parse().ok())
        .with_context(|| format!("Valkey said {line}"))?;
    if line.starts_with('*') {
        (0..count).try_for_each(|_| strings(wire, found))
    } else {
        wire.bytes(count + 2).map(|bytes| found(&bytes[..count]))
    }
}

/// Acked entries stay in the stream, which spares Valkey the deletes that a queue does.
pub fn valkey(port: usize, seconds: usize) -> Result<Vec<f64>> {
    let produce = xadd(BATCH);
    rate(port, seconds, |wire, worker| {
        wire.send(&produce)?;
        (0..BATCH).try_for_each(|_| strings(wire, &mut |_| {}))?;
        wire.send(&command(&[
            "XREADGROUP",
            "GROUP",
            "g",
            &worker.to_string(),
            "COUNT",
            &BATCH.to_string(),
            "STREAMS",
            "bench",
            ">",
        ]))?;
        let mut ids = Vec::new();
        strings(wire, &mut |it| {
            ids.extend(
                it.first()
                    .filter(|it| it.is_ascii_digit())
                    .map(|_| String::from_utf8_lossy(it).into_owned()),
            )
        })?;
        wire.send(&command(&Vec::from_iter(
            ["XACK", "bench", "g"].into_iter().chain(ids.iter().map(String::as_str)),
        )))?;
        ensure!(wire.line()? == format!(":{BATCH}"), "a short round");
        Ok(())
    })
}
