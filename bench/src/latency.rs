//! Times, in milliseconds.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::records::record;
use crate::statistics::quantile;
use crate::wire::{Wire, append, post};

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|_| began.elapsed())
}

/// The medians of an append, a bare write and sync in the working directory, and a round trip.
pub fn lone(port: usize, count: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let mut file = File::create("bare")?;
    let request = append(1);
    let mut times: [Vec<_>; 3] = Default::default();
    for _ in 0..count {
        times[0].push(timed(|| wire.call(&request))?);
        times[1].push(timed(|| {
            Ok(file.write_all(record().as_bytes()).and_then(|()| file.sync_data())?)
        })?);
        times[2].push(timed(|| wire.call("GET /healthz HTTP/1.1\r\nHost: b\r\n\r\n"))?);
    }
    Ok(times.iter_mut().map(|it| quantile(it, 0.5)).collect())
}

/// Loads records of so many tags in turn, as fast as they are taken. Gives the slowest append.
pub fn fill(port: usize, records: usize, tags: usize) -> Result<Vec<f64>> {
    ensure!(records.is_multiple_of(1000), "it loads whole thousands");
    let batch = Vec::from_iter(
        (0..1000)
            .map(|at| format!(r#"{{"data":{},"tag":"tenant-{}"}}"#, record(), at % tags.max(1))),
    );
    let request = post("?return_seqs=false", &format!(r#"{{"records":[{}]}}"#, batch.join(",")));
    let mut wire = Wire::open(port)?;
    let mut times =
        (0..records / 1000).map(|_| timed(|| wire.call(&request))).collect::<Result<Vec<_>>>()?;
    Ok(vec![quantile(&mut times, 1.0)])
}
