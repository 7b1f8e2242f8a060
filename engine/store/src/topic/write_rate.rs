//! How fast a topic is being written to.

use crate::format::Totals;

const PERIOD_MS: u64 = 30_000;
/// A burst is taken to have lasted at least this long.
const SHORTEST_MS: u64 = 1000;

/// How fast a topic has lately been written to: over this period and the one before, each with its
/// start. A period ends only at a write, so a topic that is written in bursts gets their average.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WriteRate([Option<(u64, Totals)>; 2]);

impl WriteRate {
    pub fn add(&mut self, written: Totals, ts: u64) {
        match &mut self.0[1] {
            Some((since_ms, sum)) if ts.abs_diff(*since_ms) < PERIOD_MS => *sum = *sum + written,
            _ => self.0 = [self.0[1], Some((ts, written))],
        }
    }

    /// What was written a second, over the last minute at most.
    pub fn per_second(&self, measure: fn(Totals) -> u64, now_ms: u64) -> f64 {
        let age_ms = |since_ms: u64| now_ms.saturating_sub(since_ms);
        let recent = || self.0.iter().flatten().filter(|it| age_ms(it.0) < 2 * PERIOD_MS);
        let elapsed_ms = recent().next().map_or(0, |it| age_ms(it.0)).max(SHORTEST_MS);
        measure(recent().map(|it| it.1).sum()) as f64 * 1000.0 / elapsed_ms as f64
    }

    /// How many milliseconds it will take to write `amount` of what `measure` picks. It takes the
    /// faster of this period and both, so that the quiet before a burst does not hide the burst.
    pub fn time_for(&self, amount: u64, measure: fn(Totals) -> u64, now_ms: u64) -> Option<u64> {
        let over = |periods: &[Option<(u64, Totals)>]| {
            let mut periods = periods.iter().flatten().peekable();
            let elapsed_ms = now_ms.saturating_sub(periods.peek()?.0).max(SHORTEST_MS);
            let written = measure(periods.map(|(_, sum)| *sum).sum()).max(1);
            Some((amount as f64 * elapsed_ms as f64 / written as f64) as u64)
        };
        over(&self.0).min(over(&self.0[1..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_reported_and_is_zero_a_minute_after_it_ends() {
        let mut write_rate = WriteRate::default();
        (0..1000).for_each(|tick| write_rate.add(Totals::one(7), tick * 100));
        let at = |now_ms| write_rate.per_second(|it| it.bytes, now_ms);
        assert_eq!((at(100_000), at(160_000)), (70.0, 0.0));
    }
}
