//! How long an append holds the store's one lock. It calls the store itself, as a sidecar's channel does.
//! The records are encoded beforehand and have no keys, so all that is timed happens under the lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use topics_protocol::TopicConfig;
use topics_protocol::relay::Attempt;
use topics_store::{Append, Batch, Options, OsDisk, Record, Store, SystemClock, Workers};

use crate::records::record;

/// The microseconds for each append of `records`, in groups of `together`. The store is made in `./store`.
pub fn held(records: usize, together: usize, seconds: usize) -> Result<Vec<f64>> {
    let disk = Arc::new(OsDisk::open("store".as_ref())?);
    let store = Arc::new(Store::open(disk, Arc::new(SystemClock), Options::for_memory(768 << 20))?);
    let workers = Workers::start(store.clone())?;
    let mut batch = Batch::default();
    (0..records)
        .for_each(|_| batch.push(Record { data: record().as_bytes(), ..Record::default() }));
    let config = TopicConfig::default();
    let (began, mut held, mut done) = (Instant::now(), Duration::ZERO, 0);
    for first in (0..).step_by(together).take_while(|_| began.elapsed().as_secs() < seconds as u64)
    {
        let numbered = |number| {
            let mut append = Append::of(&batch);
            append.create_with = Some(&config);
            append.attempt =
                Some(Attempt { producer: 1, number, answered_below: first, is_resend: false });
            ("bench", append)
        };
        let group = Vec::from_iter((first..).take(together).map(numbered));
        let locked = Instant::now();
        let outcomes = store.append_each(&group);
        let took = locked.elapsed();
        if outcomes.iter().all(Option::is_some) {
            (held, done) = (held + took, done + together);
        }
        // The drive has to keep up, or appends are refused.
        std::thread::sleep(2 * took);
    }
    workers.stop()?;
    Ok(vec![held.as_secs_f64() * 1e6 / done as f64])
}
