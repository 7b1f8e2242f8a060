//! Requests as fast as they are answered, with one in flight on each connection. Every server gets its
//! load from this one loop, so none has a better client than another.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memchr::{memchr_iter, memmem};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fd::OwnedFd;

use crate::statistics::quantile;
use crate::wire::Wire;

/// How a reply's end is known.
#[derive(Clone, Copy)]
pub enum Reply {
    /// An HTTP success whose body has at least so many bytes.
    Http(usize),
    /// So many lines from Valkey.
    Lines(usize),
}

#[derive(Clone)]
pub struct Request {
    pub bytes: Vec<u8>,
    pub reply: Reply,
    /// How many it writes or reads.
    pub records: usize,
}

pub struct Flood {
    pub port: usize,
    pub connections: usize,
    pub seconds: usize,
    /// Records a second, if it is not to go as fast as it can.
    pub rate: Option<usize>,
}

/// Waits on many sockets at once.
pub struct Poller {
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
}

impl Poller {
    pub fn over<'a>(sockets: impl Iterator<Item = &'a TcpStream>) -> Result<Self> {
        let epoll = epoll::create(CreateFlags::empty())?;
        for (at, socket) in sockets.enumerate() {
            epoll::add(&epoll, socket, EventData::new_u64(at as u64), EventFlags::IN)?;
        }
        Ok(Poller { epoll, events: Vec::with_capacity(256) })
    }

    /// The places of some sockets that can be read. It fails after 30 s with none.
    pub fn readable(&mut self) -> Result<impl Iterator<Item = usize>> {
        self.events.clear();
        let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
        let count = epoll::wait(
            &self.epoll,
            rustix::buffer::spare_capacity(&mut self.events),
            Some(&patience),
        )?;
        ensure!(count > 0, "the server has gone silent");
        Ok(self.events.iter().map(|event| { event.data }.u64() as usize))
    }
}

struct InFlight {
    reply: Reply,
    /// The bytes or lines still to come, once the reply has begun.
    left: Option<usize>,
    since: Instant,
}

impl InFlight {
    /// Says whether the reply is now whole.
    fn take(&mut self, bytes: &[u8]) -> Result<bool> {
        let refusal = || format!("a request failed: {:.300}", String::from_utf8_lossy(bytes));
        ensure!(!bytes.is_empty(), "the server closed the connection");
        let (whole, arrived) = match (self.reply, self.left) {
            (Reply::Lines(lines), left) => {
                ensure!(left.is_some() || bytes[0] != b'-', refusal());
                (left.unwrap_or(lines), memchr_iter(b'\n', bytes).count())
            }
            (Reply::Http(_), Some(left)) => (left, bytes.len()),
            (Reply::Http(least), None) => {
                let head =
                    &bytes[..memmem::find(bytes, b"\r\n\r\n").context("a head in pieces")? + 4];
                let length = content_length(head).unwrap_or(0);
                ensure!(head.starts_with(b"HTTP/1.1 20") && length >= least, refusal());
                (head.len() + length, bytes.len())
            }
        };
        self.left = Some(whole.checked_sub(arrived).with_context(refusal)?);
        Ok(self.left == Some(0))
    }
}

fn content_length(head: &[u8]) -> Option<usize> {
    const NAME: &[u8] = b"content-length: ";
    let mut lines = memchr_iter(b'\n', head).map(|at| &head[at + 1..]);
    let line = lines
        .find(|line| line.get(..NAME.len()).is_some_and(|it| it.eq_ignore_ascii_case(NAME)))?;
    let digits = line[NAME.len()..].iter().take_while(|byte| byte.is_ascii_digit());
    Some(digits.fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0')))
}

/// What the process that `SERVER` names has used so far.
pub fn server_cpu_seconds() -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", std::env::var("SERVER")?))?;
    let user_and_system = status.rsplit(')').next().unwrap_or_default().split(' ').skip(12).take(2);
    let ticks = user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

impl Flood {
    /// Sends `requests` in turn, each after `vary` has had it with its number. Gives the records a second,
    /// the same for each second of the server's CPU, their count, and the median and the slowest request.
    pub fn run(
        &self,
        mut requests: Vec<Request>,
        vary: impl Fn(&mut [u8], usize),
    ) -> Result<Vec<f64>> {
        let wires = Wire::many(self.port, self.connections)?;
        let mut sockets = Vec::from_iter(wires.into_iter().map(|wire| wire.socket.into_inner()));
        let mut poller = Poller::over(sockets.iter())?;
        let mut buffer = vec![0; 256 << 10];
        let cpu_before = server_cpu_seconds()?;
        let began = Instant::now();
        let (mut sent, mut records, mut times) = (0, 0, Vec::new());
        let mut send = |socket: &mut TcpStream| {
            if let Some(rate) = self.rate {
                sleep(
                    Duration::from_secs_f64(records as f64 / rate as f64)
                        .saturating_sub(began.elapsed()),
                );
            }
            let place = sent % requests.len();
            let request = &mut requests[place];
            vary(&mut request.bytes, sent);
            (sent, records) = (sent + 1, records + request.records);
            let since = Instant::now();
            socket.write_all(&request.bytes).map(|()| InFlight {
                reply: request.reply,
                left: None,
                since,
            })
        };
        let mut in_flight = sockets.iter_mut().map(&mut send).collect::<Result<Vec<_>, _>>()?;
        let mut busy = sockets.len();
        while busy > 0 {
            for at in poller.readable()? {
                let count = sockets[at].read(&mut buffer)?;
                if in_flight[at].take(&buffer[..count])? {
                    let now = Instant::now();
                    times.push(now - in_flight[at].since);
                    if (now - began).as_secs() < self.seconds as u64 {
                        in_flight[at] = send(&mut sockets[at])?;
                    } else {
                        busy -= 1;
                    }
                }
            }
        }
        let records = records as f64;
        let rates = [began.elapsed().as_secs_f64(), server_cpu_seconds()? - cpu_before]
            .map(|time| records / time);
        Ok(vec![rates[0], rates[1], records, quantile(&mut times, 0.5), quantile(&mut times, 1.0)])
    }
}
