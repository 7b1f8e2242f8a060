//! Times, in milliseconds.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::wire::{Wire, append, post};

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|_| began.elapsed())
}

pub fn quantile(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    times
        .get((times.len().saturating_sub(1) as f64 * share) as usize)
        .map_or(f64::NAN, |it| it.as_secs_f64() * 1000.0)
}

/// The medians of an append, a bare write and sync in the working directory, and a round trip.
pub fn lone(port: usize, record: &str, count: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let mut file = File::create("bare")?;
    let request = append(record, 1);
    let mut times: [Vec<_>; 3] = Default::default();
    for _ in 0..count {
        times[0].push(timed(|| wire.call(&request))?);
        times[1].push(timed(|| {
            Ok(file.write_all(record.as_bytes()).and_then(|()| file.sync_data())?)
        })?);
        times[2].push(timed(|| wire.call("GET /healthz HTTP/1.1\r\nHost: b\r\n\r\n"))?);
    }
    Ok(times.iter_mut().map(|it| quantile(it, 0.5)).collect())
}

/// From sending a write until the last watcher has its record: the median and the slowest.
pub fn watchers(port: usize, record: &str, watchers: usize, writes: usize) -> Result<Vec<f64>> {
    let until = |wire: &mut Wire, text: &str| {
        while !wire.line()?.contains(text) {}
        anyhow::Ok(())
    };
    let mut writer = Wire::open(port)?;
    let mut streams = Wire::many(port, watchers)?;
    for stream in &mut streams {
        stream.send("GET /v0/topics/bench/watch?tail=true HTTP/1.1\r\nHost: b\r\nAccept: text/event-stream\r\n\r\n")?;
        until(stream, "event: caught-up")?;
    }
    let request = append(record, 1);
    let mut times = Vec::new();
    for _ in 0..writes {
        std::thread::sleep(Duration::from_millis(10));
        times.push(timed(|| {
            writer.send(&request)?;
            streams.iter_mut().try_for_each(|stream| until(stream, record))
        })?);
        writer.reply()?;
    }
    Ok(vec![quantile(&mut times, 0.5), quantile(&mut times, 1.0)])
}

/// Loads records of so many tags in turn, as fast as they are taken. Gives the slowest append.
pub fn fill(port: usize, record: &str, records: usize, tags: usize) -> Result<Vec<f64>> {
    ensure!(records.is_multiple_of(1000), "it loads whole thousands");
    let batch = Vec::from_iter(
        (0..1000).map(|at| format!(r#"{{"data":{record},"tag":"tenant-{}"}}"#, at % tags.max(1))),
    );
    let request = post("?return_seqs=false", &format!(r#"{{"records":[{}]}}"#, batch.join(",")));
    let mut wire = Wire::open(port)?;
    let mut times =
        (0..records / 1000).map(|_| timed(|| wire.call(&request))).collect::<Result<Vec<_>>>()?;
    Ok(vec![quantile(&mut times, 1.0)])
}
