//! Appends at a steady rate while the engine has other work. One thread drives it all, since a second
//! would take the core from the first, and the delay would be put down to the engine.

use std::collections::VecDeque;
use std::io::{BufRead, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use crate::statistics::quantile;
use crate::wire::{Wire, append, post};

/// A reader that asks for a page of old records 250 times a second, and never blocks.
struct Scanner {
    socket: TcpStream,
    buffer: Vec<u8>,
    pages: u32,
    unread_bytes: Option<usize>,
}

impl Scanner {
    const PAUSE: Duration = Duration::from_millis(4);

    fn step(&mut self, elapsed: Duration) -> Result<()> {
        let Some(unread) = self.unread_bytes else {
            if elapsed >= Self::PAUSE * self.pages {
                let body = format!(r#"{{"limit":1000,"from_seq":{}}}"#, self.pages % 2000 * 1000);
                self.socket.write_all(post("/diff", &body).as_bytes())?;
                self.pages += 1;
                self.unread_bytes = Some(0);
            }
            return Ok(());
        };
        let count = match self.socket.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            count => count?,
        };
        let whole = if unread == 0 { page_bytes(&self.buffer[..count])? } else { unread };
        self.unread_bytes = Some(whole - count).filter(|left| *left > 0);
        Ok(())
    }
}

/// The size of the reply that begins so.
fn page_bytes(start: &[u8]) -> Result<usize> {
    let head = memmem::find(start, b"\r\n\r\n").context("a reply in pieces")?;
    let text = str::from_utf8(&start[..head])?;
    let length = text.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length: usize = length.context("no length")?.parse()?;
    ensure!(length > 100_000, "a short page: {text}");
    Ok(head + 4 + length)
}

/// The median, p99 and slowest of appends at a steady rate, beside a scan, and from half a second
/// in an erasure. Each is timed from when it was due, so that a stall counts against every append
/// that it holds up.
pub fn appends(port: usize, rate: usize, seconds: usize) -> Result<Vec<f64>> {
    let mut idle = Wire::many(port, 51)?;
    let mut busy = VecDeque::<(Wire, Instant)>::new();
    idle.iter().try_for_each(|wire| wire.socket.get_ref().set_nonblocking(true))?;
    let socket = idle.swap_remove(0).socket.into_inner();
    let mut scanner = Scanner { socket, buffer: vec![0; 64 << 10], pages: 0, unread_bytes: None };
    let mut eraser = Wire::open(port)?;
    let mut erasure = Some(post("/delete?erase=true", r#"{"match":"tenant-7"}"#));
    let request = append(1);
    let began = Instant::now();
    let mut sent = 0;
    let mut times = Vec::new();
    for turn in 0_u64.. {
        if times.len() == rate * seconds {
            break;
        }
        if turn.is_multiple_of(16) {
            scanner.step(began.elapsed())?;
            let due = erasure.take_if(|_| began.elapsed().as_millis() >= 500);
            due.map(|request| eraser.send(&request)).transpose()?;
        }
        let due = began + Duration::from_secs_f64(sent as f64 / rate as f64);
        if let Some(mut wire) = idle.pop_if(|_| sent < rate * seconds && due <= Instant::now()) {
            wire.send(&request)?;
            busy.push_back((wire, due));
            sent += 1;
        } else if let Some((mut wire, due)) = busy.pop_front() {
            match wire.socket.fill_buf() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => busy.push_back((wire, due)),
                _ => {
                    wire.reply()?;
                    times.push(due.elapsed());
                    idle.push(wire);
                }
            }
        }
    }
    ensure!(memmem::find(eraser.reply()?, br#""deleted":2000,"#).is_some(), "a wrong delete");
    ensure!(Scanner::PAUSE * scanner.pages * 2 > began.elapsed(), "the scan was held up");
    Ok([0.5, 0.99, 1.0].map(|share| quantile(&mut times, share)).into())
}
