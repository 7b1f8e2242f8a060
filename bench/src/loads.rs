//! What each server is flooded with.

use anyhow::{Context, Result, bail};
use memchr::memmem;

use crate::flood::{Flood, Reply, Request};
use crate::records::{RECORD_BYTES, record};
use crate::wire::{append, command, get, post, post_to, xadd};

/// So many records are made beforehand, which is far more than any compression can look back over.
const DISTINCT_RECORDS: usize = 20_000;
const PAGE: usize = 1000;
/// Valkey's reply to `XADD` has two lines, and an entry that it lists has eight.
const LINES_PER_ID: usize = 2;
const LINES_PER_ENTRY: usize = 8;
/// Stands for an idempotency key, until each request gets its own.
const KEY: &str = "kkkkkkkkkkkkkkkk";

fn http(text: String, records: usize, least_bytes: usize) -> Request {
    Request { bytes: text.into(), reply: Reply::Http(least_bytes), records }
}

fn valkey(text: String, records: usize, lines: usize) -> Request {
    Request { bytes: text.into(), reply: Reply::Lines(lines), records }
}

/// One request in a hundred becomes `read`.
fn with_reads(mut appends: Vec<Request>, read: &Request) -> Vec<Request> {
    appends.iter_mut().skip(99).step_by(100).for_each(|request| *request = read.clone());
    appends
}

/// `size` is the records in each append, or the records that there are to read. With `topics` above
/// one, appends go to `bench1` and onwards in turn.
pub fn run(name: &str, flood: &Flood, size: usize, topics: usize) -> Result<Vec<f64>> {
    let many = |request: &dyn Fn(usize) -> Request| {
        Vec::from_iter((0..(DISTINCT_RECORDS / size).max(topics)).map(request))
    };
    let pages =
        |request: &dyn Fn(usize) -> Request| Vec::from_iter((0..size).step_by(PAGE).map(request));
    let appends = || many(&|_| http(append(size), size, 0));
    let xadds = || many(&|_| valkey(xadd(size), size, LINES_PER_ID * size));
    let newest = http(post("/diff", r#"{"last":1}"#), 0, RECORD_BYTES);
    let requests = match name {
        "appends" if topics > 1 => many(&|at| {
            http(append(size).replacen("bench", &format!("bench{}", at % topics + 1), 1), size, 0)
        }),
        "appends" => appends(),
        "appends-and-reads" => with_reads(appends(), &newest),
        "keyed-appends" => return keyed(flood, size),
        "newest" => vec![newest],
        "pages" => pages(&|cursor| {
            let body = format!(r#"{{"limit":{PAGE},"from_seq":{cursor}}}"#);
            http(post("/diff", &body), PAGE, PAGE * RECORD_BYTES)
        }),
        "valkey-appends" => xadds(),
        "valkey-appends-and-reads" => {
            let newest = command(&["XREVRANGE", "bench", "+", "-", "COUNT", "1"]);
            with_reads(xadds(), &valkey(newest, 0, 1 + LINES_PER_ENTRY))
        }
        "valkey-pages" => pages(&|cursor| {
            let range = command(&[
                "XRANGE",
                "bench",
                &(cursor + 1).to_string(),
                "+",
                "COUNT",
                &PAGE.to_string(),
            ]);
            valkey(range, PAGE, 1 + PAGE * LINES_PER_ENTRY)
        }),
        "streams-appends" => many(&|_| {
            let records = Vec::from_iter((0..size).map(|_| record()));
            http(post_to("/bench", &format!("[{}]", records.join(","))), size, 0)
        }),
        // It has no pages: a read goes on to the stream's end.
        "streams-pages" => vec![http(get("/bench?offset=-1"), size, size * RECORD_BYTES)],
        _ => bail!("unknown load; scripts/bench runs this"),
    };
    flood.run(requests, |_, _| {})
}

/// Each append has an idempotency key that no other has had.
fn keyed(flood: &Flood, size: usize) -> Result<Vec<f64>> {
    let with_key =
        |_| append(size).replacen("Host:", &format!("Idempotency-Key: {KEY}\r\nHost:"), 1);
    let requests =
        Vec::from_iter((0..DISTINCT_RECORDS / size).map(|at| http(with_key(at), size, 0)));
    let key_at = memmem::find(&requests[0].bytes, KEY.as_bytes()).context("no key")?;
    let first = fastrand::u64(..);
    flood.run(requests, |request, number| {
        let key = format!("{:016x}", first.wrapping_add(number as u64));
        request[key_at..key_at + KEY.len()].copy_from_slice(key.as_bytes());
    })
}

/// For `valkey-cli --pipe`. Entry n has the id n-0, so that a page can be asked for by number.
pub fn valkey_entries(count: usize) -> String {
    (1..=count)
        .map(|id| command(&["XADD", "bench", &format!("{id}-0"), "data", &record()]))
        .collect()
}
