//! What one topic's trouble costs another.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::statistics::quantile;
use crate::wire::{Wire, append};

/// Short enough to meet every stall of the drive, and long enough to add no load of its own.
const PAUSE_BETWEEN_SYNCS: Duration = Duration::from_millis(2);

/// Appends one record at a time to the topic `neighbour`, until the working directory has a file named
/// `stop`. Gives the appends a second, the slowest in milliseconds, and the slowest sync of a plain file
/// meanwhile. No `fsync` append can be much faster than that.
pub fn appends(port: usize) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let request = append(1).replacen("bench", "neighbour", 1);
    let mut file = File::create("plain")?;
    let plain_syncs = thread::spawn(move || {
        time_until_stopped(PAUSE_BETWEEN_SYNCS, || {
            Ok(file.write_all(b"x").and(file.sync_data())?)
        })
    });
    let began = Instant::now();
    let mut times = time_until_stopped(Duration::ZERO, || wire.call(&request).map(drop))?;
    let rate = times.len() as f64 / began.elapsed().as_secs_f64();
    let mut sync_times = plain_syncs.join().map_err(|_| anyhow!("the plain syncs failed"))??;
    Ok(vec![rate, quantile(&mut times, 1.0), quantile(&mut sync_times, 1.0)])
}

fn time_until_stopped(
    pause: Duration,
    mut work: impl FnMut() -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    while !Path::new("stop").exists() {
        let began = Instant::now();
        work()?;
        times.push(began.elapsed());
        thread::sleep(pause);
    }
    Ok(times)
}
