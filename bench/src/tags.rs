//! Reading by tag, `expect`, order among tags, and scheduled jobs.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use crate::latency::timed;
use crate::records::record;
use crate::statistics::quantile;
use crate::wire::{Wire, append_each, post};

const DAY_MS: u64 = 86_400_000;
const SOON_JOBS: usize = 200;

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

/// The number after each `"name":` in a reply.
fn numbers(reply: &[u8], name: &str) -> Vec<u64> {
    let needle = format!(r#""{name}":"#);
    let number = |at| {
        reply[at + needle.len()..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'))
    };
    memmem::find_iter(reply, &needle).map(number).collect()
}

fn fill(port: usize, count: usize, fields: impl Fn(usize) -> String) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    for first in (0..count).step_by(1000) {
        wire.call(&append_each((first..count.min(first + 1000)).map(&fields)))?;
    }
    Ok(Vec::new())
}

/// The tags take turns, so each one's records lie as far apart as they can.
pub fn fill_tagged(port: usize, count: usize, tags: usize) -> Result<Vec<f64>> {
    fill(port, count, |at| format!(r#""data":{},"tag":"order-{}""#, record(), at % tags))
}

pub fn fill_scheduled(port: usize, count: usize) -> Result<Vec<f64>> {
    fill(port, count, |_| {
        format!(r#""data":{},"delay_ms":{}"#, record(), fastrand::u64(DAY_MS / 24..30 * DAY_MS))
    })
}

/// The median and the slowest time to read all of a tag's records, and then the same for its newest.
pub fn find(port: usize, tags: usize, each: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let mut figures = Vec::new();
    for (more, expected) in [("", each), (r#","last":1"#, 1)] {
        let read = |_| {
            let request =
                post("/diff", &format!(r#"{{"match":"order-{}"{more}}}"#, fastrand::usize(..tags)));
            timed(|| {
                ensure!(numbers(wire.call(&request)?, "$seq").len() == expected, "a wrong page");
                Ok(())
            })
        };
        let mut times = (0..200).map(read).collect::<Result<Vec<_>>>()?;
        figures.extend([quantile(&mut times, 0.5), quantile(&mut times, 1.0)]);
    }
    Ok(figures)
}

/// Tagged appends a second on 50 connections: plain ones, ones that each go on with their connection's tag,
/// and ones that each begin a new tag.
pub fn expect(port: usize, seconds: usize) -> Result<Vec<f64>> {
    let mut wires = Wire::many(port, 50)?;
    let mut rate = |expects: bool, keeps_tag: bool| {
        let mut writers = Vec::from_iter(wires.iter().map(|_| (fastrand::u64(..), 0)));
        let began = Instant::now();
        let mut appends = 0;
        while began.elapsed().as_secs() < seconds as u64 {
            for (at, (tag, last_seq)) in writers.iter_mut().enumerate() {
                if appends >= wires.len() {
                    let seq = numbers(wires[at].reply()?, "last_seq").pop().context("no seq")?;
                    (*tag, *last_seq) =
                        if keeps_tag { (*tag, seq) } else { (fastrand::u64(..), 0) };
                }
                let expect = if expects {
                    format!(r#","expect":{{"tag":"order-{tag}","last_seq":{last_seq}}}"#)
                } else {
                    String::new()
                };
                wires[at].send(&post(
                    "?return_seqs=false",
                    &format!(
                        r#"{{"records":[{{"data":{},"tag":"order-{tag}"}}]{expect}}}"#,
                        record()
                    ),
                ))?;
                appends += 1;
            }
        }
        wires.iter_mut().try_for_each(|wire| wire.reply().map(drop))?;
        anyhow::Ok(appends as f64 / began.elapsed().as_secs_f64())
    };
    Ok(vec![rate(false, true)?, rate(true, true)?, rate(true, false)?])
}

/// Adds a job of a new tenant and claims two, again and again. Each claim must get that job. It gives the
/// times of the first claim, the median and the slowest of the others.
pub fn newcomer(port: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let mut times = Vec::new();
    for tenant in 0..100 {
        let seq = numbers(
            wire.call(&append_each([format!(r#""data":0,"tag":"new-{tenant}:x""#)].into_iter()))?,
            "last_seq",
        );
        times.push(timed(|| {
            let claimed = numbers(
                wire.call(&post("/claim", r#"{"node":"w","max":2,"lease_ms":3600000}"#))?,
                "$seq",
            );
            ensure!(claimed.last() == seq.last(), "the new tenant's job was not in the claim");
            Ok(())
        })?);
    }
    Ok(vec![
        quantile(&mut times[..1], 1.0),
        quantile(&mut times[1..], 0.5),
        quantile(&mut times[1..], 1.0),
    ])
}

/// Adds jobs that are due in three to five seconds, each with its time as its data.
pub fn soon(port: usize) -> Result<Vec<f64>> {
    fill(port, SOON_JOBS, |_| {
        let due_ms = now_ms() + fastrand::u64(3000..5000);
        format!(r#""data":{due_ms},"deliver_at":{due_ms}"#)
    })
}

/// The median and the longest time from when those jobs were due until a waiting worker had them.
pub fn lateness(port: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let mut times = Vec::new();
    while times.len() < SOON_JOBS {
        let due = numbers(
            wire.call(&post("/claim", r#"{"node":"w","max":100,"wait_ms":10000}"#))?,
            "data",
        );
        ensure!(!due.is_empty(), "a job never came");
        for due_ms in due {
            times.push(Duration::from_millis(
                now_ms().checked_sub(due_ms).context("a job was early")?,
            ));
        }
    }
    Ok(vec![quantile(&mut times, 0.5), quantile(&mut times, 1.0)])
}
