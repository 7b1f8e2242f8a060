//! Push delivery, to a handler here that answers at once.

use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::statistics::quantile;
use crate::wire::{Wire, append_each, append_one};

const PATIENCE: Duration = Duration::from_secs(30);
const LONE_JOBS: usize = 2000;
/// Long enough for the worker to be waiting for the next job.
const BETWEEN_JOBS: Duration = Duration::from_millis(2);

/// Starts the handler, and returns the times at which records reach it.
fn handler(port: usize, record: &str) -> Result<Receiver<Instant>> {
    let listener = TcpListener::bind(("127.0.0.1", u16::try_from(port)?))?;
    let (arrivals, times) = channel();
    let record = record.to_owned();
    spawn(move || {
        for socket in listener.incoming().flatten() {
            let (arrivals, record) = (arrivals.clone(), record.clone());
            spawn(move || answer(socket, &record, &arrivals));
        }
    });
    Ok(times)
}

fn answer(socket: TcpStream, record: &str, arrivals: &Sender<Instant>) -> Result<()> {
    let mut wire = Wire::over(socket)?;
    loop {
        wire.line()?;
        ensure!(wire.body()? == record.as_bytes(), "a wrong record");
        let arrived = Instant::now();
        wire.send("HTTP/1.1 204 No Content\r\n\r\n")?;
        arrivals.send(arrived)?;
    }
}

/// Deliveries a second out of a backlog, and then the median and p99 from sending one append to its delivery.
pub fn deliveries(
    port: usize,
    record: &str,
    handler_port: usize,
    backlog: usize,
) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    for _ in 0..backlog / 1000 {
        wire.call(&append_each(std::iter::repeat_n(format!(r#""data":{record}"#), 1000)))?;
    }
    let arrivals = handler(handler_port, record)?;
    let first = arrivals.recv_timeout(PATIENCE)?;
    for _ in 1..backlog {
        arrivals.recv_timeout(PATIENCE)?;
    }
    let rate = backlog as f64 / first.elapsed().as_secs_f64();

    let (request, mut times) = (append_one(record), Vec::new());
    for _ in 0..LONE_JOBS {
        sleep(BETWEEN_JOBS);
        let sent = Instant::now();
        wire.call(&request)?;
        times.push(arrivals.recv_timeout(PATIENCE)? - sent);
    }
    Ok(vec![rate, quantile(&mut times, 0.5), quantile(&mut times, 0.99)])
}

/// The median and p99 from sending an XADD to the reply of a blocked XREADGROUP.
pub fn valkey(port: usize, record: &str) -> Result<Vec<f64>> {
    let (mut writer, mut worker) = (Wire::open(port)?, Wire::open(port)?);
    let mut times = Vec::new();
    for _ in 0..LONE_JOBS {
        worker.send("XREADGROUP GROUP g w BLOCK 0 STREAMS bench >\r\n")?;
        sleep(BETWEEN_JOBS);
        let sent = Instant::now();
        writer.send(&format!("XADD bench * data '{record}'\r\n"))?;
        while worker.line()? != record {}
        times.push(sent.elapsed());
        ensure!(writer.line()?.starts_with('$'), "XADD failed");
        writer.line()?;
    }
    Ok(vec![quantile(&mut times, 0.5), quantile(&mut times, 0.99)])
}
