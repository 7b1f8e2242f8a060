//! The loads for an engine with an archive, and the proxy that puts its object store far away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use crate::records::RECORD_BYTES;
use crate::statistics::quantile;
use crate::wire::{Wire, append, post};

const CHUNK_BYTES: usize = 256 << 10;
/// What each direction of a connection may have on its way.
const CHUNKS_IN_FLIGHT: usize = 64;

/// Passes connections from `port` on to `target`, with `round_trip_ms` added to each exchange. It never returns.
pub fn delay(port: usize, target: usize, round_trip_ms: usize) -> Result<Vec<f64>> {
    let one_way = Duration::from_millis(round_trip_ms as u64) / 2;
    let listener = TcpListener::bind(("127.0.0.1", u16::try_from(port)?))?;
    loop {
        let (near, _) = listener.accept()?;
        let far = TcpStream::connect(("127.0.0.1", u16::try_from(target)?))?;
        pass_on(near.try_clone()?, far.try_clone()?, one_way)?;
        pass_on(far, near, one_way)?;
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> Result<()> {
    to.set_nodelay(true)?;
    let (send, chunks) = sync_channel(CHUNKS_IN_FLIGHT);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && send.send((Instant::now() + delay, buffer[..count].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        let _ = chunks.iter().try_for_each(|(due, chunk): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)
        });
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}

/// The p99 and the highest of the archive's lag, in milliseconds, under a steady `rate` of records a second.
pub fn lag(port: usize, rate: usize, seconds: usize) -> Result<Vec<f64>> {
    const BATCH: usize = 500;
    let mut wire = Wire::open(port)?;
    let request = append(BATCH);
    let began = Instant::now();
    let mut lags = Vec::new();
    for batch in 0..rate * seconds / BATCH {
        let due = began + Duration::from_secs_f64((batch * BATCH) as f64 / rate as f64);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        wire.call(&request)?;
        if batch % 4 == 0 {
            let metrics =
                str::from_utf8(wire.call("GET /v0/metrics HTTP/1.1\r\nHost: b\r\n\r\n")?)?;
            let lag =
                metrics.lines().find_map(|line| line.strip_prefix("topics_archive_lag_seconds "));
            lags.push(Duration::from_secs_f64(lag.context("no lag")?.parse()?));
        }
    }
    ensure!(began.elapsed().as_secs() <= seconds as u64, "the rate was not kept up");
    Ok([0.99, 1.0].map(|share| quantile(&mut lags, share)).into())
}

/// Appends `records`, in thousands.
pub fn write(port: usize, records: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let request = append(1000);
    let began = Instant::now();
    (0..records / 1000).try_for_each(|_| wire.call(&request).map(drop))?;
    Ok(vec![megabytes_a_second(records, began)])
}

/// Reads `records` from the start on one connection, and checks that each page is whole.
pub fn read(port: usize, records: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let began = Instant::now();
    for cursor in (0..records).step_by(1000) {
        let page =
            wire.call(&post("/diff", &format!(r#"{{"limit":1000,"from_seq":{cursor}}}"#)))?;
        let has_last =
            memmem::rfind(page, format!(r#""$seq":{},"#, cursor + 1000).as_bytes()).is_some();
        ensure!(has_last && page.len() > 1000 * RECORD_BYTES, "a short page at {cursor}");
    }
    Ok(vec![megabytes_a_second(records, began)])
}

fn megabytes_a_second(records: usize, began: Instant) -> f64 {
    (RECORD_BYTES * records) as f64 / 1e6 / began.elapsed().as_secs_f64()
}
