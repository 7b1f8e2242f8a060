//! One topic with many watchers, each on server-sent events.

use std::io::Read;
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use memchr::memmem;

use crate::flood::Poller;
use crate::latency::timed;
use crate::records::record;
use crate::statistics::quantile;
use crate::wire::{Wire, append_one, get, post_to};

const WRITES_A_SECOND: usize = 200;
const PAUSE_BETWEEN_PROBES: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Server {
    Topics,
    DurableStreams,
}

impl Server {
    fn append(self, topic: &str, record: &str) -> String {
        match self {
            Server::Topics => append_one(record).replacen("bench", topic, 1),
            Server::DurableStreams => post_to(&format!("/{topic}"), record),
        }
    }

    /// Opens streams at the head, and waits until each says that it is there.
    fn watch(self, port: usize, count: usize) -> Result<Vec<TcpStream>> {
        let (path, at_head) = match self {
            Server::Topics => ("/v0/topics/bench/watch?tail=true", "caught-up"),
            Server::DurableStreams => ("/bench?offset=now&live=sse", "upToDate"),
        };
        let open = |_| {
            let mut wire = Wire::open(port)?;
            wire.send(&get(path))?;
            while !wire.line()?.contains(at_head) {}
            Ok(wire.socket.into_inner())
        };
        (0..count).map(open).collect()
    }
}

/// Reads all streams until each has had `record`.
fn until_all_have(record: &str, streams: &mut [TcpStream], poller: &mut Poller) -> Result<()> {
    let mut buffer = vec![0; 256 << 10];
    // What each last read ended with, since the record may lie across two.
    let mut ends = vec![Vec::new(); streams.len()];
    let finder = memmem::Finder::new(record);
    let mut missing = streams.len();
    while missing > 0 {
        for at in poller.readable()? {
            let kept = ends[at].len();
            buffer[..kept].copy_from_slice(&ends[at]);
            let count = streams[at].read(&mut buffer[kept..])?;
            anyhow::ensure!(count > 0, "the server closed a stream");
            let text = &buffer[..kept + count];
            ends[at].clear();
            if finder.find(text).is_some() {
                missing -= 1;
            } else {
                ends[at].extend_from_slice(&text[text.len().saturating_sub(record.len())..]);
            }
        }
    }
    Ok(())
}

/// From sending a write until the last watcher has its record: the median and the slowest.
pub fn last_served(
    server: Server,
    port: usize,
    watchers: usize,
    writes: usize,
) -> Result<Vec<f64>> {
    let mut writer = Wire::open(port)?;
    let mut streams = server.watch(port, watchers)?;
    let mut poller = Poller::over(streams.iter())?;
    let mut times = Vec::new();
    for _ in 0..writes {
        sleep(Duration::from_millis(10));
        let record = record();
        let request = server.append("bench", &record);
        times.push(timed(|| {
            writer.send(&request).and_then(|()| until_all_have(&record, &mut streams, &mut poller))
        })?);
        writer.reply()?;
    }
    Ok(vec![quantile(&mut times, 0.5), quantile(&mut times, 1.0)])
}

/// The median and the p99 of appends to the topic `other`, while the watched one is written steadily.
/// Every watcher must get the last record.
pub fn beside(server: Server, port: usize, watchers: usize, seconds: usize) -> Result<Vec<f64>> {
    let mut streams = server.watch(port, watchers)?;
    let records = Vec::from_iter((0..WRITES_A_SECOND * seconds).map(|_| record()));
    let (mut writer, mut prober) = (Wire::open(port)?, Wire::open(port)?);
    let began = Instant::now();
    let write = || {
        records.iter().enumerate().try_for_each(|(at, record)| {
            sleep(
                Duration::from_secs_f64(at as f64 / WRITES_A_SECOND as f64)
                    .saturating_sub(began.elapsed()),
            );
            writer.call(&server.append("bench", record)).map(drop)
        })
    };
    let read = || {
        let mut poller = Poller::over(streams.iter())?;
        until_all_have(&records[records.len() - 1], &mut streams, &mut poller)
    };
    scope(|scope| {
        let threads = [scope.spawn(write), scope.spawn(read)];
        let mut times = Vec::new();
        while began.elapsed().as_secs() < seconds as u64 {
            let request = server.append("other", &record());
            times.push(timed(|| prober.call(&request))?);
            sleep(PAUSE_BETWEEN_PROBES);
        }
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)?;
        Ok(vec![quantile(&mut times, 0.5), quantile(&mut times, 0.99)])
    })
}
