//! What one topic's trouble costs another.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::latency::quantile;
use crate::wire::{Wire, append};

/// Appends one record at a time to the topic `neighbour`, until the working directory has a file named
/// `stop`. Gives the appends a second, and the slowest in milliseconds.
pub fn appends(port: usize, record: &str) -> Result<Vec<f64>> {
    let mut wire = Wire::open(port)?;
    let request = append(record, 1).replacen("bench", "neighbour", 1);
    let began = Instant::now();
    let mut times = Vec::<Duration>::new();
    while !Path::new("stop").exists() {
        let sent = Instant::now();
        wire.call(&request)?;
        times.push(sent.elapsed());
    }
    Ok(vec![times.len() as f64 / began.elapsed().as_secs_f64(), quantile(&mut times, 1.0)])
}
